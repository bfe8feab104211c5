"""How OpenAI is asked to cache a prompt, which is the same in both of its formats."""

from typing import Any

from retinue.models.connection import Connection
from retinue.models.protocol import Prompt, present

OPTIONAL = {
    name: name for name in ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
}


def fields(prompt: Prompt, connection: Connection) -> dict[str, Any]:
    if not _applies(connection):
        return {}
    chosen: dict[str, Any] = present({"prompt_cache_key": prompt.cache.key})
    takes_ttl = connection.family.cache_marks and connection.provider.format == "responses"
    if prompt.settings.cache_life == "long" and takes_ttl:
        chosen["prompt_cache_options"] = {"ttl": "12h"}
    elif prompt.settings.cache_life == "long":
        chosen["prompt_cache_retention"] = "24h"
    return chosen


def mark(prompt: Prompt, connection: Connection) -> dict[str, Any]:
    """From GPT-5.6 on, a prefix that ends before the last message is cached only if marked."""
    takes_marks = connection.family.maker == "openai" and connection.family.cache_marks
    if prompt.cache.key and takes_marks and _applies(connection):
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return {}


def system_parts(prompt: Prompt, type: str, mark: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The system prompt with its fixed part marked, if that is long enough to cache."""
    if not (mark and prompt.system_parts and prompt.cache.has_long_opening):
        return None
    fixed, *rest = ({"type": type, "text": text} for text in prompt.system_parts)
    return [fixed | mark, *rest]


def _applies(connection: Connection) -> bool:
    """A server that only speaks OpenAI's format may reject these fields."""
    is_own = connection.family.maker == "openai" or connection.provider.format == "responses"
    return is_own and connection.provider.cache_keys and connection.definition.cache_control
