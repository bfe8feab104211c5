"""What a turn has from its caller that is never stored in clear: context, deps, code and keys.

One outside input and all that it causes share one set of these values, and no other turn sees it.
"""

import asyncio
import contextvars
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

import msgspec

from retinue.core.prompts import ModelSpec
from retinue.core.records import TurnRow
from retinue.core.values import to_json
from retinue.definitions.bundle import Definitions
from retinue.definitions.code import Code
from retinue.errors import Refused, suggestion
from retinue.host.plan import Plan
from retinue.journal.secrets import seal, unseal
from retinue.journal.transaction import Transaction
from retinue.models.own_keys import own_keys, with_own_keys
from retinue.models.providers import PROVIDER_VARIABLES

PROJECT_VARIABLE = "RETINUE_PROJECT"
"""The daemon adds it to a caller's variables, to know which process is to resume their turns."""

_KEPT_PREFIXES = ("ANTHROPIC_", "CLAUDE_", "CODEX_", "OPENAI_")
"""Where coding agents look for their logins."""


running_call = contextvars.ContextVar[Any]("retinue.running_call", default=None)
"""The `RunningCall` or `Sponsor` around users' code. A tree that it starts does not inherit it."""


class CallerValues:
    def __init__(
        self,
        context: contextvars.Context | None = None,
        deps: Any = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self.origin: str | None = None
        """The turn that the caller dispatched, once it has."""
        self.context = context
        """None when the turn was resumed without its caller."""
        self.deps = deps
        self.environ = os.environ if environ is None else environ
        self.code: dict[str, Code] = {}
        """By session. A session without an entry uses its nearest ancestor's."""
        self.nested_deps: dict[str, Any] = {}
        """By session: what a tool gave the run that it began, in place of `deps`."""
        self.captured: Mapping[str, str] = {}
        """Without the caller's code, what any other must have closed over."""
        self.recorded_models: tuple[ModelSpec, ...] | None = None
        """See `Overrides.recorded_models`."""
        self.sponsor: Any = None
        """The `sponsors.Sponsor` that pays for its turns, if one does."""
        self.on_dispatch: Callable[[str], object] | None = None
        """Is given the root, before any of the caller's work can begin."""
        self.plans: dict[tuple[str, str, int], Plan] = {}
        self._made_deps: _MadeDeps | None = None

    @classmethod
    def stored(cls, tx: Transaction, root: str, origin: str) -> "CallerValues":
        """All that is known of a caller who is not here."""
        spec, environ = tx.turn(origin).spec, _stored_variables(tx, root, origin)
        if spec.scope.own_keys and "PATH" not in environ:  # so the caller brought only keys
            environ = with_own_keys(os.environ, own_keys(environ) or {})
        values = cls(environ=environ or None)
        values.captured, values.recorded_models = spec.captured, spec.overrides.recorded_models
        return values

    def bring(
        self,
        environ: Mapping[str, str] | None,
        keys: Mapping[str, str] | None,
        definitions: Definitions,
    ) -> str:
        """Use a caller's variables, its keys or both. Returns what to store, sealed."""
        brought = {} if environ is None else needed_variables(environ, definitions)
        self.environ = brought
        if keys is not None:
            known = PROVIDER_VARIABLES | definitions.variables
            for name in keys.keys() - known:
                advice = " Name it as its provider's variable, such as OPENAI_API_KEY."
                hint = suggestion(name, known) or advice
                raise Refused(f'no model uses the key "{name[:80]}".{hint}')
            self.environ = with_own_keys(brought or os.environ, keys)
            brought = with_own_keys(brought, keys)
        return seal(to_json(brought))

    def enter_context(self) -> None:
        """Copy the caller's context variables into the running task."""
        for variable, value in self.context.items() if self.context else ():
            if variable is not running_call:
                variable.set(value)

    async def dependencies(self, factory: Callable[..., Any] | None, user: str | None) -> Any:
        """What the caller passed as `deps`, or else what the factory makes, once."""
        if self.deps is not None or not factory:
            return self.deps
        self._made_deps = self._made_deps or _MadeDeps()
        return await self._made_deps.get(factory, user)

    @property
    def has_made_deps(self) -> bool:
        return self._made_deps is not None

    async def release(self) -> None:
        """Let go of all that was made for the caller's turns."""
        self.plans = {}
        if self._made_deps:
            await self._made_deps.release()


class _MadeDeps:
    """What a runtime's factory has made for one caller."""

    def __init__(self) -> None:
        self._deps: Any = None
        self._resources = AsyncExitStack()
        self._making = asyncio.Lock()

    async def get(self, factory: Callable[..., Any], user: str | None) -> Any:
        async with self._making:
            if self._deps is None:
                self._deps = await self._make(factory, user)
        return self._deps

    async def release(self) -> None:
        self._deps = None
        await self._resources.aclose()

    async def _make(self, factory: Callable[..., Any], user: str | None) -> Any:
        made = factory(user) if inspect.signature(factory).parameters else factory()
        if hasattr(made, "__aenter__") and inspect.isasyncgenfunction(inspect.unwrap(factory)):
            made = await self._resources.enter_async_context(made)
        return await made if inspect.isawaitable(made) else made


def _stored_variables(tx: Transaction, root: str, origin: str) -> dict[str, str]:
    sealed = tx.keys.sealed(root, origin)
    return msgspec.json.decode(unseal(sealed), type=dict[str, str]) if sealed else {}


def kept_own_keys(tx: Transaction, turn: TurnRow) -> dict[str, str] | None:
    """None unless the turn runs on its tree's own keys. They go once its work is over."""
    if not turn.spec.scope.own_keys:
        return None
    return own_keys(_stored_variables(tx, turn.root, turn.origin)) or {}


def with_providers_of(brought: Mapping[str, str]) -> dict[str, str]:
    """A caller's variables, and those of this process that choose no provider's key or address."""
    others = {name: value for name, value in os.environ.items() if name not in PROVIDER_VARIABLES}
    return {**others, **brought}


def needed_variables(environ: Mapping[str, str], definitions: Definitions) -> dict[str, str]:
    """Of a caller's variables, those that its turns can use. `PATH` is always among them."""
    wanted = PROVIDER_VARIABLES | definitions.variables | {PROJECT_VARIABLE}
    kept = {
        name: value
        for name, value in environ.items()
        if name in wanted or name.startswith(_KEPT_PREFIXES)
    }
    return kept | {"PATH": environ.get("PATH", os.defpath)}
