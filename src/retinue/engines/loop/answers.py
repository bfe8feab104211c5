"""Whether what a model said counts as its result."""

import json
from typing import Any

from msgspec.structs import replace
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from retinue.core.outcomes import Outcome
from retinue.definitions.agents import AgentDefinition
from retinue.engines.json_text import extract_json
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.tools.tool import CompactSchema, explain


class Answers:
    def __init__(self, adapter: TypeAdapter[Any] | None) -> None:
        self._adapter = adapter
        self.schema = adapter.json_schema(schema_generator=CompactSchema) if adapter else None

    def instructions(self) -> str:
        if not self.schema:
            return ""
        schema = json.dumps(self.schema, ensure_ascii=False)
        return f"Give your final answer as JSON alone, valid against this schema:\n{schema}"

    def accept(self, answer: Outcome) -> tuple[Outcome, str | None]:
        """The outcome to record, or else what to tell the model."""
        if answer.kind != "result":
            return answer, None
        if not answer.output.strip():
            return answer, "The reply was empty. Give your final answer, or call a tool."
        if not self._adapter:
            return answer, None
        text = extract_json(answer.output)
        try:
            self._adapter.validate_json(text)
        except ValidationError as error:
            return answer, f"The answer does not fit the schema. {explain(error)} Send only JSON."
        return replace(answer, output=text), None


def answers_of(plan: Plan, agent: AgentDefinition) -> Answers:
    def build() -> Answers:
        wanted = agent.output_type and plan.object(agent.output_type, agent.folder)
        try:
            return Answers(TypeAdapter(wanted) if wanted and wanted is not str else None)
        except PydanticUserError as error:
            cause = str(error).splitlines()[0]
            raise DefinitionError(
                f'the output_type of "{agent.name}" has no schema: {cause}'
            ) from None

    return plan.once(("answers", agent.name), build)
