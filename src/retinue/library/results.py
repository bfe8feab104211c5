"""What a stream gives."""

from dataclasses import dataclass

from retinue.core.events import Delta, Event
from retinue.core.results import RunResult
from retinue.core.views import EventView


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

    @classmethod
    def of(cls, view: EventView) -> "RunEvent":
        return cls(view.event.type, view.session_id, view.agent, view.depth, view.seq, view.event)

    @property
    def text(self) -> str:
        """Of a delta of the answer, a message, a reply or a tool result."""
        if isinstance(self.event, Delta) and self.event.kind != "text":
            return ""
        return getattr(self.event, "text", "")
