"""One agent's requests to its model: the prompt, fallback models, and staying in the window."""

from msgspec.structs import replace

from retinue.definitions.agents import Persona
from retinue.engines.loop import compaction
from retinue.engines.loop.answers import answers_of
from retinue.engines.loop.history import History, tokens_of
from retinue.journal.events import Compacted, Item, Log, Message, Reply, to_json
from retinue.models.prefix import Prefix
from retinue.models.protocol import ContextOverflow, ModelError, Request
from retinue.runtime.budgets import LimitReached
from retinue.runtime.turn import Turn
from retinue.tools.paging import read_result
from retinue.tools.selection import select_tools
from retinue.tools.tool import Tool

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
                return (
                    reply if may_call or not reply.calls else replace(reply, calls=(), opaque=None)
                )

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
            await self.turn.record(Compacted(summary, len(items) - cut, reply.usage, reply.seconds))
        limit, size = self.turn.scope.context_tokens, self.history.tokens(self._overhead)
        if limit and size > limit:
            raise LimitReached(
                f"a request of about {size:,} tokens passes the context_tokens limit of {limit:,}."
            )
