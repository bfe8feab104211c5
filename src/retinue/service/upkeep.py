"""Finding what stands in the way of a store's work, for `retinue doctor`."""

from retinue.definitions.bundle import KIND_OF, noun
from retinue.errors import DefinitionError
from retinue.journal.secrets import SEALED, unseal
from retinue.service.callers import Caller


async def unreadable_secrets(caller: Caller) -> dict[str, list[str]]:
    """By cause: the definitions and trees whose secrets the present key does not open."""
    caller.require("admin")
    held = [
        (f"the keys of the tree {root}", sealed)
        for root, sealed in await caller.read(lambda tx: tx.keys.of_app(caller.app))
    ]
    for definition in (await caller.saved_definitions()).each():
        holder = f"the {noun(KIND_OF[type(definition)])} {definition.name}"
        held += [(holder, text) for text in definition.secret_values()]
    found: dict[str, list[str]] = {}
    for holder, text in dict.fromkeys(held):
        try:
            if text.startswith(SEALED):
                unseal(text)
        except DefinitionError as error:
            found.setdefault(str(error), []).append(holder)
    return found
