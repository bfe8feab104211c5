"""A tool, whatever its source, and what it is given when called."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Awaitable, Callable, Collection, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypeVar

from retinue.core.interactions import Action, Answer, Interaction, Preview
from retinue.core.round_trips import require_whole
from retinue.errors import RetinueError
from retinue.host import asking
from retinue.host.middleware import ToolOutput
from retinue.host.turn import Turn

Deps = TypeVar("Deps", default=Any)


class ToolError(RetinueError):
    """Its message goes back to the model as the call's result, for the model to correct."""

    code = "TOOL_ERROR"


@dataclass(slots=True)
class ToolContext(Generic[Deps]):
    """Given to a tool that has a parameter of this type. The model never sees it."""

    turn: Turn = field(repr=False)
    call_id: str
    deps: Deps
    timer: asyncio.Timeout | None = field(default=None, repr=False)
    """The call's time limit."""
    is_work: bool = field(default=False, repr=False)
    """Whether its turn counts as working while it runs."""
    approval: Interaction | None = field(default=None, repr=False)
    """What a person approved, if one had to."""
    _asking: int = 0
    _seconds_left: float = 0

    @property
    def user(self) -> str | None:
        return self.turn.user

    @property
    def session_id(self) -> str:
        return self.turn.session.id

    @property
    def agent(self) -> str:
        return self.turn.session.agent

    @property
    def workspace(self) -> str:
        return self.turn.scope.workspace

    @property
    def idempotency_key(self) -> str:
        """The same when this call is repeated after a crash, and different for any other call."""
        return f"{self.session_id}-{self.call_id}"

    async def ask(self, draft: Interaction) -> Answer:
        """Wait for a person, off the call's clock. The question ends with the call."""
        turn, key = self.turn, os.urandom(8).hex()
        draft = replace(draft, call_id=self.call_id)

        try:
            with self.off_the_clock():
                return await asking.ask(turn, key, draft)
        except asyncio.CancelledError:
            asking.withdraw(turn, key, "the call that asked has ended.")
            raise

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Waiting for a person or a child does not count toward the call's time limit."""
        self._count_asking(+1)
        try:
            yield
        finally:
            self._count_asking(-1)

    def _count_asking(self, change: int) -> None:
        self._asking += change
        now, working = asyncio.get_running_loop().time(), self.turn.activity.working
        if not self.is_work or self._asking != max(change, 0):
            return
        if self._asking:
            working.__exit__()
        else:
            working.__enter__()
        if not self.timer:
            return
        with suppress(RuntimeError):  # the call's timer has ended
            if self._asking:
                self._seconds_left = (self.timer.when() or now) - now
                self.timer.reschedule(None)
            else:
                self.timer.reschedule(now + self._seconds_left)


Output = ToolOutput
Condition = Callable[[ToolContext[Any], dict[str, Any]], bool | Awaitable[bool]]


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    parse: Callable[[str], Any]
    """Turns the model's JSON into what `call` takes, or raises `ToolError`."""
    call: Callable[[ToolContext, Any], Awaitable[Output]]
    origin: str
    """The same for the same tool in two agents."""
    aliases: tuple[str, ...] = ()
    """Other names that `confirm_before` may know it by."""
    confirm: bool | Condition = False
    final: bool = False
    """Its result is the turn's answer."""
    idempotent: bool = False
    read_only: bool = False
    effect: Literal["edit", "shell", "web"] | None = None
    """What the permission modes gate."""
    actions: Callable[[Any], list[Action]] | None = None
    """What rules are matched against, given its arguments. By default, its name."""
    preview: Callable[[Turn, Any], Awaitable[Preview]] | None = None
    """What a call would change, for the person who approves it."""
    delegates: bool = False
    """It runs beside the step's other calls."""
    waits: bool = False
    """It waits for children or people, so no time limit applies."""
    instructions: str = ""
    """Added to the system prompt."""
    is_stale: Callable[[], bool] | None = None
    """Whether its server has since changed its list of tools."""
    internal: bool = False
    """It reads or changes only the session itself and its children."""

    @property
    def acts_on_tree(self) -> bool:
        """Then a tree that reuses the call makes it again, rather than take its result."""
        return self.internal or self.delegates

    @property
    def changes_files(self) -> bool:
        return self.effect in ("edit", "shell")

    def is_named(self, names: Collection[str]) -> bool:
        return any(name in names for name in (self.name, *self.aliases))

    def is_served_as(self, names: Collection[str]) -> bool:
        """Whether it is an MCP server's tool, and these names select it."""
        return self.origin.startswith("mcp ") and any(n in names for n in ("all", *self.aliases))


def served_aliases(server: str, name: str) -> tuple[str, ...]:
    """The names that select an MCP server's tool. It takes the first if its own is taken."""
    qualified = (f"{server}{joint}{name}" for joint in ("_", "__", "."))
    return (*qualified, name, f"mcp__{server}__{name}", server, f"mcp__{server}", "mcp__*")


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, arbitrary_types_allowed=True)


def built_in(
    name: str,
    arguments: type[Arguments],
    call: Callable[[ToolContext, Any], Awaitable[Output]],
    **traits: Any,
) -> Tool:
    """A tool that is described by the docstring of its arguments."""
    schema = schema_of(arguments)
    description = " ".join(schema.pop("description").split())
    return Tool(name, description, schema, parser_of(arguments), call, name, **traits)


def parser_of(arguments: type[BaseModel], *, may_merge: bool = False) -> Callable[[str], Any]:
    """`may_merge` is for those with a mapping or a set, whose type could read two keys as one."""

    def parse(text: str) -> Any:
        try:
            if may_merge:
                require_whole(text, arguments.model_validate_json)
            return arguments.model_validate_json(text)
        except ValidationError as error:
            if (unquoted := _unquoted(text, error)) is not None:
                return parse(unquoted)
            raise ToolError(f"Invalid arguments. {explain(error)} Call it again.") from None
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error} Call it again.") from None

    return parse


def _unquoted(text: str, error: ValidationError) -> str | None:
    """Models often send a list or an object as JSON inside a string, where no string fits."""
    names = {d["loc"][0] for d in error.errors() if d["loc"] and d["type"].endswith("_type")}
    decoded = {}
    given = json.loads(text) if names else {}
    for name in names & given.keys():
        if isinstance(given[name], str) and given[name].lstrip().startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                decoded[name] = json.loads(given[name])
    return json.dumps(given | decoded) if decoded else None


def explain(error: ValidationError) -> str:
    details = error.errors()[:10]
    return " ".join(f"{'.'.join(map(str, d['loc'])) or 'value'}: {d['msg']}." for d in details)


class CompactSchema(GenerateJsonSchema):
    """Without titles, which cost tokens and tell a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema(schema_generator=CompactSchema)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return schema


def valid_name(wanted: str, origin: str = "", taken: Container[str] = ()) -> str:
    """A name that every provider accepts. One that had to change ends in a stable hash."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", wanted) and wanted not in taken:
        return wanted
    stem = re.sub(r"^(?=[^A-Za-z_])|[^A-Za-z0-9_-]", "_", wanted)[:55]
    return f"{stem}_{hashlib.sha256(f'{origin} {wanted}'.encode()).hexdigest()[:8]}"
