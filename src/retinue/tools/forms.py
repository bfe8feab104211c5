"""`show_structured_output`: tables and notices for a client to draw, and forms that wait."""

from functools import cache
from typing import Literal, Self

from pydantic import Field, model_validator

from retinue.core.interactions import Interaction, Question
from retinue.core.values import to_json
from retinue.host import asking
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, built_in


class FormQuestion(Arguments):
    id: str
    label: str
    type: Literal["text", "select", "multiselect"] = "text"
    options: list[str] = []
    required: bool = True


class _Arguments(Arguments):
    """Show the user a table or a notice, or ask them a form and wait for the answers."""

    output_type: Literal["table", "notice", "form"]
    title: str = ""
    text: str = ""
    columns: list[str] = []
    rows: list[list[str | float]] = []
    questions: list[FormQuestion] = Field([], max_length=50)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.output_type == "form" and not self.questions:
            raise ValueError("a form needs questions")
        if len({question.id for question in self.questions}) < len(self.questions):
            raise ValueError("each question needs an id of its own")
        if any(question.type != "text" and not question.options for question in self.questions):
            raise ValueError("a select or multiselect question needs options")
        if self.output_type == "table" and any(len(r) != len(self.columns) for r in self.rows):
            raise ValueError("each row needs one value for each column")
        return self


@cache
def show_structured_output() -> Tool:
    return built_in(
        "show_structured_output", _Arguments, _call, idempotent=True, read_only=True, waits=True
    )


async def _call(ctx: ToolContext, arguments: _Arguments) -> Output:
    if arguments.output_type != "form":
        return Output(
            "Shown to the user.", data={"shown": arguments.model_dump(exclude_defaults=True)}
        )
    questions = tuple(
        Question(q.id, q.label, q.type, tuple(q.options), q.required) for q in arguments.questions
    )
    prompt = "\n".join(filter(None, (arguments.title, arguments.text)))
    form = Interaction("form", prompt, questions=questions, call_id=ctx.call_id)
    answer = await asking.ask(ctx.turn, f"{ctx.call_id} form", form)
    if not answer.approved:
        return Output(f"The form was not answered. {answer.comment}".strip(), error=True)
    return Output(to_json(answer.values))
