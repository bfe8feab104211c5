"""Whether what a model said counts as its result."""

import json
from typing import Any

from msgspec.structs import replace
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from retinue.core.outcomes import Outcome
from retinue.definitions.agents import AgentDefinition
from retinue.engines.final_value import final_json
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
        try:
            text, data = final_json(answer.output)
            _validate(self._adapter, text, data)
        except ValidationError as error:
            return answer, f"The answer does not fit the schema. {explain(error)} Send only JSON."
        except ValueError as error:
            return answer, f"The answer cannot be used: {error}"
        return replace(answer, output=text), None


def _validate(adapter: TypeAdapter[Any], text: str, data: Any) -> None:
    """No key may be dropped, or a union would turn a faulty member into its emptiest one."""
    value = adapter.validate_json(text)
    kept = adapter.dump_python(value, by_alias=True, warnings=False)
    if _drops_keys(data, kept) and adapter.validate_json(text, extra="forbid") != value:
        raise ValueError("it fits more than one member of the schema.")


def _drops_keys(given: Any, kept: Any) -> bool:
    if isinstance(given, dict):
        if not isinstance(kept, dict) or not given.keys() <= kept.keys():
            return True
        return any(_drops_keys(value, kept[key]) for key, value in given.items())
    if isinstance(given, list):
        is_parallel = isinstance(kept, list | tuple) and len(kept) == len(given)
        return not is_parallel or any(map(_drops_keys, given, kept))
    if isinstance(given, bool) and type(kept) in (int, float):
        raise ValueError(f"it has {json.dumps(given)} in place of a number.")
    return False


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
