"""The part of a system prompt that comes from the run. It follows the part that never changes."""

import inspect

from retinue.core.events import Prompted
from retinue.core.values import storable
from retinue.definitions.agents import AgentDefinition
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.threads import call_any, takes


def check_functions(plan: Plan, agent: AgentDefinition) -> None:
    for path in agent.prompt_functions:
        function = plan.object(path, agent.folder)
        if not takes(function, 0) and not takes(function, 1):
            raise DefinitionError(f'the prompt function "{path}" must take (ctx) or nothing.')


async def evaluate_functions(turn: Turn) -> None:
    """Once a turn, so that a resumed turn sends the prompt that it began with."""
    agent = turn.target.agent
    if not agent or not agent.prompt_functions or _stored(turn):
        return
    context, parts = await turn.context(), []
    for path in agent.prompt_functions:
        function = turn.plan.object(path, agent.folder)
        arguments = [context] if inspect.signature(function).parameters else []
        with turn.sponsor(context):
            part = await call_any(function, *arguments)
        if not isinstance(part, str | None):
            raise DefinitionError(f'the prompt function "{path}" must return text or None.')
        parts.append(part)
    text = turn.plan.redact(storable("\n\n".join(filter(None, parts))))
    await turn.record(Prompted(agent.name, text))


def from_the_run(turn: Turn) -> str:
    stored = _stored(turn) if turn.target.agent and turn.target.agent.prompt_functions else None
    return "\n\n".join(filter(None, (stored.text if stored else "", turn.row.spec.instructions)))


def _stored(turn: Turn) -> Prompted | None:
    prompts = (event for event in turn.events[turn.start :] if isinstance(event, Prompted))
    return next((each for each in prompts if each.agent == turn.session.agent), None)
