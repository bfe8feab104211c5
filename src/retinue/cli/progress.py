"""Showing a tree while it runs: redrawn in place on a terminal, or else as lines."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from retinue.cli.output import say
from retinue.cli.tree_view import HEADINGS, Narration, tree_rows
from retinue.library.session import Session

if TYPE_CHECKING:
    from rich.live import Live

_STYLES = {
    "RUNNING": "cyan",
    "QUEUED": "blue",
    "WAITING": "blue",
    "NEEDS_INPUT": "bold yellow",
    "BACKGROUND_RUNNING": "cyan",
    "AWAITING": "blue",
    "FINISHED": "green",
    "CLOSED": "dim",
}


class Progress:
    def __init__(self, session: Session, after: int) -> None:
        self._session, self._after = session, after
        self._live: Live | None = None
        self._held: list[str] | None = None
        """While a person is asked something, the lines that would push it off the screen."""

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        tasks = [asyncio.create_task(self._print_lines(over))]
        if sys.stderr.isatty():
            tasks.append(asyncio.create_task(self._draw(over)))
        try:
            yield
        finally:
            over.set_result(None)
            await asyncio.gather(*tasks)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a prompt."""
        self._held = held = list[str]()
        if self._live:
            self._live.update("")
            self._live.stop()
        try:
            yield
        finally:
            self._held = None
            for line in held:
                say(line)

    async def _print_lines(self, over: "asyncio.Future[None]") -> None:
        drawn = ("message", "turn_ended", "asked") if sys.stderr.isatty() else ()
        narration = Narration()
        async with aclosing(self._session.events(self._after, until=over)) as events:
            async for each in events:
                if not each.event or each.type in drawn:
                    continue
                if line := narration.line(each.agent, each.depth, each.event):
                    say(line) if self._held is None else self._held.append(line)

    async def _draw(self, over: "asyncio.Future[None]") -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        live = self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        try:
            while not over.done():
                started = time.monotonic()
                table = await self._table(console.height - 2)
                if self._held is None:
                    live.start()
                    live.update(table, refresh=True)
                # A large tree is drawn less often, so that drawing takes a twentieth of the time.
                await asyncio.wait([over], timeout=max(0.2, 20 * (time.monotonic() - started)))
        finally:
            live.stop()
        console.print(await self._table(40))

    async def _table(self, height: int) -> Any:
        from rich.table import Column, Table
        from rich.text import Text

        rows = tree_rows(await self._session.tree())
        hidden = max(0, len(rows) - max(3, height - 2))
        # The finished rows go first when there is no room for all.
        order = sorted(range(1, len(rows)), key=lambda i: (rows[i][2] != "FINISHED", -i))
        left_out = set(order[:hidden])
        figures = ("TIME", "TOKENS", "COST")
        columns = [
            Column(
                name,
                no_wrap=True,
                justify="right" if name in figures else "left",
                ratio=1 if name == "TASK" else None,
            )
            for name in HEADINGS
        ]
        table = Table(*columns, box=None, header_style="dim", pad_edge=False, expand=True)
        for position, row in enumerate(rows):
            if position not in left_out:
                cells = [Text(cell) for cell in row]
                cells[2].stylize(_STYLES.get(row[2], "red"))
                table.add_row(*cells)
        if hidden:
            table.add_row(Text(f"and {hidden} more", "dim"))
        return table
