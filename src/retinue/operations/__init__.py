"""What the thin commands do, each written once, with plain data in and out.

The daemon, a server, a session's socket and `retinue mcp` all reach them as
`POST /api/v1/operations/NAME`. They differ only in the `Caller` that they supply.
"""
