"""Finding the tree and the session that a dispatch from outside is for."""

import msgspec

from retinue.core.records import SessionRow, TurnRow
from retinue.errors import Refused
from retinue.host.caller_values import kept_own_keys
from retinue.host.host import Host
from retinue.journal.transaction import Transaction
from retinue.tree import groups, placement, repeats
from retinue.tree.dispatch import require_user
from retinue.tree.owners import top_of
from retinue.tree.requests import Continue, Outsider, Start, Work


class Addressed(msgspec.Struct):
    """What the store holds of the tree and the session that a dispatch is for."""

    root: str
    session: SessionRow | None = None
    last: TurnRow | None = None
    captured: dict[str, str] = {}
    keeps_keys: bool = False
    """The daemon may run the tree, and it has no keys but those that callers bring."""
    in_group: bool = False
    own_keys: dict[str, str] | None = None
    """If the tree runs on its own keys, those that are still kept."""


def address(tx: Transaction, request: Start | Continue, by: Outsider) -> Addressed:
    if isinstance(request, Continue):
        return _continued(tx, tx.session(request.session), by)
    if request.group:
        root = groups.group_root_id(tx, request, by)
        return Addressed(root, keeps_keys=tx.keys.any_in(root), in_group=True)
    root = repeats.root_id(by.app, request.key)
    earlier = tx.find_session(root) if request.key else None
    last = tx.last_turn(earlier) if earlier and earlier.turns else None
    return Addressed(root, own_keys=kept_own_keys(tx, last) if last else None)


def _continued(tx: Transaction, session: SessionRow, by: Outsider) -> Addressed:
    if session.is_group:
        raise Refused(f"{session.id} is a job group. Add to it with: retinue job run --group")
    root = tx.session(session.root)
    require_user(root, by)
    found = Addressed(root.id, session, in_group=root.is_group)
    found.keeps_keys = bool(root.served and tx.keys.any_in(root.id))
    if session.turns:
        found.last = tx.last_turn(session)
        found.captured = tx.turn(found.last.origin).spec.captured
        found.own_keys = kept_own_keys(tx, found.last)
    return found


def needs_nothing_here(tx: Transaction, host: Host, request: Work, addressed: Addressed) -> bool:
    """A stored outcome, or a tree that another process runs, needs no key or code in this one."""
    if not (root := tx.find_session(addressed.root)):
        return False
    key = repeats.turn_key(request, None, root.id)
    earlier = tx.turns.with_key(key) if key else None
    if earlier and earlier.outcome and not request.retry:
        return True
    stays_with_workers = (
        not request.program and host.owns_trees and placement.is_placed(tx, root.id)
    )
    session = addressed.session
    if root.is_group and host.sets_jobs_apart and not (session and session.busy):
        return stays_with_workers
    return stays_with_workers or host.owned_elsewhere(tx, top_of(tx, session or root))
