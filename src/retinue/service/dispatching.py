"""Giving work to sessions, from outside a tree or from inside a session, and returning from one."""

import contextvars
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from retinue.core.attachments import Attachment, is_url
from retinue.core.events import Log
from retinue.core.outcomes import Outcome
from retinue.core.recordings import Recording
from retinue.core.records import Overrides, SessionRow, TurnRow
from retinue.core.values import storable
from retinue.core.views import SessionRef, TurnRef
from retinue.definitions.bundle import SHELL_JOB
from retinue.definitions.limits import Limits
from retinue.definitions.program import Program
from retinue.definitions.rules import checked_rules
from retinue.errors import Conflict, Refused
from retinue.host import intake
from retinue.host.caller_values import CallerValues
from retinue.journal.transaction import Transaction
from retinue.service import inside, operations, projects, token_rules
from retinue.service.callers import Caller
from retinue.service.histories import read_history
from retinue.service.scopes import WRITE
from retinue.tools.nesting import RunningCall
from retinue.tree import dispatch, repeats
from retinue.tree.jobs import require_group
from retinue.tree.owners import is_suspended, top_of
from retinue.tree.repeats import root_id
from retinue.tree.requests import Continue, Join, Outsider, Start, Work


class Local(msgspec.Struct, frozen=True, kw_only=True):
    """What only a caller in this process can bring."""

    program: Program | None = None
    values: CallerValues | None = None
    attachments: tuple[Attachment, ...] = ()
    workspace: str | None = None
    """Unlike a request's folder, it also moves a session that has begun."""
    interactive: bool = False
    recording: Recording | None = None
    call: RunningCall | None = None
    """The tool whose code asks. The turn is then a child of its session."""


NOTHING = Local()


async def start_session(
    caller: Caller, request: operations.StartSession, local: Local = NOTHING
) -> TurnRef:
    caller.require(*WRITE)
    turn = await start(caller, request, start_of(request, local), local)
    return TurnRef(turn.session, turn.number)


async def send_message(
    caller: Caller, request: operations.SendMessage, local: Local = NOTHING
) -> TurnRef:
    def find(tx: Transaction) -> tuple[SessionRow, SessionRow, SessionRow]:
        session = caller.require_other(caller.find(tx, request.session, write=True))
        return session, tx.session(session.root), top_of(tx, session)

    session, root, top = await caller.read(find)
    kind = Join if request.joins else Continue
    work = _fill(
        kind(task=request.prompt, session=session.id, target=request.target), request, local
    )
    # Whoever may change a session goes on as its user, unless they name one.
    user = None if request.user is None else caller.acting_user(request.user)
    if local.call and local.call.context.turn.row.root == root.id:
        turn = await inside.dispatch_nested(local.call, work, user, local.values)
        return TurnRef(turn.session, turn.number)
    if caller.access:
        turn = await _dispatch_inside(caller, request, work)
        return TurnRef(turn.session, turn.number)
    if not caller.is_local:
        await token_rules.check_continuing(caller, request, work, session, root)
        if await caller.read(lambda tx: is_left_by_a_program(tx, tx.session(session.id))):
            raise Conflict(
                "this tree is suspended, and a server did not start it. Resume it first: with "
                f'"retinue resume {top.id}", or as an admin here, on the server\'s keys.'
            )
    elif not local.program:
        projects.import_source(caller.host, top)
    if caller.is_local and not session.turns:
        work.overrides.workspace = work.overrides.workspace or request.folder or None
    turn = await _accept(caller, request, work, user, local)
    return TurnRef(turn.session, turn.number)


async def continuation(request: operations.SendMessage) -> Continue:
    """A message, with all that it attaches."""
    work = _fill(Continue(task=request.prompt, session=request.session), request, NOTHING)
    await _download(request, work)
    return work


async def open_chat(caller: Caller, request: operations.OpenChat) -> SessionRef:
    caller.require(*WRITE)
    caller.require_person("open a chat")
    by = outsider(caller, caller.acting_user(request.user))
    saved = await caller.saved_definitions()
    target = token_rules.usable_target(caller, saved, request.agent, "agents", chat=True)
    session = await caller.host.journal.write(
        os.urandom(8).hex(), lambda tx: dispatch.open_chat(tx, target, request.title, by)
    )
    return SessionRef(session.id)


