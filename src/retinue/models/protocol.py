"""What every model is asked, and how its reply is put together."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import getrandbits
from typing import Any, Literal, Protocol

import msgspec

from retinue.core.events import Call, Charged, Delta, Event, Item, Reply, Saved
from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelSettings
from retinue.errors import RetinueError, suggestion
from retinue.models.caching import CachePlan
from retinue.models.prefix import Prefix
from retinue.models.schemas import OutputFormat, Unwrapping

MAX_REPLY_BYTES = 64 * 2**20

_USUAL = {"stop", "tool_calls", "end_turn", "tool_use"}
_CUT_OFF = {
    "length",
    "model_length",
    "max_tokens",
    "max_output_tokens",
    "model_context_window_exceeded",
}
_BROKEN = {"schema_enforcement_failed", "unexpected_tool_call", "too_many_tool_calls"}
_INTERRUPTED = {"error", "network_error", "insufficient_system_resource"}
_DECLINED = {
    "refusal",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "sensitive",
    "safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "spii",
    "model_armor",
    "other",
    "missing_thought_signature",
}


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


class Declined(ModelError):
    """The model refused, or a filter stopped it. What it wrote is no answer, and no call runs."""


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


class Fitted(msgspec.Struct, omit_defaults=True):
    """What reading a reply needs to know of how its request was sent."""

    bound_to: str = ""
    left_out: tuple[str, ...] = ()
    output_limit: int = 0
    is_wrapped: bool = False


class BatchResult(msgspec.Struct, omit_defaults=True):
    """How one request of a batch ended: with a `reply`, the provider's `error`, or a `failure`."""

    reply: dict[str, Any] | None = None
    error: Any = None
    status: int | None = None
    failure: str = ""
    transient: bool = False
    wait: float | None = None

    @classmethod
    def lost(cls, cause: str) -> "BatchResult":
        """It was not answered or paid for, so it may be sent again."""
        return cls(failure=cause, transient=True)


class Courier(Protocol):
    async def deliver(self, api: Any, payload: bytes, fitted: Fitted) -> tuple[BatchResult, Fitted]:
        """Send one attempt through a `BatchApi`, unless an earlier process already has."""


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
    may_have_attachments: bool = True
    """False saves looking through a long history for them."""
    first_step: bool = True
    """Only then does `tool_choice` force a call, or the model could never answer."""
    charge: Callable[[Charged], object] | None = None
    """Called with the usage of an attempt that was paid for and gave no reply."""
    search: bool = False
    """Have the provider search the web, and list its sources in the reply's text."""
    input_tokens: int = 0
    """About how large it is, if its maker knows."""
    output_limit: int = 0
    """All the output that its budgets have room for, if that is little."""
    batch: Courier | None = None
    varying: str = ""
    """The end of `system` that differs from run to run. What precedes it is cached by itself."""

    def tool_choice(self) -> str:
        """`auto`, `none`, `required` or the name of a tool."""
        choice = self.settings.tool_choice
        if not self.tools or (self.may_call and not choice):
            return "auto"
        if not self.may_call or not choice or choice == "none":
            return "none"
        names = [tool.name for tool in self.tools]
        if choice not in ("auto", "required", *names):
            hint = suggestion(choice, ["auto", "none", "required", *names])
            raise ModelError(f'tool_choice is "{choice}", and there is no such tool.{hint}')
        return choice if self.first_step else "auto"


class FittedTool(msgspec.Struct):
    name: str
    description: str
    parameters: dict[str, Any]


class Prompt(msgspec.Struct):
    """A request, fitted to one model, for a codec to encode."""

    system: str
    items: Sequence[Item]
    tools: list[FittedTool]
    settings: ModelSettings
    tool_choice: str
    output: OutputFormat | None
    search: bool
    prefix: Prefix
    cache: CachePlan
    caches_history: bool
    """Whether the next request is likely to come while this one's end is still cached."""
    varying: str = ""

    @property
    def system_parts(self) -> list[str]:
        """The fixed text, and then any that comes from the run."""
        fixed = self.system.removesuffix(self.varying)
        return [part for part in (fixed, self.system[len(fixed) :]) if part.strip()]

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def context_tokens(self) -> int | None: ...

    @property
    def priced(self) -> bool: ...

    @property
    def settings(self) -> ModelSettings:
        """Those that a request's own go over."""

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        """In dollars, with no cache, or 0 if it has no price."""

    async def reply(self, request: Request) -> Reply: ...


