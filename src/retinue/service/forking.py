"""Forking: a new tree that is the old one up to a chosen request."""

import contextvars
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from retinue.core.events import Entry, Reply, TurnStarted
from retinue.core.recordings import Cut, Recording, Rerun
from retinue.core.records import Overrides, SessionRow, TurnRow, turn_id
from retinue.core.values import storable, to_json
from retinue.core.views import TurnRef
from retinue.definitions.bundle import Definitions, Target
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.engines.loop.sent_requests import reply_of_request
from retinue.engines.reuse.copying import last_rest, past_of
from retinue.engines.reuse.recorder import StoredTree, record
from retinue.engines.reuse.track import has_task
from retinue.errors import NotFound, Refused
from retinue.host.caller_values import CallerValues
from retinue.host.forking import Forking
from retinue.host.plan import Plan
from retinue.journal.snapshots import Snapshot
from retinue.journal.transaction import Transaction
from retinue.service import dispatching, operations, projects, token_rules
from retinue.service.callers import Caller
from retinue.service.dispatching import NOTHING, Local
from retinue.service.model_requests import require_requests
from retinue.service.reusing import require_reusable, require_turns
from retinue.tree import forks, repeats
from retinue.tree.dispatch import MAX_TASK_CHARACTERS, session_target
from retinue.tree.requests import Continue
from retinue.tree.scope import scope_for


class _Place:
    """The request at which a fork is to be cut, and the tree around it."""

    def __init__(self, tx: Transaction, session: SessionRow, request: operations.Fork) -> None:
        lineage = map(tx.session, require_requests(session).lineage)
        self.session, self.top = session, next(each for each in lineage if not each.is_group)
        tree = StoredTree.read(tx, self.top)
        turns = tree.turns.get(session.id, [])
        made = [e for turn in turns for e in tree.entries[turn.id] if reply_of_request(e.event)]
        if request.step > len(made):
            raise NotFound(f"there is no request {request.step}. The session has made {len(made)}.")
        self.step, entry = request.step, made[request.step - 1]
        self.turn = tx.turn(turn_id(session.id, entry.turn))
        if not self.turn.origin.startswith(f"{self.top.id}."):
            raise Refused(
                "a person sent that turn straight to this child, so no ancestor waits for it. "
                "Fork an earlier request, and send the message to the fork."
            )
        before = [e.event for e in tree.entries[self.turn.id] if e.seq < entry.seq]
        self.is_opening = has_task(self.turn.spec) and not self.turn.spec.retry_of
        self.is_opening &= not any(isinstance(event, Reply) for event in before)
        if request.message is not None and self.is_opening:  # also any summary that came first
            entry = next(each for each in made if each.turn == entry.turn)
            self.step = made.index(entry) + 1
        self.recording: Recording = require_reusable(record(tx, tree, entry))
        begun = [
            turn
            for turn in tree.turns[self.top.id]
            if has_task(turn.spec) and _began_before(tree.entries[turn.id], entry)
        ]
        self.tree, self.first_rerun = tree, last_rest(tree, tx.turn(self.turn.origin))
        self.inputs = [turn for turn in begun if turn.number >= self.first_rerun.number]