async def resume(
    caller: Caller, request: operations.Resume, callers: Sequence[CallerValues] = ()
) -> bool:
    """`callers` are the values of those who began its turns in this process."""
    caller.require_person("resume a tree")
    caller.require("sessions:write")
    root, top = await caller.read_session(
        request.id, lambda tx, session: (tx.session(session.root), top_of(tx, session))
    )
    if root.restored:
        await caller.host.journal.write(
            root.id, lambda tx: tx.update(tx.session(root.id), restored=0)
        )
    if caller.is_local:
        return await take_over(caller, top.id, callers)
    if caller.has("admin") and await caller.read(lambda tx: is_suspended(tx, tx.session(root.id))):
        is_resumed = await caller.host.resume(top.id)
        if is_resumed and not root.served:
            await caller.host.journal.write(root.id, lambda tx: _note_move(tx, root.id, caller))
        return is_resumed
    return await caller.host.take_up(top.id)


def is_left_by_a_program(tx: Transaction, session: SessionRow) -> bool:
    """It would run on the server's keys there, so only an admin's `resume` moves it to one."""
    return not tx.session(session.root).served and is_suspended(tx, session)


def _note_move(tx: Transaction, id: str, caller: Caller) -> None:
    root = tx.session(id)
    text = f"{caller.name} moved this tree to the server, whose variables it now uses."
    tx.append(id, id, root.turns, Log("warning", text))


async def take_over(caller: Caller, id: str, callers: Sequence[CallerValues]) -> bool:
    """As `resume`, for a waiter that does it unasked, and so leaves a restored tree alone."""
    top = await caller.read_session(id, top_of)
    if top.busy:
        projects.import_source(caller.host, top)
    return await caller.host.resume(top.id, callers)


async def return_result(caller: Caller, request: operations.ReturnResult) -> TurnRef:
    if not caller.access:
        raise Refused("only a session returns. To wait for jobs: retinue job wait --group GROUP")
    turn, group = caller.access.turn, request.until_group
    if not request.result.strip():
        raise Refused("the result is empty. Say what came of the work.")
    if group and request.then != "await":
        raise Refused("--until-group goes with --await.")
    if request.barrier_timeout and not group:
        raise Refused("--barrier-timeout goes with --until-group.")
    if request.then == "await" and turn.session.engine == "shell":
        raise Refused("a shell job runs once, so it cannot await. Use: retinue job wait")
    if group:
        await caller.read(lambda tx: require_group(tx, turn.session, group))
    outcome = Outcome("result", request.result, then=request.then, until_group=group)
    outcome.barrier_seconds = request.barrier_timeout
    await caller.access.give(outcome)
    return TurnRef(turn.session.id, turn.row.number)


def start_of(request: operations.StartSession, local: Local = NOTHING) -> Start:
    work = Start(task=request.prompt, target=request.target, title=request.title, chat=request.chat)
    work.interactive = local.interactive
    work.history = read_history(request.history) if request.history else ()
    return _fill(work, request, local)


def job_of(request: operations.RunJob, group: str) -> Start:
    work = Start(task=request.prompt, target=request.agent or SHELL_JOB, title=request.title)
    work.group, work.group_folder = group, request.folder
    return _fill(work, request, NOTHING)


async def start(
    caller: Caller, given: operations.Task[Any], work: Start, local: Local = NOTHING
) -> TurnRow:
    """Begin a session for a caller whose scopes allow that."""
    user = caller.acting_user(given.user)
    if local.call:
        return await inside.dispatch_nested(local.call, work, user, local.values)
    if isinstance(given, operations.StartSession) and given.only_narrower:
        await token_rules.require_narrower(caller, work)
    if caller.access:
        return await _dispatch_inside(caller, given, work)
    source = None
    if caller.is_local and given.folder and not local.program:
        entry = (
            given.entry if isinstance(given, operations.StartSession | operations.RunJob) else None
        )
        if source := await projects.load(caller, work.target, entry, given.folder):
            work.target, work.program = source.target, source.program
    work.folder = given.folder if caller.is_local else ""
    kind = given.kind if isinstance(given, operations.StartSession) else None
    if kind or not caller.is_local:
        saved = await caller.saved_definitions()
        target = token_rules.usable_target(caller, saved, work.target, kind, chat=work.chat)
        work.chat = work.chat and target.kind != "orchestration"  # which nothing ever wakes
        if not caller.is_local:
            token_rules.check_choices(caller, given, work, target, None)
    if caller.is_local:
        work.overrides.workspace = work.overrides.workspace or given.folder or None
    if work.key and not work.group:
        work.key = await _run_key(caller, work.key, user)
    turn = await _accept(caller, given, work, user, local)
    if source and source.warnings:
        await caller.host.journal.write(turn.root, partial(_warn, turn, source.warnings))
    return turn


