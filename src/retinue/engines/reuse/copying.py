"""What a fork copies from the old tree: the root's turns before one, and all that they caused.

That is history. It stays as it was, whatever has happened to the definitions since, and none of it
runs again. Only the ids of sessions change, and it costs nothing.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from retinue.core import events
from retinue.core.events import Aside, Entry, Event, Message, Reply, StepEnded, ToolResult
from retinue.core.outcomes import Usage
from retinue.core.records import SessionRow, TurnRow, turn_id
from retinue.core.values import to_json
from retinue.engines.loop.sent_requests import reply_of_request
from retinue.engines.reuse.meaning import Translation
from retinue.engines.reuse.recorder import StoredTree
from retinue.engines.reuse.track import has_task
from retinue.journal.transaction import Transaction
from retinue.tree.forks import Past

T = TypeVar("T")

_OF_ONE_CONVERSATION = (events.Instructed, events.UsageReported)
"""A coding agent's own conversation cannot be cut, so it begins another in the fork."""


def last_rest(tree: StoredTree, latest: TurnRow) -> TurnRow:
    """The last of the root's inputs, up to `latest`, from which the rest can be run again.

    Nothing was at work when it began. Nor had a program run or a checkout been made, since what
    comes later may need the conversation of the one and the files of the other.
    """
    own = {turn.id: turn for turn in tree.turns[tree.top.id]}
    retried_until = {turn.chain: turn.number for turn in own.values()}
    found, open_turns, open_chain = tree.turns[tree.top.id][0], set[str](), 0
    every = (entry for entries in tree.entries.values() for entry in entries)
    for entry in sorted(every, key=lambda entry: entry.seq):
        event, id = entry.event, turn_id(entry.session_id, entry.turn)
        if isinstance(event, events.ProgramStarted | events.ReusedWhole) or has_checkout(event):
            break
        if isinstance(event, events.TurnEnded):
            open_turns.discard(id)
        elif isinstance(event, events.TurnQueued) and id not in own:
            open_turns.add(id)
        elif isinstance(event, events.TurnStarted):
            if turn := own.get(id):
                if turn.number > latest.number:
                    break
                if not open_turns and open_chain < turn.number and has_task(turn.spec):
                    found = turn
                open_chain = max(open_chain, retried_until[turn.chain])
            open_turns.add(id)
    return found


def has_checkout(event: Event) -> bool:
    """Whether it gave a session a worktree or a clone, which is erased with its tree."""
    return isinstance(event, events.WorkspaceChosen) and any(event.asked[1:])


def past_of(
    tx: Transaction, tree: StoredTree, first_left: TurnRow, root: str, saves: bool = True
) -> Past:
    """`root` is the id of the fork. With `saves`, what the past once cost counts as saved."""
    past = _Copier(tree, first_left, root, saves).past()
    copies = {turn.id: turn for turn in past.turns}
    for old, new in past.ids.items():
        for turn in tx.inbox.unread_turns(old) if tree.sessions[old].children else ():
            if copy := copies.get(turn_id(past.ids.get(turn.session, ""), turn.number)):
                past.mail.append((new, copy))
    return past


