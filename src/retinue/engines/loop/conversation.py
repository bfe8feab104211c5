"""One agent's requests to its model: the prompt, and a history that the model takes."""

import itertools
import time
from contextlib import suppress

from retinue.core.events import (
    Compacted,
    Delayed,
    Event,
    Item,
    Log,
    Message,
    Reply,
    Requested,
    SetAside,
)
from retinue.engines import prompts
from retinue.engines.loop import compaction, set_aside
from retinue.engines.loop.fallbacks import Fallbacks
from retinue.engines.loop.guarding import guarded_reply
from retinue.engines.loop.history import attachments_of, resumed, tokens_of, without
from retinue.engines.loop.opening import opening_of
from retinue.engines.loop.request_log import RequestLog
from retinue.host.turn import Turn
from retinue.models.prefix import Prefix
from retinue.models.protocol import ContextOverflow, Rejected, Request
from retinue.models.stand_ins import models_of
from retinue.tools.paging import read_result
from retinue.tools.selection import select_tools
from retinue.tools.tool import Tool
from retinue.tree.budgets import LimitReached

COMPACT_AT = 0.8
EXTEND_UP_TO = 0.92
"""Up to this much of the window, there is room to ask for the summary in the conversation."""
OVERFLOW_ATTEMPTS = 3


