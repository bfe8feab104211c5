"""Warnings about a permission mode or allow rules that an agent will not have where it is used."""

from collections.abc import Iterator

from retinue.core.records import PERMISSION_MODES, PermissionMode
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Definitions, Target
from retinue.errors import RetinueError


def narrowing_warnings(own: Definitions, known: Definitions) -> list[str]:
    """For each team or orchestration of `own` that nothing else there delegates to."""
    used = {relation.target for team in own.teams for relation in team.relations}
    used |= {name for each in own.orchestrations for name in each.members()}
    found: list[str] = []
    for name in own.names("teams", "orchestrations"):
        try:
            found += () if name in used else _below(known, known.target(name))
        except RetinueError:  # which running it reports
            continue
    return list(dict.fromkeys(found))


def _below(known: Definitions, root: Target) -> Iterator[str]:
    mode: PermissionMode = (root.agent and root.agent.permission_mode) or "ask"
    pending = [(root, mode, bool(root.agent and root.agent.allow))]
    seen = {(root.name, mode)}
    while pending:
        parent, mode, has_rules = pending.pop()
        for child in known.delegates(parent):
            own = (child.agent and child.agent.permission_mode) or mode
            narrower = min(own, mode, key=PERMISSION_MODES.index)
            if child.agent:
                yield from _lost(child.agent, parent, mode, has_rules)
            if (child.name, narrower) not in seen:
                seen.add((child.name, narrower))
                pending.append(
                    (child, narrower, has_rules or bool(child.agent and child.agent.allow))
                )


def _lost(
    agent: AgentDefinition, parent: Target, mode: PermissionMode, has_rules: bool
) -> Iterator[str]:
    above = f'"{parent.definition.name}"'
    own = agent.permission_mode
    if own and PERMISSION_MODES.index(own) > PERMISSION_MODES.index(mode):
        fix = f"Give {above} that mode too, or run" if parent.agent else "Run"
        yield (
            f'"{agent.name}" asks for {own}, but has only {mode} below {above}. '
            f"{fix} with --permission-mode {own}."
        )
    if agent.allow and not has_rules and mode in ("read-only", "ask", "accept-edits"):
        fix = f"Move them to {above}, or run" if parent.agent else "Run"
        yield (
            f'the allow rules of "{agent.name}" cannot allow more than {above} does. '
            f"{fix} with --allow."
        )