async def fork(caller: Caller, request: operations.Fork, local: Local = NOTHING) -> TurnRef:
    """Whoever may go on with a tree may fork it, and the fork is the same user's."""
    caller.require_person("fork a tree")
    if request.message is not None and not 0 < len(request.message.strip()) <= MAX_TASK_CHARACTERS:
        raise Refused(f"the message is empty, or over {MAX_TASK_CHARACTERS:,} characters long.")
    place = await caller.read(
        lambda tx: _Place(tx, caller.find(tx, request.session, write=True), request)
    )
    top, host = place.top, caller.host
    await _require_rights(caller, request, place)
    if caller.is_local:
        projects.import_source(caller.host, top)
    values = local.values or CallerValues(contextvars.copy_context())
    code = host.code_of(top.root)
    code = local.program.code | code if local.program else code
    forking = Forking(host, top, values, request.environ, code)

    inputs = [
        _checked_input(caller, top, turn, await _plan_of(caller, forking, turn))
        for turn in place.inputs
    ]
    cut = Cut(place.session.id, place.step, model=request.model)
    plan = await _redefine(caller, request, local, forking, place, cut)
    if request.message is not None:
        scope, text = place.turn.spec.scope, storable(request.message)
        cut.message, _ = await forking.screened(plan, scope, place.session, text)
        if place.is_opening and place.session.id == top.id:
            spec = replace(place.turn.spec, task=cut.message, screened="")
            inputs[-1].turn, cut.message = replace(place.turn, spec=spec), None

    rerun = Rerun(place.recording, may_approve=caller.has("approve"), cut=cut)
    by = dispatching.outsider(caller, top.user_id)
    key = request.id and caller.run_keys(request.id, top.user_id)[-1]
    asked = repeats.key_digest(to_json(replace(request, session=place.session.id, environ=None)))
    root = repeats.root_id(caller.app, key)
    past = await caller.read(lambda tx: past_of(tx, place.tree, place.first_rerun, root))
    last = await forking.accept(past, inputs, msgspec.json.encode(rerun), asked, by, key)
    return TurnRef(last.session, last.number)


async def run_again(caller: Caller, request: operations.RunAgain) -> TurnRef:
    """A fork with no cut. It too is the same user's."""
    caller.require_person("run a tree again")

    def read(tx: Transaction) -> tuple[StoredTree, Recording | None]:
        top = require_turns(caller.find(tx, request.session, write=True))
        if top.parent:
            raise Refused("only a whole tree runs again. Fork a child from one of its requests.")
        tree = StoredTree.read(tx, top)
        return tree, None if request.afresh else require_reusable(record(tx, tree))

    tree, recording = await caller.read(read)
    top = tree.top
    turns = [t for t in tree.turns[top.id] if has_task(t.spec) and not t.spec.retry_of]
    host, snapshots = caller.host, caller.host.shared.snapshots
    if caller.is_local:
        projects.import_source(host, top)
    else:
        given = operations.SendMessage(session=top.id, prompt="")
        work = Continue(task="", session=top.id)
        await token_rules.check_continuing(caller, given, work, top, top)
    values = CallerValues(contextvars.copy_context())
    forking = Forking(host, top, values, None, host.code_of(top.root))
    inputs, saved = [], await snapshots.saved(caller.app)
    for turn in turns:
        plan = forking.plan(await snapshots.get(turn.spec.own), saved, forking.code)
        inputs.append(_checked_input(caller, top, turn, plan))
    rerun = None
    if recording:
        rerun = msgspec.json.encode(Rerun(recording, may_approve=caller.has("approve")))
    key = request.id and caller.run_keys(request.id, top.user_id)[-1]
    asked = repeats.key_digest(to_json(replace(request, session=top.id)))
    by = dispatching.outsider(caller, top.user_id)
    root = repeats.root_id(caller.app, key)
    past = await caller.read(lambda tx: past_of(tx, tree, tree.turns[top.id][0], root))
    last = await forking.accept(past, inputs, rerun, asked, by, key)
    return TurnRef(last.session, last.number)


@dataclass
class ForkPoint:
    """What a fork from one request has, unless it is given something else."""

    system_prompt: str
    task: str | None
    """What a message would replace. None where a message would be added."""


async def fork_point(caller: Caller, id: str, step: int) -> ForkPoint:
    caller.require("sessions:write")
    at = operations.Fork(id, step)
    place = await caller.read(lambda tx: _Place(tx, caller.find(tx, id, write=True), at))
    known = caller.host.shared.snapshots.merged(*await _snapshots_of(caller, place.turn))
    agent = session_target(known, place.session).agent
    assert agent
    return ForkPoint(agent.system_prompt, place.turn.spec.task if place.is_opening else None)


