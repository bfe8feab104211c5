"""What every model is asked, and how its reply is put together."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from random import getrandbits
from typing import Any, Literal, Protocol

import msgspec

from retinue.core.events import Call, Delta, Event, Item, Reply
from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelSettings
from retinue.errors import RetinueError
from retinue.models.prefix import Prefix

MAX_REPLY_BYTES = 64 * 2**20


class ModelError(RetinueError):
    """The provider failed. A `transient` failure is worth another request."""

    code = "MODEL_ERROR"

    def __init__(self, message: str, *, transient: bool = False, wait: float | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        self.wait = wait
        """Set when the whole endpoint should rest: its Retry-After, or 0 if it gave none."""


class ContextOverflow(ModelError):
    """The request was too long for the model."""


class Rejected(ModelError):
    """The provider will not take this request, perhaps for one thing in its history."""


class Malformed(ModelError):
    """The provider answered, and may have charged for it, but the reply cannot be read."""


class Outage(ModelError):
    """The quick retries are used up, and the provider may yet come back."""

    has_answered = False
    """Whether that address has ever given this process a reply."""


class ToolSpec(Protocol):
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(slots=True)
class Request:
    system: str
    items: Sequence[Item]
    tools: Sequence[ToolSpec] = ()
    settings: ModelSettings = field(default_factory=ModelSettings)
    may_call: bool = True
    """False on a closing call. The tools are still sent, which keeps the prompt cached."""
    output_schema: dict[str, Any] | None = None
    seconds: float | None = None
    """The longest that one attempt may take. Past it, `TimeoutError` is raised."""
    admit: Callable[[], Awaitable[None]] | None = None
    """Called just before each attempt is sent. It raises to keep the request from starting."""
    emit: Callable[[Event], None] | None = None
    prefix: Prefix = field(default_factory=Prefix)
    """Give the same one to each request of a conversation."""
    retries: int | None = None
    """In place of the default number of quick retries."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def context_tokens(self) -> int | None: ...

    @property
    def priced(self) -> bool: ...

    async def reply(self, request: Request) -> Reply: ...


@dataclass(slots=True)
class CallDraft:
    name: str = ""
    provider_id: str | None = None
    arguments: list[str] = field(default_factory=list)


class Draft:
    """A reply as it streams in."""

    def __init__(self, emit: Callable[[Event], None] | None) -> None:
        self.id = f"{getrandbits(48):012x}"
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[CallDraft] = []
        self.opaque: Any = None
        self.usage = Usage(requests=1)
        self.cache_write_tokens = 0
        self.truncated = False
        self.finished = False
        self._emit = emit
        self._sent = {"text": (0, 0), "reasoning": (0, 0)}

    def flush(self) -> None:
        """Publish what arrived since the last flush, as one delta of each kind."""
        if self._emit:
            self._publish("reasoning", self.reasoning, self._emit)
            self._publish("text", self.text, self._emit)

    def withdraw(self) -> None:
        if self._emit and (self.text or self.reasoning):
            self._emit(Delta(self.id, kind="reset"))

    def _publish(
        self, kind: Literal["text", "reasoning"], parts: list[str], emit: Callable[[Event], None]
    ) -> None:
        count, offset = self._sent[kind]
        if text := "".join(parts[count:]):
            self._sent[kind] = (len(parts), offset + len(text))
            emit(Delta(self.id, text, kind, offset))

    def reply(self, model: str, origin: str, seconds: float) -> Reply:
        calls, seen = [], set[str | None]()
        for position, draft in enumerate(self.calls):
            arguments, fault = self._arguments(draft)
            provider_id = None if draft.provider_id in seen else draft.provider_id
            seen.add(provider_id)
            id = f"call_{self.id}_{position}"
            calls.append(Call(id, draft.name or "unnamed", arguments, provider_id, fault))
        return Reply(
            self.id,
            "".join(self.text),
            tuple(calls),
            "".join(self.reasoning),
            self.opaque,
            origin,
            model,
            self.usage,
            round(seconds, 4),
            self.truncated,
        )

    def _arguments(self, call: CallDraft) -> tuple[str, str | None]:
        text = "".join(call.arguments).strip()
        if is_json_object(text):
            return text, None
        if self.truncated and (text or call is self.calls[-1]):
            return "{}", "The output limit cut the arguments off. Call it again with less."
        if text in ("", "null"):
            return "{}", None
        return "{}", f"The arguments were not a JSON object: {text[:200]}"


def is_json_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


def wire_id(call: Call, same_origin: bool) -> str:
    """A provider gets its own ids back. Any other gets ours, which every format accepts."""
    return (same_origin and call.provider_id) or call.id


def present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
