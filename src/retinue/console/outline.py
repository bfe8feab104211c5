"""A subtree as the rows of a table: sorted, filtered and folded."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Literal

from markupsafe import Markup

from retinue.console.wording import count, money, state
from retinue.core.logs import duration
from retinue.core.values import searchable
from retinue.core.views import SessionView
from retinue.tree.repeats import RETRYABLE

Order = Literal["", "time", "tokens", "cost"]
Only = Literal["", "live", "input", "wrong", "done"]

ONLY: dict[Only, tuple[str, Callable[[SessionView], bool]]] = {
    "": ("Any state", lambda view: True),
    "live": ("At work", lambda view: view.ended_at is None),
    "input": ("Needs input", lambda view: view.state == "NEEDS_INPUT"),
    "wrong": ("Went wrong", lambda view: view.outcome in RETRYABLE),
    "done": ("Has a result", lambda view: view.outcome == "result"),
}


@dataclass
class Row:
    view: SessionView
    seconds: float
    children: int
    is_folded: bool


@dataclass
class Choice:
    order: Order = ""
    only: Only = ""
    words: str = ""
    folded: bool = False
    toggled: frozenset[str] = frozenset()
    """The sessions that are open although the tree is `folded`, or the reverse."""

    @property
    def is_filtered(self) -> bool:
        return bool(self.only or self.words.strip())


def outline(views: list[SessionView], seconds: dict[str, float], choice: Choice) -> list[Row]:
    """`views` are depth first, and the first is the top, which gets no row.

    Siblings are sorted among themselves, the most first. A match is shown with its ancestors.
    """
    children: dict[str | None, list[SessionView]] = {}
    for view in _matching(views, choice) if choice.is_filtered else views:
        children.setdefault(view.parent_id, []).append(view)
    keys: dict[Order, Callable[[SessionView], tuple[float, ...]]] = {
        "time": lambda view: (seconds.get(view.id, 0),),
        "tokens": lambda view: (view.total.tokens,),
        "cost": lambda view: (view.total.usd or 0, view.total.tokens),
    }
    for siblings in children.values() if choice.order else ():
        siblings.sort(key=keys[choice.order], reverse=True)
    folded = choice.folded and not choice.is_filtered
    rows, pending = [], children.get(views[0].id, [])[::-1]
    while pending:
        view = pending.pop()
        below = children.get(view.id, [])
        is_folded = bool(below) and folded != (view.id in choice.toggled)
        rows.append(Row(view, seconds.get(view.id, 0), len(below), is_folded))
        if not is_folded:
            pending += reversed(below)
    return rows


def rows_html(
    rows: list[Row], top: SessionView, link: str, chosen: str, fresh: set[str] | None
) -> Markup:
    """A template is too slow for thousands of rows.

    A row links to `link` with its id. One that has ended and is not `fresh` is left as it is shown.
    """
    link = escape(link)
    written = []
    for row in rows:
        view = row.view
        if fresh is not None and view.id not in fresh and _has_ended(view):
            written.append(f'<i id="s{escape(view.id)}" data-same></i>')
        else:
            written.append(_row_html(row, top, link, chosen))
    return Markup("".join(written))


def _has_ended(view: SessionView) -> bool:
    return bool(view.ended_at) or view.state == "FINISHED"


def _row_html(row: Row, top: SessionView, link: str, chosen: str) -> str:
    """It has no gaps, since each would be a node."""
    view, id = row.view, escape(row.view.id)
    attributes = ' aria-current="true"' if view.id == chosen else ""
    twisty = ""
    if row.children:
        attributes += f' aria-expanded="{"false" if row.is_folded else "true"}"'
        twisty = f'<span class="twisty" data-fold title="Collapse or expand">{row.children}</span>'
    reused = '<b class="reused">Reused</b> ' if view.usage.reused else ""
    return (
        f'<a class="row" id="s{id}" href="{link}{id}"{attributes}>'
        f'<span class="who depth-{min(view.depth - top.depth - 1, 6)}"><span class="clip">'
        f"{twisty}<strong>{escape(view.agent)}</strong> {escape(view.title)}</span>"
        f'<span class="clip muted">{reused}{escape((view.error or view.summary)[:140])}</span>'
        f"</span>{state(view, top.suspended)}<span>{duration(row.seconds)}</span>"
        f'<span class="tokens">{count(view.total.tokens)}</span>'
        f"<span>{escape(money(view.total))}</span></a>"
    )


def _matching(views: list[SessionView], choice: Choice) -> list[SessionView]:
    words, (_, has_state) = searchable(choice.words).split(), ONLY[choice.only]
    kept = set[str | None]()
    for view in reversed(views):
        text = searchable(f"{view.id} {view.agent} {view.title} {view.summary} {view.error or ''}")
        if view.id in kept or (has_state(view) and all(word in text for word in words)):
            kept |= {view.id, view.parent_id}
    return [view for view in views if view.id in kept]
