"""A terminal chat. The keyboard and the tree's events are read side by side."""

import asyncio
import re
import sys
from contextlib import aclosing, suppress
from typing import Any

from retinue.cli.client import person
from retinue.cli.keyboard import Keyboard
from retinue.cli.output import out, out_table, prints_to_terminal, say, table_lines
from retinue.cli.terminal import Terminal
from retinue.cli.tree_view import HEADINGS, Narration, tree_rows
from retinue.core.events import Delta, Message, Reply, TurnEnded
from retinue.core.interactions import Answer, Interaction
from retinue.errors import Conflict, Refused, suggestion
from retinue.library.declaration import Target
from retinue.library.events import RunEvent
from retinue.library.runtime import Runtime
from retinue.library.session import Session
from retinue.tree.interactions import to_answer

COMMANDS = {
    "/help": "Show this.",
    "/tree": "Show the children, and what they cost.",
    "/stop": "Stop all the work of this conversation.",
    "/quit": "Leave, as Ctrl-D does. The conversation can be continued.",
}
_KEYS = "Up and Down recall messages, and Alt-Enter adds a line. To send /word itself, type //word."


class Chat:
    def __init__(self, runtime: Runtime, target: Target | str, options: dict[str, Any]) -> None:
        self._runtime, self._target, self._options = runtime, target, options
        self._typed = sys.stdin.isatty() and sys.stderr.isatty()
        self._terminal = Terminal(list(COMMANDS)) if self._typed else None
        self._keyboard = self._terminal or Keyboard()
        self._narration = Narration()
        self._session: Session | None = None
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._printer: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        """Set when a turn ends, or an interaction opens or is answered."""
        self._streamed: dict[str, int] = {}
        self._last_said = ""
        self._unfinished = ""
        """The last line of a reply that is still coming."""
        self._held: list[RunEvent] | None = None
        """While a person is asked something, what would push the question off the screen."""

    async def run(self, continued: str | None) -> int:
        try:
            if continued:
                session = self._runtime.session(continued)
                self._follow(session, await session.last_seq())
                await self._recall(session)
                await session.resume()
            if self._typed:
                say("Type /help for the commands.")
            while (line := await self._next_line()) not in (None, "/quit"):
                try:
                    await self._handle(line or "")
                except Refused as error:
                    say(str(error))
        except EOFError:
            pass
        finally:
            self._over.set_result(None)
            if self._session and self._printer:
                await self._printer
                self._note(f"To go on: retinue chat --continue {self._session.id}")
        return 0

    async def _next_line(self) -> str | None:
        """Ask about interactions first. Piped lines wait their turn, as a person would."""
        while True:
            self._changed.clear()
            session = self._session
            if session and (pending := await session.interactions()):
                self._note("")
                answer = await self._unless_changed(self._ask(pending[0]))
                if not answer.cancelled():
                    with suppress(Conflict):
                        await session.respond(pending[0], answer.result())
            elif session and not self._typed and (await session.row()).busy:
                await self._changed.wait()
            elif not (line := await self._unless_changed(self._keyboard.line())).cancelled():
                text: str | None = line.result()
                return text

    async def _ask(self, interaction: Interaction) -> Answer:
        self._held = held = list[RunEvent]()
        try:
            return to_answer(interaction, await self._keyboard.ask(interaction), person())
        finally:
            self._held = None
            for each in held:
                self._show(each)

    async def _recall(self, session: Session) -> None:
        """The history is the conversation's own, so nothing of it is kept anywhere else."""
        if self._terminal:
            async for each in session.events(live=False):
                if isinstance(each.event, Message) and each.event.source == "user":
                    self._terminal.history.store_string(each.event.text)

    async def _unless_changed(self, work: Any) -> "asyncio.Task[Any]":
        """Run `work`, but cancel it if the first pending interaction changes meanwhile."""
        task = asyncio.create_task(work)
        before = (await self._session.interactions())[:1] if self._session else []
        try:
            while not task.done():
                changed = asyncio.create_task(self._changed.wait())
                await asyncio.wait([task, changed], return_when="FIRST_COMPLETED")
                changed.cancel()
                self._changed.clear()
                if self._session and (await self._session.interactions())[:1] != before:
                    break
        finally:
            task.cancel()
            await asyncio.wait([task])
        return task

    async def _handle(self, line: str) -> None:
        session = self._session
        if re.fullmatch(r"/[\w?-]*", line.strip()):
            await self._command(line.strip())
            return
        text = line[1:] if re.fullmatch(r"//[\w?-]*", line) else line
        if session and text.strip() and (await session.row()).running:
            await session.send(text)
        elif text.strip():
            options: Any = self._options | {"chat": True, "session": session and session.id}
            started = await self._runtime.start(self._target, text, **options)
            if not session:
                self._follow(started, 0)

    async def _command(self, name: str) -> None:
        session = self._session
        if name in ("/help", "/?", "/"):
            self._note("\n".join([*table_lines(list(COMMANDS.items())), _KEYS]))
        elif name not in COMMANDS:
            self._note(f"There is no command {name}.{suggestion(name, COMMANDS)}")
        elif not session:
            self._note("Nothing has started yet.")
        elif name == "/tree":
            out_table([HEADINGS, *tree_rows(await session.tree())])
        elif name == "/stop":
            await session.stop(f"{person()} stopped it.")

    def _follow(self, session: Session, after: int) -> None:
        async def show() -> None:
            async with aclosing(session.events(after, until=self._over)) as events:
                async for event in events:
                    if event.type in ("turn_ended", "asked", "answered"):
                        self._changed.set()
                    self._show(event) if self._held is None else self._held.append(event)

        self._session, self._printer = session, asyncio.create_task(show())

    def _show(self, each: RunEvent) -> None:
        event = each.event
        line = self._narration.line(each.agent, each.depth, event) if event else None
        if isinstance(event, Delta):
            if not each.depth and each.text:
                self._write(event.reply_id, each.text)
            elif not each.depth and event.kind == "reset":
                self._note("(That reply broke off.)")
        elif isinstance(event, Reply) and not each.depth:
            if rest := event.text[self._streamed.get(event.id, 0) :]:
                self._write(event.id, rest)
            self._streamed.pop(event.id, None)
            self._last_said = event.text
            self._note("")
        elif isinstance(event, TurnEnded) and not each.depth:
            if event.outcome.kind != "result":
                self._note(f"{event.outcome.kind}: {event.outcome.error}")
            elif event.outcome.output != self._last_said:  # forwarded, a strategy's, or added to
                unsaid = event.outcome.output.removeprefix(f"{self._last_said}\n\n")
                self._print(f"{unsaid}\n")
        elif line and each.type != "asked":  # which is asked here
            self._note(line)

    def _write(self, reply_id: str, text: str) -> None:
        if reply_id not in self._streamed:
            self._note("")
        self._streamed[reply_id] = self._streamed.get(reply_id, 0) + len(text)
        self._print(text)

    def _print(self, text: str) -> None:
        """On a terminal, only whole lines can stay above the prompt."""
        whole, end, self._unfinished = (self._unfinished + text).rpartition("\n")
        if not (self._typed and prints_to_terminal()):
            out(text, end="")
            return
        with self._keyboard.above(self._unfinished):
            out(whole, end=end)

    def _note(self, text: str) -> None:
        if self._unfinished:
            self._print("\n")
        if text:
            with self._keyboard.above():
                say(text)
