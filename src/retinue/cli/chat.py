"""A terminal chat. The keyboard and the tree's events are read side by side."""

import asyncio
import sys
from contextlib import aclosing, suppress
from typing import Any

from retinue.cli.client import person
from retinue.cli.keyboard import Keyboard
from retinue.cli.output import out, out_table, say
from retinue.cli.tree_view import HEADINGS, event_line, tree_rows
from retinue.core.events import Delta, Reply, TurnEnded
from retinue.errors import Conflict, Refused
from retinue.library.declaration import Target
from retinue.library.events import RunEvent
from retinue.library.runtime import Runtime
from retinue.library.session import Session


class Chat:
    def __init__(self, runtime: Runtime, target: Target | str, options: dict[str, Any]) -> None:
        self._runtime, self._target, self._options = runtime, target, options
        self._keyboard, self._typed = Keyboard(), sys.stdin.isatty()
        self._session: Session | None = None
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._printer: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        """Set when a turn ends, or an interaction opens or is answered."""
        self._streamed: dict[str, int] = {}
        self._last_said = ""
        self._mid_line = False

    async def run(self, continued: str | None) -> int:
        try:
            if continued:
                session = self._runtime.session(continued)
                self._follow(session, await session.last_seq())
                await session.resume()
            self._prompt()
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
                answer = await self._unless_changed(self._keyboard.ask(pending[0], person()))
                if not answer.cancelled():
                    with suppress(Conflict):
                        await session.respond(pending[0], answer.result())
            elif session and not self._typed and (await session.row()).busy:
                await self._changed.wait()
            elif not (line := await self._unless_changed(self._keyboard.line())).cancelled():
                text: str | None = line.result()
                return text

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
        if session and line == "/tree":
            out_table([HEADINGS, *tree_rows(await session.tree())])
        elif session and line == "/stop":
            await session.stop(f"{person()} stopped it.")
        elif session and line.strip() and (await session.row()).running:
            await session.send(line)
            return
        elif line.strip() and line not in ("/tree", "/stop"):
            options: Any = self._options | {"chat": True, "session": session and session.id}
            started = await self._runtime.start(self._target, line, **options)
            if not session:
                self._follow(started, 0)
            return
        self._prompt()

    def _follow(self, session: Session, after: int) -> None:
        async def show() -> None:
            async with aclosing(session.events(after, until=self._over)) as events:
                async for event in events:
                    self._show(event)

        self._session, self._printer = session, asyncio.create_task(show())

    def _show(self, each: RunEvent) -> None:
        event = each.event
        if each.type in ("turn_ended", "asked", "answered"):
            self._changed.set()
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
            elif event.outcome.output != self._last_said:  # forwarded, or a strategy's
                out(event.outcome.output)
            self._prompt()
        elif event and (line := event_line(each.agent, each.depth, event)):
            self._note(line)

    def _write(self, reply_id: str, text: str) -> None:
        if reply_id not in self._streamed:
            self._note("")
        self._streamed[reply_id] = self._streamed.get(reply_id, 0) + len(text)
        out(text, end="")
        self._mid_line = True

    def _note(self, text: str) -> None:
        if self._mid_line:
            out("")
            self._mid_line = False
        if text:
            say(text)

    def _prompt(self) -> None:
        if self._typed:
            say("> ", end="")
