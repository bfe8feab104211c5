"""What a person is asked, and their answer."""

from typing import Any, Literal

import msgspec
from msgspec import structs

from retinue.core.values import Value


class Question(Value, omit_defaults=False):
    id: str
    label: str
    type: Literal["text", "select", "multiselect"] = "text"
    options: tuple[str, ...] = ()
    required: bool = True


class Action(Value):
    """What a call does, in the terms of allow and deny rules, whichever engine makes it."""

    tool: str
    """shell, read_file, edit_file, web_fetch, or else the tool's own name."""
    subject: str = ""
    """The command line, the path or the URL."""
    names: tuple[str, ...] = ()
    """What else a rule without a pattern may call it, such as its MCP server."""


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
