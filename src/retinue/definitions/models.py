"""A model: where it is, how to sample from it and what it costs."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue

from retinue.definitions.base import Definition, Fields
from retinue.definitions.limits import Count, Positive, Seconds
from retinue.errors import suggestion

PROVIDERS = (
    "openai",
    "openai-chat",
    "anthropic",
    "google",
    "vertex",
    "bedrock",
    "azure",
    "azure-chat",
    "deepseek",
    "groq",
    "mistral",
    "xai",
    "openrouter",
    "ollama",
    "local",
)
OBJECT_PREFIX = "python:"
"""Marks a model that is a Python object, such as a `ScriptedModel`."""


def model_id(text: str) -> str:
    provider, colon, name = text.partition(":")
    if not colon or not name:
        raise ValueError(f'"{text}" is not provider:model, as in "openai:gpt-5".')
    if provider not in PROVIDERS:
        raise ValueError(f'no provider named "{provider}".{suggestion(provider, PROVIDERS)}')
    return text


def _address(url: str) -> str:
    if not url.startswith(("http://", "https://", "${")):
        raise ValueError("an address starts with http:// or https://.")
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise ValueError("an address may not hold a password. Put it in a key or a header.")
    try:
        well_formed = "${" in url or ((parts := urlsplit(url)).hostname and parts.port != 0)
    except ValueError:
        well_formed = False
    if not well_formed:
        raise ValueError("an address needs a valid host and port, as in http://127.0.0.1:8000/v1.")
    return url


Address = Annotated[str, AfterValidator(_address)]
Rate = Annotated[float, Field(ge=0)]


class Price(Fields):
    """USD per million tokens. The cache rates default to `input`."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class ModelSettings(Fields):
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: Positive | None = None
    stop: list[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = Field(default=None, description="Such as low, medium or high.")
    thinking_tokens: Positive | None = Field(default=None, description="A budget for thinking.")
    tool_choice: str | None = Field(
        default=None,
        description="auto, none, required or a tool's name. The last two bind the first step.",
    )
    cache_life: Literal["short", "long"] | None = Field(
        default=None,
        description="With long, a cached prompt lasts an hour or more, and may cost more.",
    )
    extra_body: dict[str, JsonValue] = Field(
        default={}, description="Added to each request as it is."
    )

    def over(self, other: "ModelSettings") -> "ModelSettings":
        if not self.model_fields_set:
            return other
        given: dict[str, Any] = {k: v for k, v in self.__dict__.items() if v not in (None, {})}
        return other.model_copy(update=given) if given else other


class ModelDefinition(Definition):
    secret_fields = ("api_key", "headers")

    model: Annotated[str, AfterValidator(model_id)] = Field(description="provider:model")
    kind: Literal["chat", "embedding"] = "chat"
    default: bool = Field(default=False, description="Used by agents that have no other model.")
    base_url: Address | None = None
    api_key: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    api_version: str | None = None
    price: Price | None = None
    context_tokens: Positive | None = None
    embedding_dim: Positive | None = None
    cache_control: bool = Field(default=True, description="Ask the provider to cache prompts.")
    settings: ModelSettings = Field(default_factory=ModelSettings)
    max_concurrency: Positive = Field(
        default=200, description="Requests in flight to this endpoint."
    )
    retries: Count | None = None
    idle_seconds: Seconds = Field(default=300, description="Give up a request that sends no bytes.")
    stall_seconds: Seconds = Field(
        default=480, description="Give up one that sends only keep-alives."
    )

    def request_fields(self) -> dict[str, Any]:
        """Those that shape a request, with no secret among them."""
        fields = {name: v for name, v in self.to_data().items() if name not in _NOT_IN_REQUESTS}
        if self.base_url:
            fields["base_url"] = self.base_url.partition("?")[0]
        return fields


_NOT_IN_REQUESTS = {
    *("name", "description", "default", "price", *ModelDefinition.secret_fields),
    *("max_concurrency", "retries", "idle_seconds", "stall_seconds"),
}
