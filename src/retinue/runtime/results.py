"""A turn's outcome as the code that asked for it gets it."""

from dataclasses import dataclass, field
from typing import Any

from retinue.errors import RetinueError
from retinue.journal.events import Interaction, OutcomeKind, Usage


@dataclass
class RunResult:
    """`usage` covers the turn and all that it caused. Without a result, `output` is partial."""

    session_id: str
    turn: int
    outcome: OutcomeKind
    output: Any
    error: str | None
    usage: Usage
    interactions: list[Interaction] = field(default_factory=list)

    def to_data(self) -> dict[str, Any]:
        data = {
            name: getattr(self, name)
            for name in ("session_id", "turn", "outcome", "output", "error")
        }
        data["usage"] = self.usage.to_data()
        if self.interactions:
            data["interactions"] = [interaction_data(each) for each in self.interactions]
        return data


def interaction_data(interaction: Interaction) -> dict[str, Any]:
    data = interaction.to_data()
    return {"interaction_id": data.pop("id"), **data}


class TurnFailed(RetinueError):
    """A run had an outcome other than `result`."""

    code = "TURN_FAILED"

    def __init__(self, result: RunResult, target: str = "") -> None:
        cause = f"{target} failed ({result.outcome})" if target else result.outcome
        super().__init__(f"{cause}: {result.error}")
        self.result = result
        self.interactions = result.interactions
