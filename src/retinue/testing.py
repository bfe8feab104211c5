"""Testing a team without a provider: the real runtime, with a model that follows a script."""

import asyncio
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from retinue.core.events import Reply, Requested
from retinue.core.outcomes import Usage
from retinue.definitions.models import OBJECT_PREFIX, ModelSettings
from retinue.library.recording import Recording
from retinue.models import stand_ins
from retinue.models.protocol import CallDraft, Draft, Model, ModelError, Request

__all__ = [
    "ModelError",
    "Recording",
    "Request",
    "ScriptedModel",
    "call",
    "no_real_models",
    "override",
]


@dataclass(frozen=True)
class ScriptedCall:
    tool: str
    arguments: dict[str, Any]


def call(tool: str, /, **arguments: Any) -> ScriptedCall:
    """A tool call in a script."""
    return ScriptedCall(tool, arguments)


class ScriptedModel:
    """Gives the replies of its script in order, or asks a function for each.

    A reply is text, a `call(...)`, a list of these, an exception to raise, or a function of the
    `Request` that gives one. Functions may be async. `requests` keeps what the model was asked.
    """

    name = "scripted"
    priced = True
    settings = ModelSettings.model_construct()

    def __init__(
        self,
        script: Iterable[Any] | Callable[[Request], Any] = (),
        *,
        usd: float = 0,
        context_tokens: int | None = None,
    ) -> None:
        """`usd` is what each reply costs. Tokens are counted as a quarter of the characters."""
        self._function = script if callable(script) else None
        self.unused = (
            [] if callable(script) else [script] if isinstance(script, str) else list(script)
        )
        self.requests: list[Request] = []
        self.context_tokens, self._usd = context_tokens, usd

    def assert_finished(self) -> None:
        assert not self.unused, f"the script has unused replies: {self.unused!r}"

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return self._usd

    async def reply(self, request: Request) -> Reply:
        if request.admit:
            await request.admit()
        self.requests.append(request)
        draft, started = Draft(request.emit), asyncio.get_running_loop().time()
        if request.emit:
            request.emit(Requested(draft.id, self.name))
        if not self._function and not self.unused:
            raise ModelError(f"the script has no reply for request {len(self.requests)}.")
        step = self._function or self.unused.pop(0)
        step = step(request) if callable(step) else step
        if inspect.isawaitable(step):
            async with asyncio.timeout(request.seconds):
                step = await step
        if isinstance(step, Exception):
            raise step
        for part in step if isinstance(step, list | tuple) else [step]:
            if isinstance(part, ScriptedCall):
                draft.calls.append(CallDraft(part.tool, None, [to_json(part.arguments).decode()]))
            else:
                draft.text.append(part if isinstance(part, str) else to_json(part).decode())
                draft.flush()
        read = len(request.system) + sum(len(item.text) for item in request.items)
        draft.usage = Usage(read // 4 + 1, len("".join(draft.text)) // 4 + 1, 0, 1, self._usd)
        return draft.reply(self.name, self.name, asyncio.get_running_loop().time() - started)


@contextmanager
def override(*, model: Model | str, agents: Iterable[Any] | None = None) -> Iterator[None]:
    """Replace the model and fallbacks of every built-in agent, or of these agents or names.

    It holds for the turns that begin in this process, on any thread.
    """
    if not isinstance(model, str) and not hasattr(model, "reply"):
        raise TypeError("model= takes a ScriptedModel, or a name such as provider:model.")
    listed: Any = [agents] if isinstance(agents, str) or hasattr(agents, "declare") else agents
    names = None if listed is None else {getattr(each, "name", each) for each in listed}
    name = model if isinstance(model, str) else f"{OBJECT_PREFIX}override {os.urandom(8).hex()}"
    stand_in = stand_ins.StandIn(name, names)
    stand_ins.active.append(stand_in)
    stand_ins.objects[name] = model
    try:
        yield
    finally:
        stand_ins.active.remove(stand_in)
        stand_ins.objects.pop(name, None)


@contextmanager
def no_real_models() -> Iterator[None]:
    """Make any request to a real model, and any turn of a coding agent, an error."""
    before = os.environ.get(stand_ins.FORBIDDING)
    os.environ[stand_ins.FORBIDDING] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[stand_ins.FORBIDDING]
        else:
            os.environ[stand_ins.FORBIDDING] = before
