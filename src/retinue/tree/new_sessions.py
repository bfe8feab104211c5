"""The row of a session that a dispatch begins."""

from retinue.core.ids import new_session_id
from retinue.core.records import SessionRow, TurnRow
from retinue.core.values import searchable, single_line, storable
from retinue.definitions.bundle import Target
from retinue.journal.transaction import Transaction
from retinue.tree.requests import Mirror, Outsider, Start


def new_session(
    tx: Transaction,
    root: str,
    request: Start,
    target: Target,
    parent: SessionRow | None,
    by: TurnRow | Outsider,
) -> SessionRow:
    title = single_line(request.title)[:500] or single_line(request.task[:200])[:80]
    session = SessionRow(
        *(root, "", root, None, root, target.name, target.kind, target.definition.name),
        engine=target.engine,
        title=title,
        team=target.team.name if target.team and target.kind == "agent" else None,
        created=tx.now,
        updated=tx.now,
    )
    if parent:
        session.id = new_session_id()
        session.parent, session.path = parent.id, f"{parent.path}/{session.id}"
        session.app, session.user_id, session.principal = (
            parent.app,
            parent.user_id,
            parent.principal,
        )
        session.conversation, session.sponsor = request.conversation, parent.sponsor
    elif isinstance(by, Outsider):
        session.app, session.user_id, session.principal = by.app, by.user, by.token
        session.chat = int(request.chat)
        session.sponsor = by.sponsor[1] if by.sponsor else None
        session.folder = storable(request.folder or request.overrides.workspace or "") or None
        session.search = searchable(title) if request.title else None
    if isinstance(by, Outsider) and request.program and request.program.source:
        session.source, session.folder = request.program.source
    return session


def subagent_session(tx: Transaction, request: Mirror, parent: SessionRow) -> SessionRow:
    id = new_session_id()
    return SessionRow(
        *(id, parent.app, parent.root, parent.id, f"{parent.path}/{id}", parent.target),
        kind="subagent",
        agent=single_line(request.name)[:64],
        engine=parent.engine,
        title=single_line(request.title or request.task[:200])[:80],
        team=parent.team,
        user_id=parent.user_id,
        principal=parent.principal,
        conversation=request.conversation,
        sponsor=parent.sponsor,
        created=tx.now,
        updated=tx.now,
    )


def insert_session(tx: Transaction, session: SessionRow) -> None:
    tx.sessions.insert(session)
    if session.parent:
        parent = tx.session(session.parent)
        tx.update(parent, children=parent.children + 1)
