"""Whether a call runs, waits for a person or is denied. Every engine decides it here."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from retinue.core.interactions import Action, Interaction, Preview
from retinue.core.records import PermissionMode, Scope
from retinue.core.values import storable
from retinue.definitions.rules import read_rule
from retinue.errors import Refused
from retinue.host import asking
from retinue.host.turn import Turn

Effect = Literal["edit", "shell", "web", "other"] | None
"""An edit is one inside the workspace. "other" is whatever else a coding agent asks for."""

_GATED = {
    "read-only": ("edit", "shell", "web", "other"),
    "ask": ("edit", "shell", "web", "other"),
    "accept-edits": ("shell", "web", "other"),
}
_UNGATED_ENGINES = ("command", "shell")
"""Their programs can run any command themselves, so to ask about one would protect nothing."""


class Denied(Refused):
    code = "DENIED"

    def __init__(self, rule: str) -> None:
        super().__init__(f"Denied by the rule {rule}, so it did not run.")
        self.rule = rule


def doubt_about(scope: Scope, actions: Sequence[Action]) -> str:
    """Raises `Denied` if a deny rule matches. If one might, it gives what to tell the person."""
    doubt = ""
    for action in actions if scope.deny else ():
        from retinue.tree import rules

        fit, rule = rules.denial(scope.deny, action, scope.workspace)
        if fit == "yes":
            raise Denied(rule)
        if fit == "perhaps":
            doubt = f"It might break the deny rule {rule}."
    return doubt


def is_free(scope: Scope, actions: Sequence[Action], effect: Effect) -> bool:
    """Whether the mode or the allow rules let it run without an approval, at every level."""
    if _mode_allows(scope.permission_mode, effect, scope):
        return True
    if not scope.grants:
        return False
    from retinue.tree import rules

    def listed(allowed: Sequence[str]) -> bool:
        return all(rules.allows(allowed, action, scope.workspace) for action in actions)

    *above, own = scope.grants
    return listed(own.rules) and all(
        _mode_allows(grant.mode, effect, scope) or listed(grant.rules) for grant in above
    )


def approval(scope: Scope, draft: Interaction, actions: Sequence[Action]) -> Interaction:
    """With what it does, and what an answer of "always" would allow."""
    from retinue.tree import rules

    always: tuple[str, ...] = ()
    with suppress(ValueError):  # no rule can name it
        offered = tuple(dict.fromkeys(rules.rule_for(each, scope.workspace) for each in actions))
        list(map(read_rule, offered))
        if all(rules.allows(offered, each, scope.workspace) for each in actions):
            always = offered
    return replace(draft, actions=tuple(actions), always=always)


async def require(
    turn: Turn,
    engine: str,
    key: str,
    tool: str,
    arguments: dict[str, Any],
    actions: Sequence[Action],
    preview: Callable[[], Awaitable[Preview]] | None = None,
) -> Interaction | None:
    """Hold what a session of that engine asks Retinue to run to the rules of the shell tool.

    Gives what a person approved, if one had to.
    """
    scope = turn.scope
    if scope.permission_mode == "read-only":
        raise Refused("denied: the session that started it is read-only.")
    doubt = doubt_about(scope, actions)
    if engine in _UNGATED_ENGINES or (not doubt and is_free(scope, actions, "shell")):
        return None
    draft = approval(scope, Interaction("approval", doubt, tool, arguments), actions)
    if preview:
        show(turn, draft, await preview())
    answer = await asking.ask(turn, key, draft)
    if not answer.approved:
        raise Refused(f"denied, so it did not run. {answer.comment}".strip())
    return draft


def show(turn: Turn, draft: Interaction, preview: Preview) -> None:
    draft.diff = turn.plan.redact(storable(preview.diff)) if preview.diff else None
    draft.seen = preview.seen


def _mode_allows(mode: PermissionMode, effect: Effect, scope: Scope) -> bool:
    return effect not in _GATED.get(mode, ()) or (effect == "shell" and scope.sandbox)
