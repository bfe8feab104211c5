"""What engines and tools see of an earlier tree that a turn takes work from.

`retinue.engines.reuse` is behind it, and is imported only by a run that reuses.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Protocol

from retinue.core.attachments import Attachment
from retinue.core.events import Aside, Call, Item, Message, Reply, StepEnded, ToolResult
from retinue.core.interactions import Answer, Interaction
from retinue.core.prompts import StoredPrompt, ToolSpec


class Interruption(BaseException):
    """Leaves an engine. It is no `Exception`, so that no tool or middleware swallows it."""


class ReusableTool(Protocol):
    aliases: tuple[str, ...]
    idempotent: bool
    read_only: bool

    @property
    def changes_files(self) -> bool: ...

    @property
    def acts_on_tree(self) -> bool: ...


class Reuse(Protocol):
    async def reply(
        self, hash: str, prompt: StoredPrompt, items: Sequence[Item]
    ) -> Reply | Aside | None:
        """What the earlier tree got for a request that means the same. An `Aside` is a failure."""

    async def result(
        self, call: Call, tool: ReusableTool | None, repeats: int
    ) -> ToolResult | None:
        """None if the call is to be made. `repeats` is how often middleware has made it already."""

    def answer(self, call: Call) -> Answer | None:
        """What a person said to a call that only acts on the tree, if that still holds."""

    def attached(self, call_id: str, key: str) -> tuple[Attachment, ...]:
        """What the same delegation, whose turn has this key, read and fetched for its child."""

    async def read_mail(self) -> list[Message]:
        """As `Turn.read_mail`, but each message arrives at the step that it did before."""

    async def step(self, step: StepEnded) -> StepEnded | None:
        """How a step with this name and these inputs ended."""

    async def question(self, step: StepEnded, asked: Interaction) -> StepEnded | None:
        """What a person said to the same question of a workflow's, if that still holds."""

    def served_tools(self, server: str) -> list[ToolSpec]:
        """What an MCP server offered."""

    @property
    def ranks(self) -> Mapping[str, int]:
        """By key, the order in which a workflow's calls and steps ended."""

    @property
    def parted(self) -> "asyncio.Future[None]":
        """Done once any work of the tree is done for real in this process."""
