"""A subtree as the rows of a table: sorted, filtered and folded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup, escape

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


def figures(row: Row, suspended: bool) -> Markup:
    """A row's last four cells. Of these only a cost can need escaping, as in "<$0.0001"."""
    total = row.view.total
    return Markup(
        f"{state(row.view, suspended)}<span>{duration(row.seconds)}</span>"
        f'<span class="tokens">{count(total.tokens)}</span><span>{escape(money(total))}</span>'
    )


def _matching(views: list[SessionView], choice: Choice) -> list[SessionView]:
    words, (_, has_state) = searchable(choice.words).split(), ONLY[choice.only]
    kept = set[str | None]()
    for view in reversed(views):
        text = searchable(f"{view.id} {view.agent} {view.title} {view.summary} {view.error or ''}")
        if view.id in kept or (has_state(view) and all(word in text for word in words)):
            kept |= {view.id, view.parent_id}
    return [view for view in views if view.id in kept]