class _Copier:
    def __init__(self, tree: StoredTree, first_left: TurnRow, root: str, saves: bool) -> None:
        self._tree, self._root, self._saves = tree, root, saves
        self._cut = self._start_of(first_left)
        self._continued: set[str] = set()
        self._turns = self._turns_before(first_left)
        self._ids = {id: root if id == tree.top.id else os.urandom(8).hex() for id in self._turns}
        self._translation = Translation(self._ids)

    def past(self) -> Past:
        past = Past(self._ids)
        children = Counter(self._tree.sessions[id].parent for id in self._turns)
        for id, turns in self._turns.items():
            entries = list(self._entries_of(id))
            works = {entry.seq: f"{id}/{n}" for n, entry in enumerate(self._tree.entries_of(id))}
            past.turns += map(self._turn, turns)
            for entry in entries:
                event = self._event(entry.event, works.get(entry.seq, ""))
                past.entries.append(replace(entry, session_id=self._ids[id], event=event))
                if reply_of_request(event) or isinstance(event, StepEnded):
                    past.taken[works.get(entry.seq, "")] = turn_id(self._ids[id], entry.turn)
            past.mail += [(self._ids[id], self._translated(each)) for each in self._unread(id)]
            past.sessions.append(self._session(id, [e.event for e in entries], children[id]))
        past.entries.sort(key=lambda entry: entry.seq)
        past.blobs = set(_blobs_of(past))
        return past

    def _start_of(self, turn: TurnRow) -> int:
        """Or, if it never started, the last that was heard of it."""
        entries = self._tree.entries[turn.id]
        return next(
            (e for e in entries if isinstance(e.event, events.TurnStarted)), entries[-1]
        ).seq

    def _turns_before(self, first_left: TurnRow) -> dict[str, list[TurnRow]]:
        """By session, with each parent before its children."""
        tree = self._tree
        found = {tree.top.id: tree.turns[tree.top.id][: first_left.number - 1]}
        kept = {turn.id: turn for turn in found[tree.top.id]}
        for id in sorted(tree.turns, key=lambda id: tree.sessions[id].depth)[1:]:
            for turn in tree.turns[id] if tree.sessions[id].parent in found else ():
                turn = self._with_first_cause(turn, kept)
                is_caused = turn.parent_turn in kept and turn.origin in kept
                if not turn.outcome or not (is_caused or self._start_of(turn) < self._cut):
                    break
                kept[turn.id] = turn
                found.setdefault(id, []).append(turn)
        return found

    def _with_first_cause(self, turn: TurnRow, kept: dict[str, TurnRow]) -> TurnRow:
        """A child that an earlier fork stopped went on under a turn that may now be left out.

        Its work, and what it delegated, still belongs to the input that first started it.
        """
        if turn.origin in kept:
            return turn
        if turn.spec.retry_of and (first := kept.get(turn_id(turn.session, turn.chain))):
            self._continued.add(turn.id)
            return replace(turn, parent_turn=first.parent_turn, origin=first.origin)
        if turn.parent_turn in self._continued and (caller := kept.get(turn.parent_turn)):
            self._continued.add(turn.id)
            return replace(turn, origin=caller.origin)
        return turn

    def _entries_of(self, session: str) -> Iterator[Entry]:
        """Turn 0 holds a history that the session was begun with."""
        for number in range(len(self._turns[session]) + 1):
            for entry in self._tree.entries.get(turn_id(session, number), ()):
                is_closed_later = isinstance(entry.event, events.Closed) and entry.seq > self._cut
                if not is_closed_later and not isinstance(entry.event, _OF_ONE_CONVERSATION):
                    yield entry

    def _unread(self, session: str) -> Iterator[Message]:
        """What the session read in turns that are left out, though it is part of the past."""
        left = self._tree.turns[session][len(self._turns[session]) :]
        for turn in left:
            is_before_task = turn is left[0] and has_task(turn.spec) and not turn.spec.retry_of
            for entry in self._tree.entries[turn.id]:
                if isinstance(message := entry.event, Message):
                    is_before_task &= message.text not in (turn.spec.task, turn.spec.note)
                    if is_before_task or self._reports_the_past(message, entry.seq):
                        yield message

    def _reports_the_past(self, message: Message, seq: int) -> bool:
        child = message.sender or ""
        if message.source != "child" or child not in self._turns:
            return False
        left = self._tree.turns[child][len(self._turns[child]) :]
        return not left or seq < self._start_of(left[0])

    def _session(self, id: str, happened: list[Event], children: int) -> SessionRow:
        old, turns = self._tree.sessions[id], self._turns[id]
        lineage = [self._ids[each] for each in old.lineage[self._tree.top.depth :]]
        parent = lineage[-2] if len(lineage) > 1 else None
        row = SessionRow(
            *(lineage[-1], old.app, self._root, parent, "/".join(lineage)),
            *(old.target, old.kind, old.agent, old.engine, old.title),
            team=old.team,
            user_id=old.user_id,
            principal=old.principal,
            conversation=old.conversation if parent else None,
            chat=old.chat,
            created=old.created,
            updated=old.updated,
            turns=len(turns),
            children=children,
            search=old.search,
        )
        if old.holders is not None:
            self._hand_over(row, old, happened)
        last = turns[-1].outcome if turns else None
        row.outcome = last.kind if last else None
        row.closed = int(any(isinstance(event, events.Closed) for event in happened))
        stays = old.chat or (last and (last.then == "await" or last.kind == "adopted"))
        row.awaiting = int(bool(stays) and not row.closed)
        row.state = "CLOSED" if row.closed else "AWAITING" if row.awaiting else "FINISHED"
        return row

    def _hand_over(self, row: SessionRow, old: SessionRow, happened: list[Event]) -> None:
        """Give it to the agent that held it then."""
        every = (e.event for t in self._tree.turns[old.id] for e in self._tree.entries[t.id])
        first = next((each.source for each in every if isinstance(each, events.Handoff)), None)
        names = [first or old.agent]
        for handoff in (event for event in happened if isinstance(event, events.Handoff)):
            names.append(handoff.target)
            del names[names.index(handoff.target) + 1 :]
            row.holders = " ".join(names[1:])
        row.agent = names[-1]

    def _turn(self, old: TurnRow) -> TurnRow:
        turn, used = self._translated(old), self._as_saved(old.usage) or Usage()
        turn.root, turn.epoch, turn.crashes, turn.crashed_at = self._root, 0, 0, 0
        if old.session == self._tree.top.id:
            turn.parent = turn.parent_turn = turn.job_group = turn.job_round = None
            turn.key = old.key and f"{self._root}/{old.key.rpartition('/')[2]}"
        turn.input_tokens = turn.output_tokens = turn.cached_tokens = turn.requests = 0
        turn.usd, turn.usd_is_partial = None, 0
        turn.reused, turn.saved_usd = used.reused, used.saved_usd
        scope = replace(turn.spec.scope, reuse=None, replaces=old.spec.scope.replaces)
        overrides = replace(turn.spec.overrides, reuse=None, recorded_models=None)
        turn.spec = replace(turn.spec, scope=scope, overrides=overrides)
        return turn

    def _event(self, old: Event, work: str) -> Event:
        match event := self._translated(old):
            case Reply():
                assert isinstance(old, Reply)
                return self._reply(event, old, work)
            case Aside():
                assert isinstance(old, Aside)
                return replace(event, reply=self._reply(event.reply, old.reply, work))
            case ToolResult():
                return replace(event, reused=True)
            case StepEnded():
                return replace(event, reused=work)
            case events.Charged():
                return events.Charged(self._as_saved(event.usage) or Usage(), event.model)
            case events.Compacted():
                return replace(event, usage=self._as_saved(event.usage))
            case events.ConversationSaved():
                return events.ConversationSaved(heard=event.heard)
            case events.WorkspaceChosen() | events.Merged():
                return old
        return event

    def _reply(self, reply: Reply, old: Reply, work: str) -> Reply:
        is_same = (reply.text, reply.calls) == (old.text, old.calls)
        has_other_ids = len(self._ids) > 1
        return replace(
            reply,
            opaque=old.opaque if is_same else None,
            history="" if has_other_ids and old.prompt else old.history,
            usage=self._as_saved(old.usage),
            saved=None,
            cache_write_tokens=0,
            reasoning_tokens=0,
            reused=work,
            context_tokens=old.context_tokens or (old.usage.tokens if old.usage else 0),
        )

    def _as_saved(self, usage: Usage | None) -> Usage | None:
        if not usage or not self._saves:
            return None
        saved = (usage.usd or 0) + usage.saved_usd
        return Usage(reused=usage.requests + usage.reused, saved_usd=saved)

    def _translated(self, value: T) -> T:
        """A copy of its own, which names the fork's sessions."""
        data = _each_text(msgspec.json.decode(to_json(value)), self._translation)
        return msgspec.convert(data, type(value))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _blobs_of(past: Past) -> Iterator[str]:
    holders: list[object] = [message for _, message in past.mail]
    for turn in past.turns:
        yield from (turn.spec.own, turn.spec.saved)
        holders.append(turn.spec)
    for event in (entry.event for entry in past.entries):
        holders += event.items if isinstance(event, events.Edited) else [event]
        if reply := reply_of_request(event):
            yield reply.prompt
    for holder in holders:
        yield from (attachment.hash for attachment in getattr(holder, "attachments", ()))