class CallDraft(msgspec.Struct):
    name: str = ""
    provider_id: str | None = None
    arguments: list[str] = []


def new_reply_id() -> str:
    return f"{getrandbits(48):012x}"


class Draft(msgspec.Struct):
    """A reply as it streams in."""

    _emit: Callable[[Event], None] | None
    id: str = msgspec.field(default_factory=new_reply_id)
    text: list[str] = []
    reasoning: list[str] = []
    calls: list[CallDraft] = []
    opaque: Any = None
    usage: Usage = msgspec.field(default_factory=partial(Usage, requests=1))
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    """The part of the cache writes that has the longer life, and its higher price."""
    reasoning_tokens: int = 0
    searches: int = 0
    saved: Saved | None = None
    sources: dict[str, str] = {}
    """The title of each address that a search cited."""
    fault: ModelError | None = None
    """Why it is no answer. The stream is still read to its end, for the usage."""
    unwrapping: Unwrapping | None = None
    truncated: bool = False
    paused: bool = False
    batched: bool = False
    accepted: bool = False
    """The provider has begun to answer, and so will charge for it."""
    finished: bool = False
    _sent: dict[str, tuple[int, int]] = {}

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)

    def estimate_output(self) -> int:
        """In tokens, of what has arrived."""
        arguments = (part for call in self.calls for part in call.arguments)
        return sum(map(len, (*self.text, *self.reasoning, *arguments))) // 4

    def flush(self) -> None:
        """Publish what arrived since the last flush, as one delta of each kind."""
        if self._emit and self.reasoning:
            self._publish("reasoning", self.reasoning, self._emit)
        if self._emit and self.text:
            shown = self.unwrapping.pieces(self.text) if self.unwrapping else self.text
            self._publish("text", shown, self._emit)

    def unwrap(self, wrapper: OutputFormat) -> None:
        """Keep only the answer inside, and go on from as much of it as was shown."""
        answer = wrapper.unwrap("".join(self.text))
        shown = "".join(self.unwrapping.shown) if self.unwrapping else ""
        if not answer.startswith(shown):
            self.withdraw()
            shown = ""
        self.text, self.unwrapping = [shown, answer[len(shown) :]], None
        self._sent["text"] = (1, len(shown))

    def end(self, reason: str | None, explanation: str | None = None) -> None:
        """Take a provider's word for why the model stopped."""
        if reason in _USUAL:
            return
        word = (reason or "").lower()
        cause = f"the reply ended with {reason}" + (f": {explanation}" if explanation else ".")
        if word in _CUT_OFF:
            self.truncated = True
        elif word == "pause_turn":
            self.paused = True
        elif word in _BROKEN or word.startswith("malformed"):
            self.fault = Malformed(cause, transient=True)
        elif word in _INTERRUPTED:
            self.fault = ModelError(cause, transient=True)
        elif word in _DECLINED or word.startswith("image_"):
            self.fault = Declined(cause)

    def cite(self, source: dict[str, Any]) -> None:
        if url := source.get("url") or source.get("uri"):
            self.sources.setdefault(url, source.get("title") or "")

    def list_sources(self) -> None:
        self.text.append("\n\nSources:")
        self.text += [f"\n- {title} <{url}>" for url, title in self.sources.items()]

    def withdraw(self) -> None:
        if self._emit and (self.text or self.reasoning):
            self._emit(Delta(self.id, kind="reset"))

    def _publish(
        self, kind: Literal["text", "reasoning"], parts: list[str], emit: Callable[[Event], None]
    ) -> None:
        count, offset = self._sent.get(kind, (0, 0))
        if text := "".join(parts[count:]):
            self._sent[kind] = (len(parts), offset + len(text))
            emit(Delta(self.id, text, kind, offset))

    def reply(self, model: str, origin: str, seconds: float) -> Reply:
        calls = []
        seen: set[str | None] = set()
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
            paused=self.paused,
            cache_write_tokens=self.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens,
            saved=self.saved,
            batched=self.batched,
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


def merged_turn(messages: list[dict[str, Any]], role: str, key: str, blocks: list[Any]) -> None:
    """Add blocks for a format whose roles must alternate, and whose messages may not be empty."""
    if messages and messages[-1]["role"] == role:
        messages[-1][key] += blocks
    elif blocks:
        messages.append({"role": role, key: blocks})


def nonblank(text: str) -> str:
    return text if text.strip() else "(empty)"


def present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
