"""Whether what a model said counts as its result."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from retinue.core.events import Reply
from retinue.core.outcomes import Outcome
from retinue.core.values import storable
from retinue.definitions.bundle import Target
from retinue.engines.final_value import final_typed
from retinue.engines.loop.history import answer_in
from retinue.errors import DefinitionError, Retry
from retinue.host.middleware import revised
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.threads import call_any, takes
from retinue.tools.tool import CompactSchema, explain

WITHHELD = "[An answer that was not accepted is left out here.]"


class Answers:
    def __init__(
        self, adapter: TypeAdapter[Any] | None, validator: Callable[..., Any] | None
    ) -> None:
        self._adapter, self._validator = adapter, validator
        self.schema = adapter.json_schema(schema_generator=CompactSchema) if adapter else None

    def instructions(self) -> str:
        if not self.schema:
            return ""
        schema = json.dumps(self.schema, ensure_ascii=False)
        return f"Give your final answer as JSON alone, valid against this schema:\n{schema}"

    async def accept(self, turn: Turn, answer: Outcome) -> tuple[Outcome, str | None]:
        """The outcome to record, or else what to tell the model. It may raise `Blocked`."""
        answer, complaint = self.parsed(answer)
        if not self._validator and not turn.scope.middleware:
            return answer, complaint
        is_usable = answer.kind == "result" and not complaint
        if self._adapter and not is_usable:  # middleware expects a value of the type
            return replace(answer, output=WITHHELD) if turn.checks_output else answer, complaint
        text = answer.output
        try:
            if self._validator and is_usable:
                context = await turn.context()
                validate = partial(call_any, self._validator, context)
                with turn.sponsor(context):
                    text = await revised(text, self._adapter, validate, "the output validator")
        except Retry as retry:
            complaint = _asking_again(retry)
        try:
            text = await turn.checked(text, self._adapter)
        except Retry as retry:
            text, complaint = WITHHELD, _asking_again(retry)
        return replace(answer, output=text), complaint

    async def judged(self, turn: Turn, reply: Reply) -> Reply:
        """An answer as it may be stored, since readers see all that is."""
        outcome, complaint = await self.accept(turn, answer_in(reply))
        if outcome.output != reply.text or reply.calls:
            reply = reworded(reply, outcome.output)
        return replace(reply, calls=(), complaint=complaint or "")

    async def judged_remark(self, turn: Turn, reply: Reply) -> Reply:
        """A reply whose text stands beside tool calls. What cannot be checked is left out."""
        remark, complaint = self.parsed(Outcome("result", reply.text))
        try:
            text = "" if complaint else await turn.checked(remark.output, self._adapter)
        except Retry:
            text = ""
        return reply if text == reply.text else reworded(reply, text)

    def parsed(self, answer: Outcome) -> tuple[Outcome, str | None]:
        if answer.kind != "result":
            return answer, None
        if not answer.output.strip():
            return answer, "The reply was empty. Give your final answer, or call a tool."
        if not self._adapter:
            return answer, None
        try:
            text = final_typed(answer.output, self._adapter)
        except ValidationError as error:
            return answer, f"The answer does not fit the schema. {explain(error)} Send only JSON."
        except ValueError as error:
            return answer, f"The answer cannot be used: {error}"
        return replace(answer, output=text), None


def _asking_again(retry: Retry) -> str:
    return storable(f"The answer was not accepted: {retry}\nCorrect it, and answer again.")


def reworded(reply: Reply, text: str) -> Reply:
    """The provider's own blocks, and the model's reasoning, would give the old words away."""
    return replace(reply, text=storable(text), reasoning="", opaque=None)


def answers_of(plan: Plan, target: Target) -> Answers:
    """After a handoff, an agent with no `output_type` answers as the session's first would."""
    assert target.agent
    agent, typed = target.agent, target.typed_by or target.agent

    def build() -> Answers:
        wanted = typed.output_type and plan.object(typed.output_type, typed.folder)
        owner = agent if agent.output_validator else typed
        path = owner.output_validator
        validator = plan.object(path, owner.folder) if path else None
        if path and not takes(validator, 2):
            raise DefinitionError(f'the validator of "{owner.name}" must take (ctx, output).')
        try:
            return Answers(TypeAdapter(wanted) if wanted and wanted is not str else None, validator)
        except PydanticUserError as error:
            cause = str(error).splitlines()[0]
            raise DefinitionError(
                f'the output_type of "{typed.name}" has no schema: {cause}'
            ) from None

    return plan.lasting(("answers", agent.name, typed.name), build)
