"""A command or a coding agent is reused whole, or run whole. Retinue does not see its requests."""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import content_hash
from retinue.core.events import ProgramStarted, Reply, ReusedWhole, TurnStarted
from retinue.core.outcomes import Outcome, Usage
from retinue.core.records import Spec
from retinue.definitions.agents import Persona
from retinue.definitions.base import Definition
from retinue.definitions.bundle import Definitions, Target
from retinue.definitions.models import ModelDefinition
from retinue.definitions.resources import Environment, HttpTool, McpServer
from retinue.engines.reuse import approvals, replays
from retinue.engines.reuse.earlier import Work, program_key
from retinue.engines.reuse.follower import Follower
from retinue.errors import RetinueError
from retinue.journal.secrets import SEALED, unseal

SECRET_PART = " env"
"""Ends the name of a digest of secrets, which a file does not get."""


async def reuse_whole(follower: Follower) -> Outcome | None:
    track = follower.track
    turn, taking, rerun = track.turn, track.taking, track.taking.rerun
    own_events = turn.events[turn.start :]
    if any(isinstance(event, ProgramStarted) for event in own_events):
        return None
    taken = [event.work for event in turn.events if isinstance(event, ReusedWhole)]
    if any(isinstance(event, ReusedWhole) for event in own_events):
        work = taking.earlier.work.get(taken[-1])
        has_new_mail = not isinstance(own_events[-1], ReusedWhole)
        return _outcome_of(work) if work and not has_new_mail else None

    before = taking.earlier.work.get(taken[-1]) if taken else None
    has_only_reused = len(taken) == sum(isinstance(e, TurnStarted) for e in turn.events) - 1
    digests = turn.plan.once("digests", dict[str, str])

    def is_same(work: Work) -> bool:
        program, session = work.turn.program, work.task.session
        assert program
        follows = before is None or before.task.session is session
        return (
            follows
            and session.tasks.index(work.task) == len(taken)
            and not set(program.names) & set(rerun.again)
            and all(_digest_now(name) == digest for name, digest in program.uses.items())
        )

    def _digest_now(name: str) -> str | None:
        if name not in digests:
            digests.update(digests_of(turn.plan.definitions, [name.removesuffix(SECRET_PART)]))
        return digests.get(name)

    key = program_key(turn.session.target, input_of(turn.row.spec))
    may_reuse = has_only_reused and (rerun.strict or not follower.has_new_checkout)
    work = await taking.take(turn, key, track.session, is_same) if may_reuse else None
    if not work:
        if rerun.strict and not {turn.session.agent, turn.session.target} & set(rerun.again):
            raise replays.other_work(turn, "has a task or a definition")
        taking.part(turn.session.id)
        await approvals.require_own(track, turn.session.agent)
        return None
    outcome, program = _outcome_of(work), work.turn.program
    assert program
    cost = program.usage or Usage()
    saved = Usage(reused=cost.requests + cost.reused, saved_usd=(cost.usd or 0) + cost.saved_usd)
    said = Reply(os.urandom(6).hex(), outcome.output, usage=saved, reused=work.id)
    await turn.record(said, ReusedWhole(work.id, program.uses, program.names))
    return outcome


def input_of(spec: Spec) -> str:
    attached = [each.hash or each.url for each in spec.attachments]
    chosen = (spec.overrides.model, spec.scope.model, spec.scope.permission_mode)
    place = (spec.overrides.worktree, spec.overrides.base)
    return content_hash(
        msgspec.json.encode([spec.task, spec.instructions, attached, chosen, place])
    )


def digests_of(definitions: Definitions, names: Iterable[str]) -> dict[str, str]:
    """Of the targets that have these names, and of all that they may delegate to."""
    pending: list[Target] = []
    for name in names:
        with suppress(RetinueError):
            pending.append(definitions.target(name))
    digests: dict[str, str] = {}
    seen = set()
    while pending:
        target = pending.pop()
        if (identity := (target.name, target.team and target.team.name)) not in seen:
            seen.add(identity)
            digests |= _digests(definitions, target)
            pending += definitions.delegates(target)
    return digests


def _digests(definitions: Definitions, target: Target) -> dict[str, str]:
    agent, parts = target.agent, list[Definition]([target.definition])
    if agent:
        named = [
            definitions.find(Persona, agent.persona),
            definitions.find(Environment, agent.environment),
            definitions.find(ModelDefinition, agent.model),
            *(definitions.find(McpServer, name) for name in agent.mcp_servers),
            *(definitions.find(HttpTool, name) for name in agent.tools),
        ]
        parts = [agent, *filter(None, named)]
    data = [each.with_secrets(lambda _: "").to_data() for each in parts]
    for each in data:
        each.pop("folder", None)
    children = sorted(
        relation.target
        for team in definitions.teams
        for relation in team.relations
        if relation.source == target.definition.name
    )
    digests = {target.name: content_hash(msgspec.json.encode([data, children], order="sorted"))}
    if agent and agent.env:
        values = {n: unseal(v) if v.startswith(SEALED) else v for n, v in agent.env.items()}
        digests[target.name + SECRET_PART] = content_hash(
            msgspec.json.encode(values, order="sorted")
        )
    return digests


def _outcome_of(work: Work) -> Outcome:
    assert work.turn.outcome
    return replace(work.turn.outcome, stopped=())
