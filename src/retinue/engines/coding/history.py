"""What a session's journal says of its program's conversation."""

import msgspec

from retinue.journal.events import Call, Message, Note, Reply, ToolResult, Value
from retinue.runtime.turn import Turn


class Checkpoint(Value):
    conversation: str = ""
    """The program's id for it. Empty until its model has replied."""
    heard: int = 0
    """How many of the session's messages it holds."""
    answered: bool = False


class History:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        notes = self._notes("conversation")
        self.checkpoint = msgspec.convert(notes[-1].data, Checkpoint) if notes else Checkpoint()

    @property
    def account(self) -> str | None:
        """The one whose home holds the conversation."""
        notes = self._notes("account")
        return notes[-1].data if notes and self.checkpoint.conversation else None

    @property
    def was_started(self) -> bool:
        """Whether a process has run for this turn."""
        return bool(self._notes("started", self._turn.start))

    @property
    def messages(self) -> list[Message]:
        return [event for event in self._turn.events if isinstance(event, Message)]

    @property
    def unheard(self) -> list[Message]:
        return self.messages[self.checkpoint.heard :]

    @property
    def answer(self) -> str:
        """What was last said in this turn, unless a call came after it."""
        for event in reversed(self._turn.events[self._turn.start :]):
            if isinstance(event, Reply) and (event.text or event.calls):
                return event.text
        return ""

    @property
    def open_calls(self) -> list[Call]:
        events = self._turn.events[self._turn.start :]
        done = {event.call_id for event in events if isinstance(event, ToolResult)}
        return [c for e in events if isinstance(e, Reply) for c in e.calls if c.id not in done]

    def note(self, conversation: str, heard: int, answered: bool) -> None:
        if (checkpoint := Checkpoint(conversation, heard, answered)) != self.checkpoint:
            self.checkpoint = checkpoint
            self._turn.record(Note("conversation", msgspec.to_builtins(checkpoint)))

    def _notes(self, kind: str, start: int = 0) -> list[Note]:
        return [e for e in self._turn.events[start:] if isinstance(e, Note) and e.kind == kind]
