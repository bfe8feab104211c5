"""What a person is asked, and their answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import structs

from retinue.core.values import Value


class Question(Value, omit_defaults=False):
    id: str
    label: str
    type: Literal["text", "select", "multiselect"] = "text"
    options: tuple[str, ...] = ()
    required: bool = True


class Action(Value, omit_defaults=False):
    """What a call does, in the terms of allow and deny rules, whichever engine makes it."""

    tool: str
    """shell, read_file, edit_file, web_fetch, or else the tool's own name."""
    subject: str = ""
    """The command line, the path or the URL."""
    names: tuple[str, ...] = ()
    """What else a rule without a pattern may call it, such as its MCP server."""


class Preview(NamedTuple):
    """What a call would change, for the `Interaction` that asks about it."""

    diff: str | None
    seen: tuple[str, ...] | None = None


class Interaction(Value):
    """An approval or a form that waits for a person. `path` names the agents from the root."""

    kind: Literal["approval", "form"]
    prompt: str = ""
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    questions: tuple[Question, ...] = ()
    call_id: str | None = None
    id: str = ""
    session_id: str = ""
    root_id: str = ""
    path: tuple[str, ...] = ()
    created: float = 0
    deadline: float | None = None
    actions: tuple[Action, ...] = ()
    """What an approved call does. That of a shell holds its command."""
    diff: str | None = None
    """What an approved edit or merge changes."""
    always: tuple[str, ...] = ()
    """The rules that an answer of "always" adds. Without any, it is not offered."""
    turn: int = 0
    """The turn of the root session that waits for it."""
    parameters: dict[str, Any] | None = None
    """The schema that edited arguments must fit. Without one, they cannot be edited."""
    seen: tuple[str, ...] | None = None
    """For a merge, the versions of the changes in `diff`. Approving it lands no others."""

    @property
    def wording(self) -> str:
        """A form of one question has only that question's label."""
        return self.prompt or " ".join(question.label for question in self.questions)


class PendingInteraction(Interaction, omit_defaults=False):
    """An interaction as a person is shown it."""

    id: str = msgspec.field(default="", name="interaction_id")

    @classmethod
    def of(cls, interaction: Interaction) -> "PendingInteraction":
        return cls(*structs.astuple(interaction))


class Answer(Value):
    approved: bool
    """For a form, whether it was answered at all."""
    comment: str = ""
    values: dict[str, str | list[str]] = {}
    by: str = ""
    always: bool | tuple[str, ...] = False
    """Rules that are allowed from now on, in the whole tree. True stands for the interaction's."""
    arguments: dict[str, Any] | None = None
    """What the call runs with in place of the model's, if they were edited."""


@dataclass(frozen=True, kw_only=True)
class Approve:
    """With `arguments`, the call runs with those in place of the model's, and the model is told."""

    arguments: Mapping[str, Any] | None = None
    comment: str = ""
    always: bool | Sequence[str] = False
    """Also approve its like, or what these rules allow, for the rest of the tree."""


@dataclass(frozen=True)
class Deny:
    """The model is told the comment."""

    comment: str = ""
