"""Telling an open page that its tree has changed, and what a model is writing."""

import asyncio
import time
from collections.abc import AsyncGenerator

from retinue.console.markdown import markdown
from retinue.core.events import Delta, Entry
from retinue.core.records import SessionRow
from retinue.journal.journal import Journal
from retinue.journal.statements import Notice
from retinue.server.sse import frame

PAUSE_SECONDS = 0.08
DRAFT_CHARACTERS = 50_000


async def news(journal: Journal, session: SessionRow) -> AsyncGenerator[bytes, None]:
    """`changed` carries nothing, since the page reads itself again. So a gap loses nothing."""
    ready, changed, reply, drafted = asyncio.Event(), True, "", False
    pieces: list[str] = []

    def watch(item: Notice | Entry) -> None:
        nonlocal changed, reply, drafted
        if not isinstance(item, Entry):
            changed = True
        elif item.session_id == session.id and isinstance(delta := item.event, Delta):
            if delta.kind == "reasoning":
                return
            if delta.kind == "reset" or delta.reply_id != reply:
                pieces[:] = ["… "] if delta.offset else []
            pieces.append(delta.text)
            reply, drafted = delta.reply_id, True
        ready.set()

    with journal.watching(session.root, watch):
        while True:
            ready.clear()
            started, frames = time.monotonic(), b""
            if drafted:
                html = str(markdown("".join(pieces)[:DRAFT_CHARACTERS]))
                frames += frame({"reply": reply, "html": html}, event="draft")
            if changed:
                frames += frame({}, event="changed")
            changed = drafted = False
            pause = PAUSE_SECONDS + 10 * (time.monotonic() - started)
            yield frames
            await asyncio.sleep(pause)
            await ready.wait()
