"""Running a plain program for a turn: its approval, its stored output and how it ended."""

import asyncio
import codecs
import shlex
import signal
from asyncio.subprocess import STDOUT, Process
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from retinue.core.events import Printed, ProgramStarted
from retinue.core.interactions import Action
from retinue.core.outcomes import Outcome
from retinue.host.access import Access, session_access
from retinue.host.slots import process_slot
from retinue.host.turn import Turn
from retinue.tools import permissions
from retinue.tree.budgets import LimitReached
from retinue.workspace.boundary import Boundary
from retinue.workspace.processes import start_process

MAX_OUTPUT_CHARACTERS = 4_000_000
"""Past this, only the end of a program's output is kept."""
TAIL_CHARACTERS = 64_000
FLUSH_SECONDS = 0.1
LINGER_SECONDS = 2
"""How long a program may go on after it has returned."""

VANISHED = "its process ended when the runtime did, with its work unknown. It was not run again."


@dataclass
class Command:
    argv: Sequence[str]
    input: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    readable: Sequence[str] = ()
    replays: bool = False


def was_started(turn: Turn) -> bool:
    return any(isinstance(e, ProgramStarted) for e in turn.events[turn.start :])


async def dispatcher_engine(turn: Turn) -> str | None:
    """The engine of the session whose dispatch caused this turn, or None if a person did."""
    parent = turn.session.parent
    if not parent or turn.row.origin.startswith(turn.session.id):
        return None
    return await turn.read(lambda tx: tx.session(parent).engine)


async def gate(turn: Turn, dispatcher: str, arguments: dict[str, str]) -> None:
    """Hold a program that a session started to the rules of the shell tool."""
    actions = [Action("shell", arguments["command"])]
    if "input" in arguments:  # which may itself be commands, so the program alone says too little
        actions = [Action("shell", f"{arguments['command']} <<< {shlex.quote(arguments['input'])}")]
    key = f"start {turn.row.chain}"
    await permissions.require(turn, dispatcher, key, "shell", arguments, actions)


async def run_program(turn: Turn, program: Command) -> int:
    """Run it until it exits, or until shortly after it returns. Gives its exit code."""
    boundary = Boundary.of(turn.plan.definitions, turn.scope)
    async with process_slot(turn), session_access(turn, replays=program.replays) as access:
        await turn.record(ProgramStarted())
        env = {**access.environ, **program.env}
        if "PATH" in program.env:
            env["PATH"] = f"{access.folder}/bin:{program.env['PATH']}"
        shown = [access.folder, *program.readable]
        async with start_process(
            program.argv, boundary, stderr=STDOUT, env=env, readable=shown
        ) as process:
            assert process.stdin
            process.stdin.write(program.input.encode())
            process.stdin.close()
            await _see_through(turn, process, access)
    return process.returncode or 0


def ending(code: int, output: str) -> Outcome:
    """The outcome of a program that exited with an error or was killed."""
    if code > 0:
        return Outcome("failed", output, f"it exited with code {code}.")
    return Outcome("hangup", output, f"it was ended by signal {-code} ({signal.strsignal(-code)}).")


async def _see_through(turn: Turn, process: Process, access: Access) -> None:
    exited = asyncio.create_task(process.wait())
    storing = asyncio.create_task(_store_output(turn, process, exited))
    returned = asyncio.create_task(access.has_returned.wait())
    limit, began = turn.scope.turn_seconds, turn.activity.seconds
    try:
        while not (exited.done() or returned.done()):
            left = began + limit - turn.activity.seconds if limit else None
            if left is not None and left <= 0:
                raise LimitReached(f"the turn_seconds limit of {limit:g} was reached.")
            pause = left and max(left, FLUSH_SECONDS)
            await asyncio.wait([exited, returned], timeout=pause, return_when="FIRST_COMPLETED")
        await asyncio.wait([storing], timeout=None if exited.done() else LINGER_SECONDS)
        if storing.done():
            storing.result()
    finally:
        for task in (exited, storing, returned):
            task.cancel()


async def _store_output(turn: Turn, process: Process, exited: "asyncio.Task[int]") -> None:
    assert process.stdout
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    room, tail, beyond = MAX_OUTPUT_CHARACTERS, "", 0
    while data := await process.stdout.read(2**22):
        text = decode(data)
        kept, rest = text[:room], text[room:]
        room, tail, beyond = room - len(kept), (tail + rest)[-TAIL_CHARACTERS:], beyond + len(rest)
        if kept:
            await turn.record(Printed(turn.plan.pool.redact(kept)))
            await asyncio.wait([exited], timeout=FLUSH_SECONDS)
    gap = f"\n[{beyond - len(tail):,} characters left out]\n" if beyond > len(tail) else ""
    if last := gap + tail + decode(b"", True):
        await turn.record(Printed(turn.plan.pool.redact(last)))
    await exited
