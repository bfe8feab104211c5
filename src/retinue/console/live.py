"""Telling an open page that its tree has changed, and what a model is writing."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from retinue.console.markdown import markdown
from retinue.core.events import Delta, Entry
from retinue.core.records import SessionRow
from retinue.journal.journal import Journal
from retinue.journal.statements import Notice
from retinue.server.sse import frame

PAUSE_SECONDS = 0.08
DRAFT_CHARACTERS = 50_000
DRAFTS = 1000


@dataclass
class Draft:
    reply: str
    text: str = ""


class Drafts:
    """The replies under way, by session, so that a page opened during one has its start."""

    def __init__(self, journal: Journal) -> None:
        self._drafts: dict[str, Draft] = {}
        journal.overhears = self._hear

    def of(self, session: str) -> Draft | None:
        return self._drafts.get(session)

    def _hear(self, item: Notice | Entry) -> None:
        if not isinstance(item, Entry):
            if item.type == "turn_ended":
                self._drafts.pop(item.session, None)
        elif isinstance(item.event, Delta) and item.event.kind != "reasoning":
            self._add(item.session_id, item.event)

    def _add(self, session: str, delta: Delta) -> None:
        """A worker sends a reply again from its start whenever someone begins to follow it."""
        draft = self._drafts.get(session)
        if not draft or draft.reply != delta.reply_id or delta.kind == "reset":
            self._drafts.pop(session, None)
            draft = self._drafts[session] = Draft(delta.reply_id)
            if len(self._drafts) > DRAFTS:
                del self._drafts[next(iter(self._drafts))]
        if delta.offset <= len(draft.text) < DRAFT_CHARACTERS:
            draft.text += delta.text[len(draft.text) - delta.offset :]


async def news(
    journal: Journal, drafts: Drafts, session: SessionRow
) -> AsyncGenerator[bytes, None]:
    """`changed` carries nothing, since the page reads itself again. So a gap loses nothing."""
    ready, changed, drafted = asyncio.Event(), True, True

    def watch(item: Notice | Entry) -> None:
        nonlocal changed, drafted
        if not isinstance(item, Entry):
            changed = True
        elif item.session_id == session.id:
            drafted = True
        else:
            return
        ready.set()

    with journal.watching(session.root, watch):
        while True:
            ready.clear()
            started, frames = time.monotonic(), b""
            if drafted and (draft := drafts.of(session.id)):
                html = str(markdown(draft.text[:DRAFT_CHARACTERS]))
                frames += frame({"reply": draft.reply, "html": html}, event="draft")
            if changed:
                frames += frame({}, event="changed")
            changed = drafted = False
            pause = PAUSE_SECONDS + 10 * (time.monotonic() - started)
            yield frames
            await asyncio.sleep(pause)
            await ready.wait()
