"""What a run gives back."""

from dataclasses import dataclass

from retinue.journal.events import Event
from retinue.runtime.results import RunResult, TurnFailed, interaction_data

__all__ = ["RunEvent", "RunResult", "TurnFailed", "interaction_data"]


@dataclass
class RunEvent:
    """Something that happened in a tree. The last event of a stream has the type "result"."""

    type: str
    session_id: str
    agent: str
    depth: int
    seq: int = 0
    event: Event | None = None
    result: RunResult | None = None

    @property
    def text(self) -> str:
        """Of a delta of the answer, a message, a reply or a tool result."""
        return (
            "" if getattr(self.event, "kind", "text") != "text" else getattr(self.event, "text", "")
        )
