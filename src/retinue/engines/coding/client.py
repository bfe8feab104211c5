"""One running program: what each engine fills in, and what they all do with what they hear."""

import asyncio
import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from retinue.core.attachments import Attachment
from retinue.core.events import Instructed, Log
from retinue.core.outcomes import Outcome, Usage
from retinue.definitions.engine_options import ENGINE_OPTIONS
from retinue.definitions.models import ModelDefinition
from retinue.engines.coding.accounts import Window
from retinue.engines.coding.approvals import Approvals
from retinue.engines.coding.mirrors import Mirror
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.wire import Data, Peer, RpcError
from retinue.errors import RetinueError
from retinue.models.prices import Tariff
from retinue.tree.budgets import LimitReached
from retinue.tree.requests import Mirror as MirrorRequest

MAX_WARNINGS = 20


class ConversationLost(RetinueError):
    """The program cannot continue the conversation that it was asked to."""


class UsageLimit(RetinueError):
    """The account's quota is used up, until a known time."""

    def __init__(self, resets_at: float) -> None:
        super().__init__("the usage limit is reached.")
        self.resets_at = resets_at


class Client(ABC):
    """Speaks one program's protocol, for as long as one of its processes lives."""

    title: ClassVar[str]
    dialect: ClassVar[type[Peer]] = Peer
    steers: ClassVar[bool] = True
    """Whether `say` may be called while it works."""
    peer: Peer

    def __init__(self, setup: Setup, approvals: Approvals, conversation: str | None) -> None:
        self.setup, self.approvals, self.turn = setup, approvals, setup.turn
        self.resumes, self.conversation = bool(conversation), conversation or ""
        self.main = Mirror(self.turn)
        self.subagents: dict[str, Mirror] = {}
        """The latest turn of each, by the program's id."""
        self.ending: Outcome | BaseException | None = None
        self.changed = asyncio.Event()
        """Set when there is an `ending`, or the main conversation has moved."""
        self.has_replied = False
        self.parting_seconds: float = 5
        """How long it gets to save its conversation and exit, once its input is closed.
        With 0 it is sent SIGTERM instead."""
        self.tasks: set[asyncio.Task[None]] = set()
        self.followers: set[asyncio.Task[None]] = set()
        self._instructed: Instructed | None = None
        self._warnings = self._steps = 0
        self._tariffs: dict[str, Tariff] = {}

    @abstractmethod
    def command(self) -> tuple[list[str], dict[str, str]]:
        """The arguments to add to the program, and the variables."""

    def terminal_command(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        """The same for its own terminal interface."""
        raise NotImplementedError

    @abstractmethod
    async def open(self) -> None:
        """Start or resume the conversation, and set `conversation`."""

    @abstractmethod
    async def say(self, text: str, attachments: Sequence[Attachment]) -> None:
        """Hand over input. Call `finish` once it and all its subagents have been dealt with."""

    @abstractmethod
    async def stop(self, mirror: Mirror) -> None:
        """Stop the work of one conversation."""

    @abstractmethod
    def notified(self, method: str, params: Data) -> None: ...

    @abstractmethod
    async def requested(self, method: str, params: Data) -> Data: ...

    def caller(self, meta: Data) -> Mirror:
        """The conversation that made an MCP call."""
        return self.main

    def finish(self, ending: Outcome | BaseException) -> None:
        self.ending = self.ending or ending
        self.changed.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something beside the program. If it fails, so does the turn."""

        def ended(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.finish(error)

        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def start_subagent(
        self, id: str, parent: Mirror, name: str, task: str, title: str, *, stoppable: bool = True
    ) -> Mirror:
        mirror = self.subagents[id] = Mirror(self.turn, id, parent)
        request = MirrorRequest(
            task=self.turn.plan.pool.redact(task),
            title=self.turn.plan.pool.redact(title),
            name=name or "subagent",
            conversation=f"{self.turn.session.id} {id}",
            stoppable=stoppable,
        )
        self.followers.add(self.spawn(mirror.follow(request, self._stopped)))
        return mirror

    @property
    def has_live_subagents(self) -> bool:
        return any(not mirror.outcome for mirror in self.subagents.values())

    def preamble(self, instructions: str, *, delivered: bool) -> str:
        """What must go before the input, for a program that keeps its first instructions or takes
        none. `delivered` says whether a new conversation gets them in another way."""
        note = Instructed(hashlib.sha256(instructions.encode()).hexdigest())
        earlier = [e for e in self.turn.events if isinstance(e, Instructed)]
        if self.resumes and earlier[-1:] == [note]:
            return ""
        self._instructed = note
        if not self.resumes and (delivered or not instructions):
            return ""
        heading = "These replace your earlier instructions from Retinue.\n" * self.resumes
        return f"<instructions>\n{heading}{instructions}\n</instructions>\n\n"

    def replied(self, mirror: Mirror) -> None:
        """The model has answered a request, so the program has kept its input."""
        if mirror is self.main and not self.has_replied:
            self.has_replied = True
            if self._instructed:
                self.turn.record(self._instructed)
            self.changed.set()

    def charge(self, mirror: Mirror, usage: Usage, cache_writes: int = 0) -> Usage:
        """Record what a request used, at the price of the conversation's model."""
        if usage.usd is None:
            usage.usd = self._tariff(mirror.model).cost(usage, cache_writes)
        mirror.charge(usage)
        self._steps += usage.requests if mirror is self.main else 0
        return usage

    def uses_model(self, mirror: Mirror, model: str) -> None:
        mirror.model = model
        priced = self.turn.scope.caps_usd
        if priced and not self._tariff(model).known:
            self.finish(
                RetinueError(
                    f"a usd limit needs a price, and none is known for {model or self.title}. Set "
                    "options: {price: {input: ..., output: ...}}, or limit tokens instead."
                )
            )

    def before_request(self, mirror: Mirror) -> None:
        """A tool has returned, so the program is about to ask its model again."""
        self.changed.set()
        if (limit := self.turn.scope.steps) and self._steps >= limit and mirror is self.main:
            self.finish(LimitReached(f"the steps limit of {limit} was reached."))
        self.spawn(self.turn.check_budget())

    def observe(self, name: str, used: float, resets_at: float | None) -> None:
        if self.setup.account:
            self.setup.account.observe([Window(name, used, resets_at, time.time())])

    def warn(self, text: str) -> None:
        if (count := self._warnings) < MAX_WARNINGS:
            self._warnings = count + 1
            self.turn.log(Log("warning", self.turn.plan.pool.redact(text)[:1000]))

    def unreadable(self, error: Exception) -> None:
        self.warn(f"passed over an event of {self.title} that could not be read: {error!r}")

    def _stopped(self, mirror: Mirror) -> None:
        async def stop() -> None:
            with suppress(RpcError):  # it has just ended by itself
                await self.stop(mirror)

        self.spawn(stop())

    def _tariff(self, model: str) -> Tariff:
        if model not in self._tariffs:
            agent, vendor = self.setup.agent, self.setup.vendor
            price = ENGINE_OPTIONS[agent.engine].parse(agent.options).price
            named = ModelDefinition.model_construct(name="model", model=f":{model}", price=price)
            self._tariffs[model] = Tariff(named, vendor.provider if vendor else "unlisted")
        return self._tariffs[model]
