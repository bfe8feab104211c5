"""One turn's reuse: each reply, result and step that it asks for is taken, or done for real."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from retinue.core.attachments import Attachment
from retinue.core.events import (
    AnswerReused,
    Aside,
    Call,
    CallEnded,
    Item,
    Message,
    Reply,
    StepEnded,
    ToolResult,
    ToolStarted,
)
from retinue.core.interactions import Answer, Interaction
from retinue.core.outcomes import Usage
from retinue.core.prompts import StoredPrompt, ToolSpec
from retinue.core.recordings import Made
from retinue.engines.reuse import approvals, replays
from retinue.engines.reuse.cutting import Cutter
from retinue.engines.reuse.earlier import OldCall, Work, step_key
from retinue.engines.reuse.mail import Mailbox
from retinue.engines.reuse.meaning import Meaning, Translation, models_of, without_ids
from retinue.engines.reuse.secrets import scrubbed
from retinue.engines.reuse.track import Track
from retinue.host.reusing import ReusableTool
from retinue.journal.secrets import unseal
from retinue.tools.calls import UNKNOWN_OUTCOME
from retinue.workspace.boundary import within
from retinue.workspace.checkouts import workspaces_folder

_TIMED_ACTIONS = ("list", "read", "stop", "message")
"""Those of `manage_children` whose result depends on how far the children have got."""


class Follower:
    def __init__(self, track: Track, cutter: Cutter | None) -> None:
        self.track, self.cutter = track, cutter
        self._turn, self._taking = track.turn, track.taking
        self._rerun, self._earlier = self._taking.rerun, self._taking.earlier
        self._meaning = Meaning(self._earlier.scrub, self._earlier.prompt_digests)
        self._mailbox = Mailbox(track)
        self._translated = Translation({})
        """What each id of the old tree is here, as far as requests have shown."""
        self._unchanged_calls: set[str] = set()

    @property
    def parted(self) -> "asyncio.Future[None]":
        return self._taking.parted()

    @cached_property
    def ranks(self) -> Mapping[str, int]:
        events = self.track.task.turns[0].events if self.track.task else []
        ended = (event.key for event in events if isinstance(event, CallEnded | StepEnded))
        return {key: rank for rank, key in enumerate(ended)}

    async def read_mail(self) -> list[Message]:
        return await self._mailbox.read()

    def served_tools(self, server: str) -> list[ToolSpec]:
        """To this session, if it is known which that was."""
        prompts = list(self._rerun.recording.prompts.values())
        if following := self.track.next:
            prompts = [self._earlier.request(following).prompt or prompts[0]]
        offered = (tool for prompt in prompts for tool in prompt.tools if tool.server == server)
        return list({tool.name: tool for tool in offered}.values())

    async def reply(
        self, hash: str, prompt: StoredPrompt, items: Sequence[Item]
    ) -> Reply | Aside | None:
        turn, track, taking = self._turn, self.track, self._taking
        await track.end_as_before()
        if self.cutter and self.cutter.is_past():
            return None
        await taking.learn_ids(turn, self._meaning.possible_ids(hash, prompt, items))
        key, ids = self._meaning.of(hash, prompt, items, taking.is_id)
        models = models_of(prompt.models, self._earlier.scrub)

        def has_same_model(work: Work) -> bool:
            return models[: len(work.models)] == work.models

        work = await taking.take(turn, key, track.session or track.counterpart, has_same_model)
        if not work:
            if self._rerun.strict:
                raise replays.other_request(track, prompt, items)
            taking.part(turn.session.id)
            track.follow(None)
            return None
        track.follow(work)
        self._translated.learn(dict(zip(work.ids, ids, strict=True)))
        event = work.event
        if isinstance(event, Aside) and event.failure:
            return replace(event, reply=self._as_reused(event.reply, work))
        if isinstance(event, Aside):
            sealed = event.sealed and msgspec.json.decode(unseal(event.sealed), type=Reply)
            event = sealed or event.reply
        assert isinstance(event, Reply)
        return self._as_reused(event, work)

    def _as_reused(self, old: Reply, work: Work) -> Reply:
        cost = old.usage or Usage()
        reply = replace(
            old,
            text=self._translated(old.text),
            calls=tuple(
                replace(call, arguments=self._translated(call.arguments)) for call in old.calls
            ),
            usage=Usage(reused=1, saved_usd=(cost.usd or 0) + cost.saved_usd),
            seconds=0,
            saved=None,
            complaint="",
            cache_write_tokens=0,
            reasoning_tokens=0,
            reused=work.id,
            context_tokens=old.context_tokens or cost.tokens,
        )
        if (reply.text, reply.calls) != (old.text, old.calls):
            reply.opaque = None  # which may hold the old ids
        return reply

    async def result(
        self, call: Call, tool: ReusableTool | None, repeats: int
    ) -> ToolResult | None:
        old = self._old_call(call, repeats)
        stored = await self._stored_result(call, tool, old) if old else None
        if stored:
            text = self._translated(stored.text)
            return self._taking.with_files(replace(stored, text=text, reused=True))
        if old and tool and not self._runs_again(call, tool):
            self._unchanged_calls.add(call.id)
        if tool and not tool.acts_on_tree:
            if self._rerun.strict and not self._runs_again(call, tool):
                raise replays.other_work(self._turn, f"calls {call.name} with {call.arguments}")
            if not old:
                self._taking.part(self._turn.session.id)
            if not tool.read_only:
                await approvals.require_own(self.track, call.name)
        return None

    async def _stored_result(
        self, call: Call, tool: ReusableTool | None, old: OldCall
    ) -> ToolResult | None:
        stored, has_run = old.result, call.id not in old.turn.not_run
        is_cut_off = stored is None or stored.interrupted
        is_live = tool is not None and tool.acts_on_tree
        if is_cut_off and old.turn.stopped_by_parent and not is_live:
            self._turn.record(ToolStarted(call.id, call.name))
            await self.track.wait_for_parent(old.turn, asyncio.Event().wait())
        if is_cut_off and self._earlier.is_settled(old.turn):
            return None if is_live and old.turn.stopped_by_parent else stored
        if is_live and self._was_attaching_denied(call, old):
            return stored
        if is_live:
            return await self._as_it_was_seen(call, stored)
        if not tool or self._runs_again(call, tool):
            return None
        if is_cut_off:
            is_unknown = has_run and not tool.idempotent
            return (
                ToolResult(call.id, call.name, UNKNOWN_OUTCOME, error=True) if is_unknown else None
            )
        return stored if has_run or self._earlier.is_settled(old.turn) else None

    async def _as_it_was_seen(self, call: Call, stored: ToolResult | None) -> ToolResult | None:
        """While nothing differs, children were once as far as the old session saw them."""
        if call.name != "manage_children":
            return None
        action = msgspec.json.decode(call.arguments).get("action")
        if action in _TIMED_ACTIONS:
            await self._mailbox.let_children_settle()
        only_looks = action == "list" or (action == "read" and stored and stored.error)
        is_current = stored and not stored.interrupted and not self.parted.done()
        return stored if only_looks and is_current else None

    def answer(self, call: Call) -> Answer | None:
        old = self._old_call(call, 0)
        answer = old.turn.answers.get(call.id, {}).get(call.name) if old else None
        if not answer or self._names_any(call.name):
            return None
        if answer.approved and not self._rerun.may_approve:
            return None
        self._turn.record(AnswerReused(call.id, call.name, answer))
        return answer

    def _was_attaching_denied(self, call: Call, old: OldCall) -> bool:
        """Then the delegation started no child, and its stored result is all that it did."""
        for tool, answer in old.turn.answers.get(call.id, {}).items():
            if tool != call.name and not answer.approved and not self._names_any(call.name):
                self._turn.record(AnswerReused(call.id, tool, answer))
                return True
        return False

    def attached(self, call_id: str, key: str) -> tuple[Attachment, ...]:
        task = self._earlier.tasks_with_files.get(key.rpartition("/")[2])
        if not task or call_id not in self._unchanged_calls:
            return ()
        return self._taking.with_files(task).attachments

    def _old_call(self, call: Call, repeats: int) -> OldCall | None:
        """A reused reply keeps the ids of its calls. Middleware may have changed the rest."""
        old = self._earlier.calls.get(call.id)
        if not old:
            return None
        made = old.turn.made.get(call.id, [Made(old.call.name, old.call.arguments, old.result)])
        if old.result and old.result.sealed:
            made = msgspec.json.decode(unseal(old.result.sealed), type=list[Made])
        if repeats >= len(made) or made[repeats].name != call.name:
            return None
        given = made[repeats].arguments
        if given is not None and self._compared(self._translated(given)) != self._compared(
            call.arguments
        ):
            return None
        return OldCall(old.call, old.turn, made[repeats].result)

    def _compared(self, arguments: str) -> str:
        """Middleware spaces them anew, and a resumed turn may not know what each id stands for."""
        given, scrub = msgspec.json.decode(arguments), self._earlier.scrub
        given = scrubbed(given, scrub) if scrub else given
        return without_ids(msgspec.json.encode(given, order="sorted").decode())

    def _runs_again(self, call: Call, tool: ReusableTool) -> bool:
        if self._names_any(call.name, *tool.aliases):
            return True
        return tool.changes_files and not self._rerun.strict and self.has_new_checkout

    def _names_any(self, *names: str) -> bool:
        session = self._turn.session
        return any(name in self._rerun.again for name in (*names, session.agent, session.target))

    @property
    def has_new_checkout(self) -> bool:
        """A worktree or clone of this tree's own lacks what the old tree's tools did in theirs."""
        return within(self._turn.scope.workspace, workspaces_folder())

    async def step(self, step: StepEnded) -> StepEnded | None:
        turn = self._turn
        if not self._names_any(step.name, step.name.rpartition(".")[2]):
            key = step_key(step, self._earlier.scrub)
            if work := await self._taking.take(turn, key, self.track.session, lambda _: True):
                if isinstance(old := work.event, StepEnded) and old.late and not old.error:
                    await self.track.wait_for_parent(work.turn, asyncio.Event().wait())
                return _in_place_of(step, work)
            if (task := self.track.task) and task.turns[-1].stopped_by_parent:
                await self.track.wait_for_parent(task.turns[-1], asyncio.Event().wait())
            if self._rerun.strict:
                raise replays.other_work(turn, f'runs the step "{step.name}" with other inputs')
        self._taking.part(turn.session.id)
        await approvals.require_own(self.track, step.name.rpartition(".")[2])
        return None

    async def question(self, step: StepEnded, asked: Interaction) -> StepEnded | None:
        """An approval covers whatever the function does next, which nothing here can foresee. So
        it is taken only where that should not differ: in a replay, or in a turn before a fork's
        cut. If something does run for real there, `approvals` asks again."""
        turn, task = self._turn, self.track.task
        if self._names_any(step.name):
            return None
        is_all_the_same = await self._is_all_the_same()

        def holds(work: Work) -> bool:
            answer = _answer_in(work)
            if work.task is not task:
                return False
            if asked.kind == "approval" and answer.approved:
                return self._rerun.may_approve and self._earlier.is_settled(work.turn)
            return is_all_the_same or self._earlier.is_settled(work.turn)

        key = step_key(step, self._earlier.scrub)
        if work := await self._taking.take(turn, key, self.track.session, holds):
            answer = _answer_in(work)
            if asked.kind == "approval" and answer.approved:
                turn.record(AnswerReused("", "", answer, asked.wording))
            return _in_place_of(step, work)
        was_open = task and any(asked.wording in each.unanswered for each in task.turns)
        if self._rerun.strict and not was_open:
            raise replays.other_work(turn, f'asks "{asked.wording}"')
        return None

    async def _is_all_the_same(self) -> bool:
        """The turn has the old one's task, and the tree has done nothing for real so far."""
        turn, task = self._turn, self.track.task
        if not task or self.parted.done():
            return False
        given = (event.text for event in task.turns[0].events if isinstance(event, Message))
        if without_ids(next(given, "")) != without_ids(turn.task):
            return False
        usage = await turn.read(lambda tx: tx.turns.usage_of_tree(turn.row.root))
        return not usage.requests  # which another process may have sent


def _answer_in(work: Work) -> Answer:
    assert isinstance(work.event, StepEnded)
    return msgspec.json.decode(work.event.value, type=Answer)


def _in_place_of(step: StepEnded, work: Work) -> StepEnded:
    assert isinstance(work.event, StepEnded)
    return replace(work.event, reused=work.id, key=step.key, position=step.position, late=False)
