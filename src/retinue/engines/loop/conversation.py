"""One agent's requests to its model: the prompt, fallback models, and staying in the window."""

import itertools

import msgspec

from retinue.core.attachments import content_hash
from retinue.core.events import Compacted, Item, Log, Message, Reply
from retinue.core.values import to_json
from retinue.definitions.agents import Persona
from retinue.engines.loop import compaction
from retinue.engines.loop.answers import answers_of
from retinue.engines.loop.history import History, attachments_of, tokens_of
from retinue.host.turn import Turn
from retinue.models.prefix import Prefix
from retinue.models.protocol import ContextOverflow, ModelError, Request
from retinue.tools.paging import read_result
from retinue.tools.selection import select_tools
from retinue.tools.tool import Tool
from retinue.tree.budgets import LimitReached

COMPACT_AT = 0.8
OVERFLOW_ATTEMPTS = 3


class Conversation:
    @classmethod
    async def open(cls, turn: Turn) -> "Conversation":
        model = turn.plan.model(turn.scope.model, turn.scope.vaults)
        sees_images = not model.name.startswith("local:")
        return cls(turn, await select_tools(turn, images=sees_images))

    def __init__(self, turn: Turn, tools: dict[str, Tool]) -> None:
        assert turn.target.agent
        self.turn, self.agent, self._tools = turn, turn.target.agent, tools
        names = (turn.scope.model, *self.agent.fallback_models)
        self._models = [turn.plan.model(name, turn.scope.vaults) for name in names]
        windows = filter(None, (turn.scope.context_tokens, self._models[0].context_tokens))
        turn.window = self._window = min(windows, default=None)
        self._prefix = Prefix()
        self._prompts: dict[bool, str] = {}
        self.history = History(turn.events, self._window)
        self.answers = answers_of(turn.plan, self.agent)
        persona = turn.plan.definitions.find(Persona, self.agent.persona)
        parts = (
            persona.system_prompt if persona else "",
            self.agent.system_prompt,
            *(tool.instructions for tool in tools.values()),
            self.answers.instructions(),
        )
        self._system = "\n\n".join(filter(None, parts))
        self._preset: list[Item] = [
            Message(line.content) if line.role == "user" else Reply("preset", line.content)
            for line in (persona.preset_dialogue if persona else ())
        ]
        described = to_json([(t.name, t.description, t.parameters) for t in tools.values()])
        self._overhead = (len(self._system) + len(described)) // 4 + sum(
            map(tokens_of, self._preset)
        )

    @property
    def tools(self) -> dict[str, Tool]:
        """`read_result` joins them once there is something to read."""
        return self._tools | {"read_result": read_result()} if self.history.was_cut else self._tools

    async def ask(self, seconds: float, *, may_call: bool = True) -> Reply:
        """The next reply. It compacts first if need be, and again if the provider says so."""
        overflows = 0
        while True:
            try:
                await self._fit(must=overflows > 0)
                items = self.history.items()
                if self.history.has_attachments:
                    await self.turn.load(itertools.chain(*map(attachments_of, items)))
                request = self._request(self._system, [*self._preset, *items], seconds)
                request.tools, request.may_call = list(self.tools.values()), may_call
                request.output_schema, request.prefix = self.answers.schema, self._prefix
                reply = await self._reply(request)
            except ContextOverflow:
                size = self.history.tokens(self._overhead)
                self._window = int(min(self._window or size, size) * 0.7)
                overflows += 1
                if overflows > OVERFLOW_ATTEMPTS or not compaction.split(
                    self.history.items(), self._window
                ):
                    raise
            else:
                reply.prompt, reply.history = self._stored_prompt(), self.history.digest()
                if reply.calls and not may_call:
                    reply.calls, reply.opaque = (), None
                return reply

    def _stored_prompt(self) -> str:
        """The hash of all that a request holds besides its history."""
        was_cut = self.history.was_cut
        if was_cut not in self._prompts:
            prompt = {
                "system": self._system,
                "preset": self._preset,
                "tools": [
                    (tool.name, tool.description, tool.parameters) for tool in self.tools.values()
                ],
                "settings": self.agent.model_settings.to_data(),
                "output_schema": self.answers.schema,
            }
            content = msgspec.json.encode(prompt)
            self._prompts[was_cut] = content_hash(content)
            self.turn.keep_prompt(self._prompts[was_cut], content)
        return self._prompts[was_cut]

    def _request(self, system: str, items: list[Item], seconds: float) -> Request:
        turn, settings = self.turn, self.agent.model_settings
        return Request(
            system, items, (), settings, seconds=seconds, admit=turn.check_budget, emit=turn.emit
        )

    async def _reply(self, request: Request) -> Reply:
        """A model that has failed is left out for the rest of the turn."""
        settings = request.settings
        while True:
            try:
                return await self._models[0].reply(request)
            except ModelError as error:
                if isinstance(error, ContextOverflow) or len(self._models) == 1:
                    raise
                del self._models[0]
                request.settings = settings
                self.turn.log(Log("warning", f"{error} Falling back to {self._models[0].name}."))

    async def _fit(self, *, must: bool) -> None:
        window, items = self._window, self.history.items()
        if not window or (not must and self.history.tokens(self._overhead) < window * COMPACT_AT):
            return
        if cut := compaction.split(items, window):
            text = compaction.transcript(items[:cut], window)
            request = self._request(
                compaction.INSTRUCTIONS, [Message(text)], self.turn.step_seconds
            )
            request.emit = None
            reply = await self._reply(request)
            task = self.turn.task if not any(i.text == self.turn.task for i in items[cut:]) else ""
            summary = compaction.opening(reply.text or text, task, window)
            kept, was_cut = len(items) - cut, self.history.was_cut
            await self.turn.record(Compacted(summary, kept, reply.usage, reply.seconds, was_cut))
            self.turn.shorten_history(compaction.turns_back(self.turn.events, kept))
        limit, size = self.turn.scope.context_tokens, self.history.tokens(self._overhead)
        if limit and size > limit:
            raise LimitReached(
                f"a request of about {size:,} tokens passes the context_tokens limit of {limit:,}."
            )