def _warn(turn: TurnRow, warnings: list[str], tx: Transaction) -> None:
    for text in warnings:
        tx.append(turn.root, turn.session, turn.number, Log("warning", storable(text)))


W = TypeVar("W", bound=Work)


def _fill(work: W, given: operations.Task[Any], local: Local) -> W:
    if given.id and (given.id != storable(given.id) or "\0" in given.id):
        raise Refused("an id is text with no NUL and no lone surrogate.")
    work.key, work.retry, work.program = given.id, given.retry, local.program
    work.instructions = given.instructions
    work.attachments = (*map(Attachment.from_url, given.images), *local.attachments)
    work.attachments += tuple(
        Attachment.from_data_url(url) for url in given.files if not is_url(url)
    )
    limits = Limits.parse(given.limits).given() if given.limits else {}
    work.overrides = Overrides(
        limits, given.model, given.permission_mode, given.account, local.workspace
    )
    work.overrides.allow, work.overrides.deny = (
        checked_rules(given.allow),
        checked_rules(given.deny),
    )
    work.overrides.batch, work.overrides.own_keys = given.batch, given.keys is not None
    work.overrides.worktree, work.overrides.base = given.worktree or bool(given.base), given.base
    return work


def outsider(caller: Caller, user: str | None) -> Outsider:
    token = caller.token.id if caller.token else None
    return Outsider(caller.app, user, token, may_take_over=caller.has("sessions:write"))


async def _dispatch_inside(
    caller: Caller, given: operations.Task[Any], work: Start | Continue
) -> TurnRow:
    assert caller.access
    if _reuses(given):
        caller.require_person("reuse a run")
    if any(map(is_url, given.files)):  # a download from here would escape its network policy
        raise Refused("a session's process sends its files as data URLs.")
    if given.keys is not None:
        raise Refused("a session's children run on its tree's keys, and take no others.")
    return await inside.dispatch(caller.access, work, given.folder)


async def _accept(
    caller: Caller,
    given: operations.Task[Any],
    work: Start | Continue,
    user: str | None,
    local: Local,
) -> TurnRow:
    values = local.values or CallerValues(contextvars.copy_context())
    await _download(given, work)
    if _reuses(given) or local.recording:
        user = await _prepare_reuse(caller, given, work, user, local)
    by, review = outsider(caller, user), None
    if rules := (*given.allow, *given.deny):
        from retinue.tools import rule_names

        review = partial(rule_names.review, rules)
    return await intake.accept(caller.host, work, by, values, given.environ, given.keys, review)


async def _download(given: operations.Task[Any], work: Work) -> None:
    for url in filter(is_url, given.files):
        from retinue.workspace.web import download

        work.attachments += ((await download(url, None)).attachment(),)


def _reuses(given: operations.Task[Any]) -> bool:
    return isinstance(given, operations.Reusing) and bool(
        given.reuse or given.rerun or given.recording
    )


async def _prepare_reuse(
    caller: Caller,
    given: operations.Task[Any],
    work: Start | Continue,
    user: str | None,
    local: Local,
) -> str | None:
    """It gives the user to run as. A repeated request needs no old tree, which may be erased."""
    from retinue.service import reusing

    def look(tx: Transaction) -> tuple[bool, str | None]:
        session = tx.session(work.session) if isinstance(work, Continue) else None
        if session and (session.parent or (isinstance(work, Join) and session.running)):
            raise Refused("only a new turn of a root can reuse a run.")
        key = repeats.turn_key(work, None, root_id(caller.app, work.key))
        is_repeat = bool(key and tx.turns.with_key(key)) and not work.retry
        return is_repeat, user or (session.user_id if session else None)

    assert isinstance(given, operations.Reusing)
    is_repeat, known = await caller.read(look)
    if is_repeat and not (given.recording or local.recording):
        return user
    owner = await reusing.prepare(caller, given, work, known, local.recording)
    return user if known else owner


async def _run_key(caller: Caller, id: str, user: str | None) -> str:
    *shared, own = caller.run_keys(id, user)

    def choose(tx: Transaction) -> str:
        for key in shared:
            root = tx.find_session(root_id(caller.app, key))
            if root and root.user_id == user:
                return key
        return own

    return await caller.read(choose) if shared else own
