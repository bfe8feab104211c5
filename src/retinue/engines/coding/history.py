"""What a session's journal says of its program's conversation."""

from typing import TypeVar

from retinue.core.events import (
    AccountChosen,
    Call,
    ConversationSaved,
    Event,
    Message,
    Reply,
    ToolResult,
)
from retinue.engines.programs import was_started
from retinue.host.turn import Turn

E = TypeVar("E", bound=Event)


class History:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.checkpoint = self._latest(ConversationSaved) or ConversationSaved()

    @property
    def account(self) -> str | None:
        """The one whose home holds the conversation."""
        chosen = self._latest(AccountChosen)
        return chosen.account if chosen and self.checkpoint.conversation else None

    @property
    def was_started(self) -> bool:
        """Whether a process has run for this turn."""
        return was_started(self._turn)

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
        checkpoint = ConversationSaved(conversation, heard, answered)
        if checkpoint != self.checkpoint:
            self.checkpoint = checkpoint
            self._turn.record(checkpoint)

    def _latest(self, kind: type[E]) -> E | None:
        return next((e for e in reversed(self._turn.events) if isinstance(e, kind)), None)
