"""Forks: giving a new tree an old one's past and inputs, and redirecting one of its sessions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from retinue.core.events import Entry, Message
from retinue.core.recordings import Cut
from retinue.core.records import Overrides, SessionRow, Spec, TurnRow
from retinue.definitions.agents import Relation
from retinue.definitions.bundle import Definitions, Target, key_of
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.tree import handoffs
from retinue.tree.dispatch import dispatch, session_target
from retinue.tree.requests import Continue, Outsider, Start, TurnDefinitions, Work

CUT = "cut"
"""Stands among the work that a tree has taken, once one of its turns has made the cut."""


@dataclass
class Input:
    """A turn that the old tree was given, and the definitions that its copy gets."""

    turn: TurnRow
    known: TurnDefinitions


@dataclass
class Past:
    """What a fork begins with, as its own rows. None of it is at work."""

    ids: dict[str, str]
    """Of each session, by that of its original."""
    sessions: list[SessionRow] = field(default_factory=list)
    turns: list[TurnRow] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    mail: list[tuple[str, Message | TurnRow]] = field(default_factory=list)
    """What each session has yet to read."""
    blobs: set[str] = field(default_factory=set)
    taken: dict[str, str] = field(default_factory=dict)
    """The work that it holds, which is not to be reused a second time, and its turn."""

    @property
    def root(self) -> SessionRow:
        return self.sessions[0]


def add_past(tx: Transaction, past: Past, marks: Overrides, by: Outsider) -> None:
    root = past.root.id
    for hash in filter(None, past.blobs):
        tx.blobs.keep(root, hash, tx.blobs.read(hash))
    for session in past.sessions:
        tx.sessions.insert(replace(session, principal=by.token, updated=tx.now))
    tx.update(tx.session(root), created=tx.now)
    for turn in past.turns:
        spec = turn.spec
        if not turn.parent:
            overrides = replace(spec.overrides, reused_from=marks.reused_from, fork=marks.fork)
            spec = replace(spec, overrides=overrides)
        tx.turns.insert(replace(turn, spec=spec))
    for entry in past.entries:
        tx.history.add_copy(root, entry)
    for reader, item in past.mail:
        tx.inbox.add(tx.session(reader), item, None, wakes=False)
    for work, taker in past.taken.items() if marks.reuse else ():
        tx.reuse.take(root, work, taker)


def give_inputs(
    tx: Transaction,
    root: str,
    old: SessionRow,
    inputs: Sequence[Input],
    marks: Overrides,
    by: Outsider,
    key: str | None,
) -> list[TurnRow]:
    """All are queued at once, so that a crash loses none. `marks` says what the fork is of.

    Each keeps the id that its message had. `key` is the fork's own.
    """
    added: dict[int, TurnRow] = {}
    for each in inputs:
        spec = each.turn.spec
        tx.blobs.load(spec.attachments)
        work: Start | Continue = Continue(task=spec.task, session=root)
        if not tx.find_session(root):
            was_given = old.search is not None or old.parent  # or else it quotes the old task
            title = old.title if was_given else ""
            work = Start(task=spec.task, target=old.target, title=title, key=key)
            work.chat = bool(old.chat)
        _copy(spec, work, marks)
        turn = dispatch(tx, root, work, each.known, by)
        if retried := added.get(each.turn.chain):
            tx.update(turn, chain=retried.chain, spec=replace(turn.spec, retry_of=spec.retry_of))
        if each.turn.key and not turn.key:
            tx.update(turn, key=f"{root}/{each.turn.key.rpartition('/')[2]}")
        scope = replace(turn.spec.scope, replaces=spec.scope.replaces)
        tx.update(turn, spec=replace(turn.spec, scope=scope))
        added[each.turn.number] = turn
    tx.update(tx.session(root), source=old.source, folder=old.folder)
    return list(added.values())


def _copy(spec: Spec, work: Work, marks: Overrides) -> None:
    workspace = spec.overrides.workspace or spec.scope.workspace
    work.overrides = replace(
        spec.overrides,
        reuse=marks.reuse,
        reused_from=marks.reused_from,
        fork=marks.fork,
        recorded_models=None,
        workspace=workspace,
    )
    work.attachments, work.instructions = spec.attachments, spec.instructions
    work.screened, work.blocked, work.note = spec.screened, spec.blocked, spec.note


def redirect(tx: Transaction, turn: TurnRow, cut: Cut) -> None:
    """Give a running turn, and its session's later ones, the cut's model and definitions."""
    spec, model = turn.spec, cut.model
    if cut.snapshots:
        own, saved = (Snapshot.read(tx, id).definitions for id in cut.snapshots)
        target = session_target(own.over(saved), tx.session(turn.session))
        scope = handoffs.narrowed(spec.scope, target, f"{turn.session}.{turn.chain}")
        spec = replace(spec, own=cut.snapshots[0], saved=cut.snapshots[1], scope=scope, pinned=True)
        model = model or (target.agent.model if target.agent else None)
    if model:
        scope, overrides = replace(spec.scope, model=model), replace(spec.overrides, model=model)
        spec = replace(spec, scope=scope, overrides=overrides)
    tx.update(turn, spec=spec)


def stop_reusing(tx: Transaction, turn: TurnRow) -> None:
    """The tree lets go of its copy of the old one, and its later turns take nothing."""
    tx.blobs.discard(turn.root, turn.spec.scope.reuse or "")
    scope, overrides = (
        replace(turn.spec.scope, reuse=None),
        replace(turn.spec.overrides, reuse=None),
    )
    tx.update(turn, spec=replace(turn.spec, scope=scope, overrides=overrides))


def in_place_of(present: Target, new: Target, known: Definitions) -> Definitions:
    """`known`, with the new agent under the present one's name, by which its parent knows it.

    It takes over the present one's relations, unless it leads a team of its own.
    """
    assert new.agent
    name, given = present.definition.name, new.agent.name
    agent = new.agent.model_copy(update={"name": name})
    definitions = {
        key: each
        for key, each in known.index.items()
        if getattr(each, "entry_agent", None) not in (name, given)
    }
    definitions[key_of(agent)] = agent
    team = present.team or new.team
    if team and new.team:
        kept = (
            [each for each in present.team.relations if each.source != name] if present.team else []
        )
        brought = [_renamed(each, given, name) for each in new.team.relations]
        relations = [*brought, *(each for each in kept if each not in brought)]
        changes = {
            "relations": relations,
            "entry_agent": name if not present.team else team.entry_agent,
        }
        leader = new.team if team.entry_agent in (name, given) else team
        team = leader.model_copy(update={**changes, "name": team.name})
    if team:
        definitions[key_of(team)] = team
    return Definitions.of(definitions.values())


def _renamed(relation: Relation, old: str, new: str) -> Relation:
    ends = {end: new for end in ("source", "target") if getattr(relation, end) == old}
    return relation.model_copy(update=ends)
