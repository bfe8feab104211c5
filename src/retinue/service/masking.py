"""Secret fields on their way out and in. They are write-only."""

import re
from contextlib import suppress
from typing import Any, TypeVar

from retinue.definitions.agents import AgentDefinition
from retinue.definitions.base import VARIABLE, Definition
from retinue.errors import DefinitionError
from retinue.journal.secrets import MASK, SEALED, protect, seal, unseal

D = TypeVar("D", bound=Definition)

_REFERENCE = re.compile(r"((Bearer|Basic) )?\$\{\w+\}")
_KEPT = re.compile(re.escape(MASK) + r"\(.*\)")
_EXPANDED = ("base_url", "url", "command", "args")


def masked(definition: D) -> D:
    """A variable's name is no secret, so a plain `${VAR}` stays."""
    return definition.with_secrets(lambda text: text if is_reference(text) else MASK)


def is_reference(text: str) -> bool:
    """Whether it only names a variable, and so is no secret."""
    return bool(_REFERENCE.fullmatch(text))


def kept_from(key: str) -> str:
    """Stands for the secret that a mapping holds under `key`, so that its row can be renamed."""
    return f"{MASK}({key})"


def received(new: D, old: Definition | None, warnings: list[str], *, trusted: bool) -> D:
    """A definition with its secrets as they will be stored.

    Only what is `trusted`, a file on the host, may refer to the environment. From anywhere else
    a secret is taken literally, even if it looks like a variable or like one that is sealed.
    """

    def stored(text: str, before: str | None, where: str) -> str:
        if text == MASK or _KEPT.fullmatch(text):
            if before in (None, MASK):
                warnings.append(f'"{new.name}" has no stored {where}. Set it before you use it.')
            return before or MASK
        if before is not None and _same(text, before, trusted):
            return before
        if not trusted and VARIABLE.search(text):
            warnings.append(
                f'the {where} of "{new.name}" is stored as it is written, since variables are '
                'not expanded over HTTP. To refer to one, use "retinue apply" on the server.'
            )
        return protect(text) if trusted else seal(text)

    changes: dict[str, Any] = {}
    for field in new.secret_fields:
        value, before = getattr(new, field), getattr(old, field, None)
        if isinstance(value, dict):
            held = before or {}
            moved = {kept_from(key): text for key, text in held.items()}
            changes[field] = {
                key: moved.get(text) or stored(text, held.get(key), f"{field}.{key}")
                for key, text in value.items()
            }
        elif value is None:  # left out, as a write-only field usually is; "" removes it
            changes[field] = before
        else:
            kept = stored(value, before, field) if value else None
            changes[field] = None if kept == MASK else kept  # the provider's variable then applies
    for field in () if trusted or isinstance(new, AgentDefinition) else _EXPANDED:
        value = getattr(new, field, None)
        if "${" in str(value) and value != getattr(old, field, None):
            raise DefinitionError(
                f'the {field} of "{new.name}" has a variable, and none is expanded over HTTP. '
                'Write the value itself, or use "retinue apply" on the server.'
            )
    return new.model_copy(update=changes)


def _same(text: str, before: str, trusted: bool) -> bool:
    if not before.startswith(SEALED):
        return text == before
    with suppress(
        DefinitionError
    ):  # sealed under a key that was lost, so any new value replaces it
        return not (trusted and VARIABLE.search(text)) and unseal(before) == text
    return False
