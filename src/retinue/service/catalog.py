"""The rules that keep an app's saved definitions consistent with each other."""

from collections.abc import Iterable
from typing import Any

from retinue.core.values import to_json
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KIND_OF, Definitions, key_of, noun
from retinue.definitions.checks import check, check_routes, unknown_tools
from retinue.definitions.models import ModelDefinition
from retinue.errors import Conflict, DefinitionError
from retinue.journal.transaction import Transaction
from retinue.service.callers import Caller
from retinue.service.masking import received
from retinue.service.privileges import require_ordinary


def admitted(
    caller: Caller, new: Definition, saved: Definitions, warnings: list[str], *, trusted: bool
) -> Definition:
    """A definition as it will be stored, if the caller may store it."""
    old = saved.find(type(new), new.name)
    new = received(new, old, warnings, trusted=trusted)
    if not caller.has("admin"):
        require_ordinary(new, old, saved)
    return new


def changes(tx: Transaction, app: str, new: Definitions) -> list[tuple[Definition, int]]:
    """Check what is to be saved, and return what that would write, with each new version."""
    old = {key_of(each.definition): each for each in tx.definitions.saved(app)}
    for definition in new.each():
        before = old.get(key_of(definition))
        if before and type(before.definition) is not type(definition):
            raise name_taken(before.definition)
    others = [each.definition for key, each in old.items() if key not in new.index]
    check(new, Definitions.of(others))
    check_routes(new)
    _check_dependants(others, new.each(), "this change")

    defaults = {model.kind for model in new.models if model.default}
    demoted = [
        model.model_copy(update={"default": False})
        for model in others
        if isinstance(model, ModelDefinition) and model.default and model.kind in defaults
    ]
    writes = []
    for definition in (*new.each(), *demoted):
        before = old.get(key_of(definition))
        if not before or not same_data(before.definition.to_data(), definition.to_data()):
            writes.append((definition, before.version + 1 if before else 1))
    return writes


def save(tx: Transaction, app: str, new: Definitions) -> None:
    """Create or replace definitions, all or none."""
    for definition, version in changes(tx, app, new):
        tx.definitions.write(app, definition, version)


def delete(tx: Transaction, app: str, definition: Definition) -> None:
    everything, deed = tx.definitions.current(app), f'deleting "{definition.name}"'
    kept = [each for each in everything.each() if key_of(each) != key_of(definition)]
    _check_dependants(kept, (), deed)
    left = Definitions.of(kept)
    for each in kept:
        if unknown_tools(each, left) != unknown_tools(each, everything):
            raise _in_use(deed, each)
        if _relies_on_default(each, definition):
            raise _in_use(deed, each, "Choose another default first, or unset this one.")
    tx.definitions.delete(app, definition)


def same_data(first: Any, second: Any) -> bool:
    """Unlike `==`, it minds the order of a mapping, which for a router's rules is their meaning."""
    return to_json(first) == to_json(second)


def name_taken(by: Definition) -> Conflict:
    message = f'the name "{by.name}" is taken by a saved {noun(KIND_OF[type(by)])}. Choose another.'
    return Conflict(message, code="NAME_TAKEN")


def _relies_on_default(user: Definition, model: Definition) -> bool:
    if not (isinstance(user, AgentDefinition) and isinstance(model, ModelDefinition)):
        return False
    if model.kind == "chat":
        return model.default and user.engine == "loop" and not user.model
    searches = (each.config for each in user.capabilities if each.type == "knowledge")
    chosen = {config.get("embedding_model") for config in searches}
    return model.name in chosen or (model.default and None in chosen)


def _check_dependants(kept: list[Definition], new: Iterable[Definition], deed: str) -> None:
    dependants = Definitions.of(kept)
    try:
        check(dependants, Definitions.of(new))
    except DefinitionError as error:
        kind, position, *_ = error.problems[0].path
        raise _in_use(deed, getattr(dependants, str(kind))[position]) from None


def _in_use(deed: str, by: Definition, advice: str = "Change that first.") -> Conflict:
    message = f'{deed} would break the {noun(KIND_OF[type(by)])} "{by.name}". {advice}'
    return Conflict(message, code="IN_USE")
