"""Cancelling the batches of a tree that is stopped while this process does not run it."""

import logging
from collections.abc import Sequence

from retinue.definitions.models import OBJECT_PREFIX
from retinue.errors import RetinueError
from retinue.host.batch_following import cancel_if_unwanted
from retinue.host.caller_values import CallerValues
from retinue.host.plan import Plan
from retinue.host.shared import Shared
from retinue.journal.queries.batches import BatchRow
from retinue.models.batch_apis import BatchApi
from retinue.models.remote import RemoteModel
from retinue.tree.dispatch import session_target

logger = logging.getLogger("retinue")


class OpenBatches:
    """Find them before the stop, which forgets the keys that the tree's callers brought."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._apis: dict[str, BatchApi] = {}

    async def find(self, batches: Sequence[tuple[BatchRow, str]]) -> None:
        for batch, turn in batches:
            try:
                self._apis[batch.id] = await self._api_of(batch, turn)
            except RetinueError as error:
                logger.warning("cannot cancel the batch %s from here: %s", batch.provider_id, error)

    async def cancel_unwanted(self) -> None:
        for id, api in self._apis.items():
            await cancel_if_unwanted(self._shared.journal, api, id)

    async def _api_of(self, batch: BatchRow, turn_id: str) -> BatchApi:
        journal, snapshots = self._shared.journal, self._shared.snapshots
        turn = await journal.read(lambda tx: tx.turn(turn_id))
        session, caller = await journal.read(
            lambda tx: (tx.session(turn.session), CallerValues.stored(tx, turn.root, turn.origin))
        )
        own, saved = await snapshots.get(turn.spec.own), await snapshots.get(turn.spec.saved)
        definitions, pool = snapshots.merged(own, saved), self._shared.pools.of(session.app)
        plan = Plan(own.id, saved.id, definitions, {}, caller.environ, pool)
        agent, scope = session_target(definitions, session).agent, turn.spec.scope
        for name in (scope.model, *(agent.fallback_models if agent else ())):
            if not (name or "").startswith(OBJECT_PREFIX):
                model = plan.model(name, scope.vaults)
                if isinstance(model, RemoteModel) and model.name == batch.model:
                    return model.batch_api()
        raise RetinueError(f"its model, {batch.model}, is not the one that is chosen here.")
