"""The providers: which format each speaks, where it is, and which variables hold its key."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import IMAGE_TYPES
from retinue.errors import DefinitionError
from retinue.models.families import NativeOutput

Format = Literal["chat", "responses", "messages", "gemini", "converse", "ollama"]


class Provider(msgspec.Struct, frozen=True):
    format: Format
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    price_list: str | None
    key_header: str = "Authorization"
    cloud: Literal["google", "aws"] | None = None
    """Whose credentials it takes when there is no key."""
    embeddings: str | None = ""
    """The path of its OpenAI-compatible `/embeddings`, if it has one."""
    native_output: NativeOutput = "always"
    """At most this, whatever the model could do elsewhere."""
    search: bool = False
    cache_keys: bool = False
    """It takes OpenAI's `prompt_cache_key`, and the fields that go with it."""
    batches: bool = False
    pdfs: bool = False
    image_types: tuple[str, ...] = IMAGE_TYPES
    image_urls: bool = True
    context_tokens: int | None = None

    # The dialects of Chat Completions.
    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    efforts: tuple[str, ...] = ()
    """The only words that `reasoning_effort` takes, from the least."""
    asks_for_usage: bool = True
    takes_reasoning_back: bool = True
    strict_roles: bool = False
    """A user may not speak straight after a tool, and a call's id is nine letters or digits."""


def _compatible(name: str, url: str, price_list: str | None = None) -> Provider:
    prefix = name.upper()
    return Provider("chat", url, f"{prefix}_BASE_URL", (f"{prefix}_API_KEY",), price_list or name)


_OPENAI = replace(
    _compatible("openai", "https://api.openai.com/v1"),
    pdfs=True,
    max_tokens_field="max_completion_tokens",
    cache_keys=True,
    batches=True,
)
_AZURE = replace(
    _OPENAI,
    base_url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY",),
    price_list="azure",
    key_header="api-key",
    batches=False,
)
_GOOGLE = Provider(
    "gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "google",
    key_header="x-goog-api-key",
    embeddings="/openai",
    search=True,
    pdfs=True,
    image_types=("image/png", "image/jpeg", "image/webp"),
)
_PNG_AND_JPEG = ("image/png", "image/jpeg")

PROVIDERS = {
    "openai": replace(_OPENAI, format="responses", search=True),
    "openai-chat": _OPENAI,
    "azure": replace(_AZURE, format="responses", search=True),
    "azure-chat": replace(_AZURE, pdfs=False),
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        key_header="x-api-key",
        embeddings=None,
        search=True,
        batches=True,
        pdfs=True,
    ),
    "google": _GOOGLE,
    "vertex": replace(
        _GOOGLE,
        base_url="https://{region}aiplatform.googleapis.com",
        url_variable="GOOGLE_VERTEX_BASE_URL",
        key_variables=("GOOGLE_VERTEX_API_KEY",),
        cloud="google",
        embeddings=None,
    ),
    "bedrock": Provider(
        "converse",
        "https://bedrock-runtime.{region}.amazonaws.com",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "aws",
        cloud="aws",
        embeddings=None,
        pdfs=True,
        image_urls=False,
    ),
    "openrouter": replace(
        _compatible("openrouter", "https://openrouter.ai/api/v1"), search=True, pdfs=True
    ),
    "deepseek": replace(
        _compatible("deepseek", "https://api.deepseek.com"), embeddings=None, native_output="never"
    ),
    "groq": replace(
        _compatible("groq", "https://api.groq.com/openai/v1"),
        embeddings=None,
        native_output="without-tools",
        takes_reasoning_back=False,
    ),
    "mistral": replace(
        _compatible("mistral", "https://api.mistral.ai/v1"),
        native_output="without-tools",
        seed_field="random_seed",
        efforts=("none", "high"),
        asks_for_usage=False,
        strict_roles=True,
    ),
    "xai": replace(_compatible("xai", "https://api.x.ai/v1", "x-ai"), image_types=_PNG_AND_JPEG),
    "ollama": Provider(
        "ollama",
        "http://127.0.0.1:11434",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        None,
        embeddings="/v1",
        native_output="without-tools",
        image_types=_PNG_AND_JPEG,
        image_urls=False,
        context_tokens=32_768,
    ),
}

KEY_VARIABLES = frozenset(name for each in PROVIDERS.values() for name in each.key_variables)

CLOUD_VARIABLES = {
    "google": ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    "aws": (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_PROFILE",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    ),
}

PROVIDER_VARIABLES = frozenset(
    {"RETINUE_MODEL", "OPENAI_API_VERSION"}
    | {name for each in PROVIDERS.values() for name in (each.url_variable, *each.key_variables)}
    | {name for names in CLOUD_VARIABLES.values() for name in names}
)


def require_batches(model: str) -> None:
    provider = PROVIDERS.get(model.partition(":")[0])
    if not (provider and provider.batches):
        able = ", ".join(f"{prefix}:" for prefix, each in PROVIDERS.items() if each.batches)
        raise DefinitionError(
            f"Retinue has no batch API for {model}. Run it without batch, or choose one of {able}"
        )