class Conversation:
    @classmethod
    async def open(cls, turn: Turn) -> "Conversation":
        await prompts.evaluate_functions(turn)
        return cls(turn, await select_tools(turn))

    def __init__(self, turn: Turn, tools: dict[str, Tool]) -> None:
        assert turn.target.agent
        self.turn, self.agent, self._tools = turn, turn.target.agent, tools
        names = models_of(self.agent, turn.scope.model)
        self._models = Fallbacks(turn, [turn.plan.model(name, turn.scope.vaults) for name in names])
        windows = filter(None, (turn.scope.context_tokens, self._models.model.context_tokens))
        turn.window = self._window = min(windows, default=None)
        self._fixes_tools = bool(tools) and self._models.keeps_thinking(self.agent.model_settings)
        self.history, self._prefix = resumed(turn, self._window)
        opening, self._from_run = opening_of(turn, tools), prompts.from_the_run(turn)
        self.answers, self.may_hand_off = opening.answers, opening.may_hand_off
        self._system = "\n\n".join(filter(None, (opening.system, self._from_run)))
        self._preset, self._is_served = opening.preset, opening.is_served
        self._overhead = (len(self._system) + opening.tool_characters) // 4 + opening.preset_tokens
        specs = [turn.plan.model_spec(name, turn.scope.vaults) for name in names]
        self._log = RequestLog(turn, self.history, self._models, specs, opening)

    @property
    def tools(self) -> dict[str, Tool]:
        """`read_result` joins them once there is something to read, unless a change to the tools
        would cost the model thinking that it was asked for."""
        pages = self.history.was_cut or self._fixes_tools
        return self._tools | {"read_result": read_result()} if pages else self._tools

    async def ask(self, seconds: float, *, may_call: bool = True) -> Reply:
        """The next reply. It compacts first if need be, and again if the provider says so."""
        if self._is_served and any(t.is_stale and t.is_stale() for t in self._tools.values()):
            self._tools = await select_tools(self.turn)
        await self._fit(must=False)
        overflows = 0
        while True:
            try:
                reply = await self._accepted_reply(seconds, may_call)
                break
            except ContextOverflow as error:
                size, overflows = self.history.tokens(self._overhead), overflows + 1
                self._window = int(min(self._window or size, size) * 0.7)
                given, window = self._instructions(), self.turn.window
                is_hopeless = window and sum(map(tokens_of, given)) > window
                if is_hopeless or overflows > OVERFLOW_ATTEMPTS or not await self._fit(must=True):
                    raise ContextOverflow(f"{error}{set_aside.blame(given, size)}") from None
        if self.turn.checks_output:
            try:
                if not (reply.calls and may_call):
                    reply = await self.answers.judged(self.turn, reply)
                elif reply.text.strip():
                    reply = await self.answers.judged_remark(self.turn, reply)
            except Exception:
                self._log.put_aside()
                raise
        self._log.answered(reply)
        if reply.calls and not may_call:
            reply.calls, reply.opaque = (), None
        return reply

    async def _accepted_reply(self, seconds: float, may_call: bool) -> Reply:
        """If the provider rejects the history, find what it takes it without, and note that."""
        items = self.history.items()
        try:
            return await self._reply_to(items, seconds, may_call, self._prefix)
        except Rejected as error:
            rejection = error
        cause = self.turn.plan.redact(str(rejection))
        for suspect in set_aside.suspects(items, self._instructions(), cause):
            with suppress(Rejected):
                reply = await self._reply_to(without(items, suspect), seconds, may_call, Prefix())
                self._change_history(suspect)
                return reply
        if not await self._summarize_rejected(items):
            raise rejection
        return await self._reply_to(self.history.items(), seconds, may_call, self._prefix)

    async def _summarize_rejected(self, items: list[Item]) -> bool:
        """The last resort, for something far back. First see that the rest is accepted."""
        asked = self._instructions()
        if all(item in asked for item in items):
            return False
        why = (
            "The provider rejected the request. To see whether the history is the cause, "
            'the task is sent alone, with "Reply with OK".'
        )
        self.turn.emit(Log("info", why))
        try:
            probe = await self._reply_to(
                [*asked, Message("Reply with OK, and do nothing yet.", source="runtime")],
                *(self.turn.step_seconds, True, Prefix()),
                quiet=True,
            )
            self._log.put_aside(probe)
            await self._compact(len(items), self._window or 100_000, extends=False)
        except Rejected:
            return False
        return True

    async def _reply_to(
        self, items: list[Item], seconds: float, may_call: bool, prefix: Prefix, quiet: bool = False
    ) -> Reply:
        if self.history.has_attachments:
            await self.turn.load(itertools.chain(*map(attachments_of, items)))
        request = self._request(self._system, [*self._preset, *items], seconds, prefix, quiet)
        request.tools, request.may_call = list(self.tools.values()), may_call
        request.output_schema = self.answers.schema
        request.may_have_attachments = self.history.has_attachments
        request.first_step = self.history.steps == self.history.steps_at_handoff and not quiet
        request.input_tokens = self.history.tokens(self._overhead)
        request.varying = self._from_run
        return await guarded_reply(self.turn, request, self._log)

    def _request(
        self, system: str, items: list[Item], seconds: float, prefix: Prefix, quiet: bool
    ) -> Request:
        """The text of a `quiet` one is not streamed."""
        settings, emit = self.agent.model_settings, self._emit_logs if quiet else self.turn.emit
        return Request(system, items, (), settings, seconds=seconds, emit=emit, prefix=prefix)

    def _emit_logs(self, event: Event) -> None:
        if isinstance(event, Log | Delayed | Requested):
            self.turn.emit(event)

    def _instructions(self) -> list[Message]:
        """What this turn was told by its user or parent."""
        turn = self.turn
        told = [
            event
            for event in turn.events[turn.start :]
            if isinstance(event, Message) and event.source in ("user", "parent")
        ]
        if turn.row.spec.retry_of and turn.task:  # which came in an earlier turn
            same = (
                e for e in reversed(turn.events) if isinstance(e, Message) and e.text == turn.task
            )
            told.insert(0, next(same, Message(turn.task, turn.row.spec.attachments)))
        return told

    def _change_history(self, event: SetAside | Compacted) -> None:
        self.turn.record(event)
        self._prefix = Prefix()

    async def _fit(self, *, must: bool) -> bool:
        """Shorten the history if need be. Returns whether it did."""
        history, window = self.history, self._window
        size = history.tokens(self._overhead)
        if history.has_attachments and (old := set_aside.old_attachments(history.items())):
            self._change_history(old)
            size = history.tokens(self._overhead)
        if not window or (not must and size < window * COMPACT_AT):
            return False
        if too_long := set_aside.too_long(history.items(), self._instructions(), window):
            self._change_history(too_long)
            return True
        cut = compaction.split(history.items(), self._instructions(), window)
        could_fit = sum(map(tokens_of, self._instructions())) < window
        helps = could_fit and (size > window or self._gain(cut) > window // 10)
        is_worth_it = cut > 0 and (must or helps)
        if is_worth_it:
            extends = not must and size < window * EXTEND_UP_TO and not self.answers.schema
            await self._compact(cut, window, extends=extends)
        limit, size = self.turn.scope.context_tokens, history.tokens(self._overhead)
        if limit and size > limit:
            raise LimitReached(
                f"a request of about {size:,} tokens passes the context_tokens limit of {limit:,}."
                + set_aside.blame(self._instructions(), size)
            )
        return is_worth_it

    def _gain(self, cut: int) -> int:
        """The most that a summary could save. A long task would otherwise cause one each step."""
        replaced = sum(map(tokens_of, self.history.items()[:cut]))
        return replaced - sum(map(tokens_of, self._replaced_instructions(cut)))

    def _replaced_instructions(self, cut: int) -> list[Message]:
        kept = {item.text for item in self.history.items()[cut:] if isinstance(item, Message)}
        return [each for each in self._instructions() if each.text not in kept]

    async def _compact(self, cut: int, window: int, *, extends: bool) -> None:
        turn, items, began = self.turn, self.history.items(), time.monotonic()
        summary = await self._summary_in_conversation(items) if extends else None
        summary = summary or await compaction.summarize_in_parts(
            items[:cut], window, self._summarize_part
        )
        task = self._replaced_instructions(cut)
        kept = len(items) - cut
        self._change_history(
            Compacted(
                compaction.opening(summary, has_skills="use_skill" in self._tools),
                kept,
                seconds=round(time.monotonic() - began, 4),
                was_cut=self.history.was_cut,
                task=tuple(task),
            )
        )
        turn.shorten_history(compaction.turns_back(turn.events, kept))

    async def _summary_in_conversation(self, items: list[Item]) -> str | None:
        """Tools stay callable, since forbidding them would void the provider's cache."""
        asked = [*items, Message(compaction.REQUEST, source="runtime")]
        try:
            reply = await self._reply_to(asked, self.turn.step_seconds, True, Prefix(), quiet=True)
        except (ContextOverflow, Rejected):
            return None
        self._log.put_aside(reply)
        return reply.text if compaction.is_summary(reply) else None

    async def _summarize_part(self, part: Message) -> Reply:
        await self.turn.load(part.attachments)
        request = self._request(
            compaction.INSTRUCTIONS, [part], self.turn.step_seconds, Prefix(), quiet=True
        )
        reply = await guarded_reply(self.turn, request, self._log)
        self._log.put_aside(reply)
        return reply
