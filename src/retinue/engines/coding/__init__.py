"""What the engines `claude`, `codex` and `acp` share.

Each of them is a `Client` that speaks one program's protocol and reports what it hears to a
`Mirror` of each conversation. `turns` carries out a turn with any of them.
"""
