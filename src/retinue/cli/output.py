"""Writing to the terminal. Standard output carries results alone, and the rest goes to errors."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import msgspec

from retinue.core.interactions import Interaction
from retinue.core.outcomes import Usage
from retinue.core.results import RunResult
from retinue.core.values import Value

EXIT_CODES = {
    "result": 0,
    "failed": 1,
    "api-error": 3,
    "failed-unreturned": 4,
    "abandoned": 5,
    "hangup": 6,
    "adopted": 7,
    "limit-reached": 8,
    "pending": 124,
}

_RESULTS = sys.stdout
"""Standard output, also while what users' code prints goes to standard error."""

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def plain(text: str) -> str:
    """Without control characters, through which a model's text could drive the terminal."""
    return re.sub(_CONTROL, "\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(plain(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def say(text: str, end: str = "\n") -> None:
    print(plain(text), end=end, file=sys.stderr, flush=True)


def out(text: str, end: str = "\n") -> None:
    """A pipe or file gets the text exactly."""
    print(plain(text) if _RESULTS.isatty() else text, end=end, file=_RESULTS, flush=True)


def prints_to_terminal() -> bool:
    return _RESULTS.isatty()


def out_diff(patch: str) -> None:
    print(coloured(plain(patch)) if _RESULTS.isatty() else patch, end="", file=_RESULTS, flush=True)


def coloured(text: str, indent: str = "") -> str:
    """Plain text for a terminal, with the added and removed lines of a diff in green and red."""

    def colour(line: re.Match[str]) -> str:
        return f"\x1b[{32 if line[1] == '+' else 31}m{line[0]}\x1b[0m"

    if os.environ.get("NO_COLOR"):
        return text
    return (
        re.sub(rf"^{indent}([+-]).*", colour, text, flags=re.MULTILINE) if "@@ " in text else text
    )


def out_json(data: Any) -> None:
    out(json.dumps(as_data(data), indent=2))


def out_refusal(code: str, error: str) -> None:
    """With --json, whoever reads standard output gets JSON also when nothing was done."""
    if "--json" in takewhile(lambda word: word != "--", sys.argv):
        out_json({"code": code, "error": error})


def as_data(value: Any) -> Any:
    """An answer of the service as plain JSON values."""
    if isinstance(value, list):
        return list(map(as_data, value))
    return value.to_data() if isinstance(value, Value) else msgspec.to_builtins(value)


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def out_table(rows: Sequence[Sequence[str]]) -> None:
    out("\n".join(table_lines(rows)))


def cost(usage: Usage) -> str:
    usd = usage.usd
    if usd is None:
        return "-"
    amount = f"${usd:.4f}" if 0 < usd < 1 else f"${usd:,.2f}"
    return f"at least {amount}" if usage.usd_is_partial else amount


def tokens(usage: Usage) -> str:
    return f"{usage.tokens:,}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f}s"
    return f"{seconds / 60:.0f}m" if seconds < 6000 else f"{seconds / 3600:.0f}h"


def local_time(seconds: float) -> str:
    return time.strftime("%F %T", time.localtime(seconds))


def describe_interaction(interaction: Interaction) -> str:
    """Everything that is being approved or asked, with nothing cut."""
    who = " > ".join(interaction.path)
    if interaction.kind == "approval" and not interaction.tool:
        return plain(f"{who} asks: {interaction.prompt}")
    if interaction.kind == "approval":
        return plain(f"{who} wants to {_deed(interaction)}\n{interaction.prompt}".rstrip())
    lines = [f"{who} asks: {interaction.prompt}"]
    for question in interaction.questions:
        options = f" ({' | '.join(question.options)})" if question.options else ""
        lines.append(f"  {question.id}: {question.label}{options}")
    return plain("\n".join(lines))


def _deed(asked: Interaction) -> str:
    """A command or a diff in place of the arguments that hold it, and any others as they are."""
    arguments = dict(asked.arguments or {})
    commands = [action.subject for action in asked.actions if action.tool == "shell"]
    is_edit = any(action.tool == "edit_file" for action in asked.actions)
    if asked.diff and is_edit:
        return f"call {asked.tool}:\n{_indented(asked.diff)}"
    if commands and commands == [arguments.get("command")]:
        del arguments["command"]
        rest = "".join(f"\n  {name}: {_as_json(value)}" for name, value in arguments.items())
        return f"call {asked.tool}:\n{_indented(f'$ {commands[0]}')}{rest}"
    diff = f"\n{_indented(asked.diff)}" if asked.diff else ""
    return f"call {asked.tool} {_as_json(arguments)}{diff}"


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _indented(text: str) -> str:
    """So that none of its lines can pass for one of ours."""
    return "\n".join(f"    {line}" for line in text.rstrip("\n").split("\n"))


def how_to_answer(interaction: Interaction) -> str:
    """What is asked, and the commands that answer it."""
    id = interaction.id
    if interaction.kind == "approval":
        commands = f"  retinue approve {id}\n  retinue deny {id}"
        if interaction.always:
            allowed = one_line(", ".join(interaction.always))
            commands += f"\n  retinue approve {id} --always    # {allowed}"
    else:
        pairs = " ".join(shlex.quote(f"{question.id}=...") for question in interaction.questions)
        commands = plain(f"  retinue answer {id} {pairs}")
    return f"{describe_interaction(interaction)}\n{commands}"


def report_turn(result: RunResult, as_json: bool, *, is_replay: bool = False) -> int:
    """Print a turn's outcome, and return its exit code."""
    if as_json:
        out_json(result)
    elif result.outcome == "result":
        out(result.output)
        if result.failed_calls and is_replay:
            say(f"{result.failed_calls} of its calls failed, as recorded.")
        elif result.failed_calls:
            again = f"retinue resume {result.session_id}"
            say(f"{result.failed_calls} of its calls failed. To try those again: {again}")
    else:
        say(f"{result.outcome}: {result.error} (session {result.session_id})")
        if result.output:
            say(f"Partial work:\n{result.output}")
    for interaction in () if as_json else result.interactions:
        say(how_to_answer(interaction))
    if result.usage.savings and not as_json:
        say(f"Session {result.session_id} {result.usage.savings}.")
    return EXIT_CODES[result.outcome]
