"""Testing a team without a provider: the real runtime, with a model that follows a script."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from retinue.core.events import Reply, Requested
from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelSettings
from retinue.library.recording import Recording
from retinue.models.protocol import CallDraft, Draft, ModelError, Request

__all__ = ["ModelError", "Recording", "Request", "ScriptedModel", "call"]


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
