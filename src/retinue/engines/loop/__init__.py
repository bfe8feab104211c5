"""The built-in engine: ask the model, run its tool calls, and go round until it answers."""

from retinue.core.events import Message, Reply, ToolResult
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.definitions.bundle import Target
from retinue.definitions.models import OBJECT_PREFIX
from retinue.engines.loop.answers import answers_of
from retinue.engines.loop.conversation import Conversation
from retinue.engines.prompts import check_functions
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.models.protocol import ModelError
from retinue.models.providers import require_batches
from retinue.models.stand_ins import models_of
from retinue.tools.calls import Step
from retinue.tools.handoffs import wanted_handoff
from retinue.tools.selection import check_access, check_tools
from retinue.tree.scope import DEFAULT_STEPS

REMINDERS = 2


def check(plan: Plan, target: Target, scope: Scope) -> None:
    agent = target.agent
    assert agent
    if agent.options or agent.env:
        raise DefinitionError(f'"{agent.name}" runs no program, so it takes no options or env.')
    for name in models_of(agent, scope.model):
        model = plan.model(name, scope.vaults)
        if scope.batch and not (name or "").startswith(OBJECT_PREFIX):
            require_batches(model.name)
        if not model.priced and _caps_usd(plan, scope):
            raise DefinitionError(
                f"a usd limit needs a price, and none is known for {model.name}. Define the "
                "model with price: {input: ..., output: ...}, or limit tokens instead."
            )
    check_tools(plan, target)
    check_access(plan, agent, scope)
    check_functions(plan, agent)
    answers_of(plan, target)


def _caps_usd(plan: Plan, scope: Scope) -> bool:
    return scope.caps_usd or any(each.usd is not None for each in plan.definitions.budgets)


async def run(turn: Turn) -> Outcome:
    conversation: Conversation = turn.state or await Conversation.open(turn)
    turn.state = conversation
    history, timed_out = conversation.history, False
    while True:
        if calls := history.open_calls():
            judge = conversation.answers.accept if turn.checks_output else None
            step = Step(turn, conversation.tools, history.begun, judge)
            await step.run(calls, parallel=conversation.agent.tool_execution == "parallel")
            timed_out = step.timed_out
        if conversation.may_hand_off and (handoff := wanted_handoff(turn, conversation.tools)):
            await turn.hand_off(handoff)
            conversation = turn.state = await Conversation.open(turn)
            history = conversation.history
        answer = history.answer()
        has_returned = answer is not None and answer.then is not None
        if not has_returned and await turn.read_mail():
            answer = history.answer()

        if answer and not history.closing:
            outcome, complaint = await _verdict(conversation, answer)
            if not complaint:
                return outcome
            if history.reminders == REMINDERS:
                return Outcome(
                    "failed-unreturned", outcome.output, f"after two reminders: {complaint}"
                )
            await turn.record(Message(complaint, source="runtime", sender="reminder"))

        if limit := history.closing or _exhausted(turn, history.steps, timed_out):
            return await _close(conversation, limit)
        try:
            turn.record(await conversation.ask(turn.seconds_for_step()))
        except TimeoutError:
            timed_out = True


async def _verdict(conversation: Conversation, answer: Outcome) -> tuple[Outcome, str | None]:
    """Under an output check, a reply or a final tool's result was judged before it was stored."""
    turn = conversation.turn
    if turn.checks_output:
        last = conversation.history.items()[-1]
        if isinstance(last, Reply):
            return answer, last.complaint
        results = (event for event in reversed(turn.events) if isinstance(event, ToolResult))
        source = next((result for result in results if result.ends == answer), None)
        if source and source.complaint is not None:
            return answer, source.complaint
    return await conversation.answers.accept(turn, answer)


def _exhausted(turn: Turn, steps: int, timed_out: bool) -> str | None:
    scope = turn.scope
    if steps >= (limit := scope.steps or DEFAULT_STEPS):
        return f"the steps limit of {limit} was reached."
    if scope.turn_seconds and turn.activity.seconds >= scope.turn_seconds:
        return f"the turn_seconds limit of {scope.turn_seconds:g} was reached."
    return f"a step passed the step_seconds limit of {turn.step_seconds:g}." if timed_out else None


async def _close(conversation: Conversation, limit: str) -> Outcome:
    """One last call, without tools, for the best answer so far."""
    turn, history = conversation.turn, conversation.history
    if not history.closing:
        text = f"Stop working: {limit}\nGive your best answer so far, and say what is unfinished."
        await turn.record(Message(text, source="runtime", sender="closing", limit=limit))
    if not history.answer():
        try:
            turn.record(await conversation.ask(turn.step_seconds, may_call=False))
        except (TimeoutError, ModelError):
            return Outcome("limit-reached", error=limit)
    answer = history.answer()
    return Outcome("limit-reached", answer.output if answer else "", limit)