def _checked_input(caller: Caller, top: SessionRow, turn: TurnRow, plan: Plan) -> forks.Input:
    target = plan.definitions.target(top.target)
    caller.host.preflight(plan, target, scope_for(target, turn.spec.overrides, None, ""))
    return forks.Input(turn, plan)


async def _require_rights(caller: Caller, request: operations.Fork, place: _Place) -> None:
    if caller.is_local:
        return
    given = operations.SendMessage(session=place.top.id, prompt="", environ=request.environ)
    work = Continue(task="", session=place.top.id, overrides=Overrides(model=request.model))
    await token_rules.check_continuing(caller, given, work, place.top, place.top)
    if request.target or request.system_prompt is not None:
        caller.require("sessions:write")
    if request.target:
        saved = await caller.saved_definitions()
        token_rules.usable_target(caller, saved, request.target, None, chat=False)


async def _plan_of(caller: Caller, forking: Forking, turn: TurnRow) -> Plan:
    return forking.plan(*await _snapshots_of(caller, turn), forking.code)


async def _snapshots_of(caller: Caller, turn: TurnRow) -> tuple[Snapshot, Snapshot]:
    """Only an admin gets back definitions that were since changed, which may have allowed more."""
    snapshots = caller.host.shared.snapshots
    saved = snapshots.get(turn.spec.saved) if caller.has("admin") else snapshots.saved(caller.app)
    return await snapshots.get(turn.spec.own), await saved


async def _redefine(
    caller: Caller,
    request: operations.Fork,
    local: Local,
    forking: Forking,
    place: _Place,
    cut: Cut,
) -> Plan:
    """Note in the cut what its session is to be, and see that it could run."""
    plan, scope = await _plan_of(caller, forking, place.turn), place.turn.spec.scope
    present = session_target(plan.definitions, place.session)
    if request.target:
        snapshots = caller.host.shared.snapshots
        saved, own = await snapshots.saved(caller.app), (await snapshots.get(plan.own)).definitions
        if local.program:
            check(local.program.definitions, plan.definitions)
            own = local.program.definitions.over(own)
            forking.cut_code = forking.code | local.program.code
        new = own.over(saved.definitions).target(request.target)
        if new.engine != "loop":
            raise Refused(
                f'only an agent with the built-in engine can go on, and "{new.name}" is none.'
            )
        snapshot = snapshots.of_program(Program(forks.in_place_of(present, new, own)))
        plan = forking.plan(snapshot, saved, forking.cut_code or forking.code)
        cut.snapshots, present = (
            (snapshot.id, saved.id),
            session_target(plan.definitions, place.session),
        )
    if request.system_prompt is not None:
        plan = await _with_prompt(caller, forking, plan, present, storable(request.system_prompt))
        cut.snapshots = (plan.own, plan.saved)
        present = session_target(plan.definitions, place.session)
        if not request.target:  # a new prompt alone leaves the model as it was
            cut.model = cut.model or scope.model
    if request.target or request.model:
        caller.host.preflight(
            plan, present, scope_for(present, Overrides(model=request.model), scope, "")
        )
    return plan


async def _with_prompt(
    caller: Caller, forking: Forking, plan: Plan, present: Target, prompt: str
) -> Plan:
    assert present.agent
    snapshots = caller.host.shared.snapshots
    known = {each.id: each for each in forking.snapshots}
    agent = present.agent.model_copy(update={"system_prompt": prompt})
    its_teams = (team for team in plan.definitions.teams if team.entry_agent == agent.name)
    changed = Definitions.of([agent, *its_teams])
    own = snapshots.of_program(Program(changed.over(known[plan.own].definitions)))
    return forking.plan(own, known[plan.saved], forking.cut_code or forking.code)


def _began_before(entries: Sequence[Entry], cut: Entry) -> bool:
    return any(isinstance(each.event, TurnStarted) and each.seq < cut.seq for each in entries)
