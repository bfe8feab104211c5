"""Giving a run an earlier one to reuse, recording a tree, and comparing two."""

import os
from pathlib import Path

import msgspec

from retinue.core.attachments import content_hash
from retinue.core.prompts import ModelSpec
from retinue.core.recordings import Recording, Rerun
from retinue.core.records import SessionRow
from retinue.core.rerun_views import Comparison, RecordingFile, Side
from retinue.core.values import storable
from retinue.engines.loop.sent_requests import reply_of_request
from retinue.engines.reuse import comparing, files
from retinue.engines.reuse.earlier import names_in
from retinue.engines.reuse.recorder import StoredTree, record
from retinue.engines.reuse.secrets import scrubber
from retinue.errors import Conflict, Forbidden, NotFound, Refused, suggestion
from retinue.host.plan import Plan
from retinue.journal.transaction import Transaction
from retinue.service import operations
from retinue.service.callers import Caller
from retinue.threads import in_thread
from retinue.tree import summaries
from retinue.tree.requests import Work


async def prepare(
    caller: Caller,
    given: operations.Reusing[object],
    work: Work,
    user: str | None,
    recording: Recording | None,
) -> str | None:
    """Have the work reuse what the request names. `recording` is one that was read here.

    It gives the user to run as, which is the reused tree's: the new one holds that user's data.
    """
    if given.recording:
        caller.require("admin")  # it says what the model replies, and what classes to import
        text = given.recording
        recording = await in_thread(lambda: files.read_recording(text, "the recording"))
    if recording and given.reuse:
        raise Refused("give a run to reuse or a recording to replay, not both.")
    is_replay = recording is not None
    if not recording:
        if not given.reuse:
            raise Refused("rerun names what to do again in a run that is reused. Give that run.")
        id = given.reuse
        recording, user = await caller.read(lambda tx: _recording_for(tx, caller, id, user))
    _require_known(given.rerun, recording)
    rerun = Rerun(recording, tuple(given.rerun), is_replay, caller.has("approve"))
    work.rerun = msgspec.json.encode(rerun)
    work.overrides.reuse = content_hash(work.rerun)
    if is_replay:
        work.overrides.recorded_models = _models_of(recording)
    else:
        work.overrides.reused_from = recording.sessions[0].id
    return user


async def get_recording(caller: Caller, request: operations.GetRecording) -> RecordingFile:
    caller.require("sessions:read")
    if request.withheld:
        caller.require("admin")

    def read(tx: Transaction, top: SessionRow) -> tuple[Recording, set[tuple[str, str]]]:
        if top.has_work:
            raise Conflict(f"session {top.id} is still at work. Wait for it, or stop it.")
        tree = StoredTree.read(tx, require_turns(top))
        specs = (turn.spec for turns in tree.turns.values() for turn in turns)
        return require_reusable(record(tx, tree)), {(spec.own, spec.saved) for spec in specs}

    recording, used = await caller.read_session(request.id, read)
    shared = caller.host.shared
    pool = shared.pools.of(caller.app)
    for own, saved in used:  # whose secrets the pool then knows
        known = shared.snapshots.merged(*[await shared.snapshots.get(id) for id in (own, saved)])
        Plan(own, saved, known, {}, os.environ, pool).redact("")
    writer = files.Writer(scrubber(pool.redact), withheld=request.withheld)
    text = await in_thread(lambda: writer.text_of(recording))
    return RecordingFile(text, len(recording.sessions), writer.requests, writer.warnings())


def save_recording(made: RecordingFile, path: Path) -> None:
    """It replaces only a recording, since a team's file is a likely slip."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(4096)
        if start.strip() and b"\nrecording:" not in b"\n" + start:
            raise Refused(f"{path} exists and is no recording. Name another file, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(made.text, encoding="utf-8")


async def compare(caller: Caller, request: operations.Compare) -> Comparison:
    caller.require("sessions:read")

    def read(tx: Transaction) -> tuple[list[Side], list[comparing.Tree]]:
        tops = [require_turns(caller.find(tx, id)) for id in (request.a, request.b)]
        trees = [StoredTree.read(tx, top) for top in tops]
        sides = [_side(tx, tree) for tree in trees]
        return sides, [comparing.Tree(tree, record(tx, tree)) for tree in trees]

    (a, b), trees = await caller.read(read)
    return Comparison(a, b, await in_thread(lambda: comparing.first_parting(*trees)))


def require_reusable(recording: Recording) -> Recording:
    """Otherwise nothing would match, and every side effect would be repeated unannounced."""
    for session in (each for each in recording.sessions if each.engine == "loop"):
        replies = filter(None, map(reply_of_request, session.history()))
        if any(not reply.prompt for reply in replies):
            raise Refused(
                f"an older Retinue stored session {session.id} without its prompts, so no request "
                "can be known to be the same. Run it once more, and use that run."
            )
    return recording


def _recording_for(
    tx: Transaction, caller: Caller, id: str, user: str | None
) -> tuple[Recording, str | None]:
    """With the user whose it is."""
    try:
        top = caller.find(tx, id)
    except NotFound:
        if not id.lower().endswith((".yaml", ".yml")):
            raise
        raise NotFound(
            f'"{storable(id[:200])}" is no run\'s id. To replay a file, give --replay FILE, or in '
            "Python reuse=retinue.testing.Recording(FILE)."
        ) from None
    if user is not None and user != top.user_id:
        raise Forbidden(
            "that run is not this user's, and its tools' results may be for its own user alone."
        )
    return require_reusable(record(tx, StoredTree.read(tx, require_turns(top)))), top.user_id


def require_turns(top: SessionRow) -> SessionRow:
    if top.is_group:
        raise Refused(f"{top.id} is a job group. Choose one of its jobs.")
    if not top.turns:
        raise Refused(f"session {top.id} has had no turn.")
    return top


def _require_known(names: list[str], recording: Recording) -> None:
    if not names:
        return
    known = {tool.name for prompt in recording.prompts.values() for tool in prompt.tools}
    known |= {tool.server for prompt in recording.prompts.values() for tool in prompt.tools}
    for session in recording.sessions:
        known.update([session.target], session.agents)
        for turn in session.turns:
            known.update(turn.program.names if turn.program else (), *map(names_in, turn.events))
    for name in names:
        if not name or name not in known:
            hint = suggestion(name, known)
            raise Refused(f'that run has no tool, step or agent named "{name[:80]}".{hint}')


def _models_of(recording: Recording) -> tuple[ModelSpec, ...]:
    used = (model for prompt in recording.prompts.values() for model in prompt.models)
    first = recording.default_model or ModelSpec("(no model)")
    return (first, *{model.name: model for model in used}.values())


def _side(tx: Transaction, tree: StoredTree) -> Side:
    view, own = summaries.summary(tx, tree.top), tree.turns[tree.top.id]
    outcome = own[-1].outcome
    worked = sum((turn.ended or tx.now) - turn.started for turn in own if turn.started)
    return Side(
        session_id=view.id,
        target=view.target,
        outcome=outcome.kind if outcome else "pending",
        output=outcome.output if outcome else "",
        error=view.error,
        seconds=round(worked, 3),
        sessions=len(tree.turns),
        usage=view.total,
    )
