"""Carrying out a turn with a coding agent. Its process lives only while it has input to work on."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from retinue.core.events import AccountChosen, Call, Log, Message, ProgramStarted, ToolResult
from retinue.core.outcomes import Outcome
from retinue.engines import prompts
from retinue.engines.coding import accounts, mirrors, process, team
from retinue.engines.coding.accounts import AUTO, Account
from retinue.engines.coding.approvals import Approvals
from retinue.engines.coding.client import Client, ConversationLost, UsageLimit
from retinue.engines.coding.history import History
from retinue.engines.coding.setup import set_up
from retinue.engines.loop import REMINDERS
from retinue.engines.loop.answers import answers_of
from retinue.errors import Refused
from retinue.host.access import explicit_return
from retinue.host.slots import process_slot
from retinue.host.turn import Turn
from retinue.models.stand_ins import require_allowed
from retinue.tools.calls import Step

NO_PROMPT = "Interactive session"
"""The task of an interactive session that was given no prompt."""
MAX_RECHECK_SECONDS = 300

_INTERRUPTED = (
    "You were interrupted, and your subagents and commands have ended. A call that was under way "
    "may or may not have taken effect, so check before you repeat it. Go on with the task."
)
_APPROVED = "What you last asked permission for has been approved. Make exactly that call again."
_RESET = "Your usage limit has been reset. Go on with the task."


async def run(turn: Turn, kind: type[Client]) -> Outcome:
    if turn.session.kind == "subagent":
        return await mirrors.run(turn)
    require_allowed(turn.target.engine)
    await prompts.evaluate_functions(turn)
    if turn.row.spec.interactive:
        return await _Run(turn, kind).attend()
    if not turn.state:
        turn.state = _Run(turn, kind)
        await turn.state.recover()
    outcome: Outcome = await turn.state.answer()
    return outcome


class _Run:
    def __init__(self, turn: Turn, kind: type[Client]) -> None:
        assert turn.target.agent
        self.turn, self.kind, self.answers = turn, kind, answers_of(turn.plan, turn.target)
        self.history, self.approvals = History(turn), Approvals(turn)
        self.limits_hit, self.excused = 0, 0.0

    async def recover(self) -> None:
        """Take up what an earlier process left unfinished."""
        history = self.history
        if not history.was_started or history.checkpoint.answered or explicit_return(self.turn):
            return
        approved = await self.approvals.recover()
        reports = await self._close_open_calls()
        if history.checkpoint.conversation:
            await self._tell("\n\n".join([_INTERRUPTED, *[_APPROVED] * approved, *reports]))

    async def answer(self) -> Outcome:
        for reminders in range(REMINDERS + 1):
            if (outcome := await self._answer_all()).kind != "result" or outcome.then:
                return outcome
            outcome, complaint = self.answers.parsed(outcome)
            if not complaint:
                return outcome
            if reminders < REMINDERS:
                await self._tell(complaint)
        return Outcome("failed-unreturned", outcome.output, f"after two reminders: {complaint}")

    async def attend(self) -> Outcome:
        turn, history = self.turn, self.history
        if history.was_started:
            return Outcome("hangup", error="its terminal has gone.")
        with self._account(interactive=True) as account:
            async with set_up(turn, account) as setup:
                client = self.kind(setup, self.approvals, history.checkpoint.conversation)
                await turn.record(ProgramStarted())
                code = await process.attend(client, "" if turn.task == NO_PROMPT else turn.task)
        history.note(client.conversation, len(history.messages), True)
        if returned := explicit_return(turn):
            return returned
        if code:
            return Outcome("failed", error=f"{client.title} exited with code {code}.")
        return Outcome("result", "The person ended the interactive session.", then="finish")

    async def _answer_all(self) -> Outcome:
        outcome = Outcome("result", self.history.answer)
        while not explicit_return(self.turn) and self.history.unheard:
            await self.turn.check_budget()
            with self._account(interactive=False) as account:
                try:
                    outcome = await self._converse(account)
                except ConversationLost as error:
                    return Outcome("hangup", error=f"its conversation cannot be resumed: {error}")
                except UsageLimit as limit:
                    await self._sit_out(limit, account)
                    continue
            if outcome.kind != "result":
                break
        return explicit_return(self.turn) or outcome

    async def _converse(self, account: Account | None) -> Outcome:
        turn, history = self.turn, self.history
        async with process_slot(turn), set_up(turn, account) as setup:
            client = self.kind(setup, self.approvals, history.checkpoint.conversation)
            turn.record(ProgramStarted())
            outcome = await process.converse(client, history, self.excused)
        if outcome.kind != "result" or outcome.then:
            return outcome
        if reports := await self._close_open_calls():  # that the program gave up waiting for
            await self._tell("\n\n".join(reports))
        return client.main.forwarded or outcome

    async def _close_open_calls(self) -> list[str]:
        """Close the open calls. A delegation gets its child back, and gives a report to pass on."""
        turn, tools = self.turn, team.tools_of(self.turn)

        async def close(call: Call) -> str:
            if call.name not in tools:
                turn.record(ToolResult(call.id, call.name, mirrors.NO_RESULT, error=True))
                return ""
            result = await Step(turn, tools).call(call)
            return f"Your call {call.name} {call.arguments[:500]} has returned:\n{result.text}"

        return list(filter(None, await asyncio.gather(*map(close, self.history.open_calls))))

    async def _sit_out(self, limit: UsageLimit, account: Account | None) -> None:
        turn, history = self.turn, self.history
        who = f'the account "{account.name}"' if account else self.kind.title
        if account and turn.scope.account == AUTO and not history.account:
            other = accounts.best(account.engine)
            if other != account and other.left() != 0:
                turn.log(Log("warning", f"{who} has reached its usage limit, so another goes on."))
                return
        # A reset that is overdue is tried less and less often.
        seconds = max(
            limit.resets_at - time.time() + 1, min(2**self.limits_hit, MAX_RECHECK_SECONDS)
        )
        self.limits_hit += 1
        until = datetime.fromtimestamp(time.time() + seconds).astimezone()
        text = f"{who} has reached its usage limit. Waiting until {until:%Y-%m-%d %H:%M:%S %Z}."
        turn.log(Log("warning", text))
        worked, reset = turn.activity.seconds, time.time() + seconds
        while (left := reset - time.time()) > 0:  # by the clock, which runs while a laptop sleeps
            await asyncio.sleep(min(left, 60))
        self.excused += turn.activity.seconds - worked
        reports = await self._close_open_calls()
        if reports or not history.unheard:
            await self._tell("\n\n".join([_RESET, *reports]))

    @contextmanager
    def _account(self, *, interactive: bool) -> Iterator[Account | None]:
        turn, held = self.turn, self.history.account
        engine, asked = turn.session.engine, turn.row.spec.overrides.account
        if engine not in accounts.ENGINES:
            if asked not in (None, AUTO) and not turn.plan.definitions.delegates(turn.target):
                raise Refused(f"the {engine} engine has no accounts. Give its agent an env.")
            yield None
            return
        if held and asked not in (None, AUTO, held):
            raise Refused(f'the conversation is kept in the account "{held}", so it stays there.')
        wanted = held or turn.scope.account
        with accounts.using(engine, wanted, interactive=interactive) as account:
            turn.record(AccountChosen(account.name))
            yield account

    async def _tell(self, text: str) -> None:
        await self.turn.record(Message(text, source="runtime"))
