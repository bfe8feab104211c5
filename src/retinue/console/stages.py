"""An orchestration as the stages that its task passes through, for a diagram."""

from dataclasses import dataclass

from retinue.definitions.orchestrations import OrchestrationDefinition


@dataclass
class Stage:
    how: str
    """What leads into it."""
    members: list[tuple[str, str]]
    """Each with a note."""


def stages(definition: OrchestrationDefinition) -> list[Stage]:
    settings, leader = definition.settings, definition.coordinator()
    workers = [(each.agent_name, each.role) for each in definition.workers()]
    leaders = [(leader, definition.roles()[leader])] if leader else []
    match definition.strategy:
        case "sequential":
            found = [Stage("then" if i else "", [each]) for i, each in enumerate(workers)]
        case "parallel":
            at_once = f"{settings.max_concurrency} at a time"
            found = [Stage(at_once, workers), Stage("their answers", leaders)]
        case "router":
            found = [Stage("if no rule matches", leaders), Stage("one of", _routes(definition))]
        case "hierarchical":
            found = [Stage("plans", leaders), Stage("subtasks", workers), Stage("sums up", leaders)]
        case "debate":
            rounds = f"{settings.rounds} round{'s' * (settings.rounds > 1)}"
            found = [Stage(rounds, workers), Stage("decides", leaders)]
    return [stage for stage in found if stage.members]


def _routes(definition: OrchestrationDefinition) -> list[tuple[str, str]]:
    notes: dict[str, list[str]] = {each.agent_name: [] for each in definition.workers()}
    for words, name in definition.settings.router_rules.items():
        notes.setdefault(name, []).append(f"“{words}”")
    if default := definition.default_route():
        notes.setdefault(default, []).append("default")
    unchosen = "" if definition.coordinator() else "never chosen"
    return [(name, ", ".join(words) or unchosen) for name, words in notes.items()]
