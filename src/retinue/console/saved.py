"""What an app has saved, for filling in choices."""

from retinue.definitions.bundle import KINDS, Definitions
from retinue.runtime.host import Host
from retinue.server.configuration import scope_for
from retinue.server.principals import Principal


async def saved_definitions(host: Host, principal: Principal) -> Definitions:
    """All of them, whatever the caller's scopes."""
    return await host.snapshots.get(await host.snapshots.latest(principal.app))


async def readable_names(host: Host, principal: Principal) -> dict[str, list[str]]:
    saved = await saved_definitions(host, principal)
    return {
        kind: sorted(saved.names(kind)) if principal.has(scope_for(kind, "read")) else []
        for kind in KINDS
    }
