"""The orchestration engine: five strategies, run and replayed as any workflow is."""

from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.definitions.bundle import Target
from retinue.definitions.orchestrations import OrchestrationDefinition
from retinue.engines.orchestration.blackboard import Blackboard
from retinue.engines.orchestration.strategies import STRATEGIES
from retinue.engines.workflow.replay import Replay
from retinue.host.plan import Plan
from retinue.host.turn import Turn


def check(plan: Plan, target: Target, scope: Scope) -> None:
    """Its definition was checked when it was read, and each member's engine checks that member."""


async def run(turn: Turn) -> Outcome:
    definition, replay = turn.target.definition, Replay(turn)
    assert isinstance(definition, OrchestrationDefinition)
    with turn.activity.blocked:  # a strategy does no work of its own
        strategy = STRATEGIES[definition.strategy]
        return await replay.drive(lambda: strategy(Blackboard(replay, definition)))
