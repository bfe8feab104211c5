"""Getting a reply from one of an agent's models, and waiting out a time in which none answers."""

import asyncio
import dataclasses
import random
import time

from retinue.core.events import Delayed, Log, Reply
from retinue.definitions.models import ModelSettings
from retinue.host.sending import send
from retinue.host.turn import Turn
from retinue.models.families import family_of
from retinue.models.protocol import ContextOverflow, Model, ModelError, Outage, Request

OUTAGE_SECONDS = 600
PAUSE_SECONDS = 10


class Fallbacks:
    def __init__(self, turn: Turn, models: list[Model]) -> None:
        self._turn, self._models = turn, models
        self._failures: list[str] = []
        self._current = 0
        """A model that has failed is left out for the rest of the turn, unless all fail."""

    @property
    def model(self) -> Model:
        return self._models[self._current]

    def keeps_thinking(self, settings: ModelSettings) -> bool:
        """Whether the model is told to think, and would lose its thinking to a change of tools."""
        if not family_of(self.model.name).binds_thinking:
            return False
        settings = settings.over(self.model.settings)
        return bool(settings.thinking_tokens or settings.reasoning_effort not in (None, "none"))

    async def reply(self, request: Request) -> Reply:
        began = time.monotonic()
        while True:
            outages: list[Outage] = []
            try:
                return await self._first_reply(request, outages)
            except ModelError as error:
                if isinstance(error, ContextOverflow) or not outages:
                    raise
                left = began + OUTAGE_SECONDS - time.monotonic()
                if all((outage.wait or 0) > OUTAGE_SECONDS for outage in outages):
                    raise
                if left <= 0:
                    message = f"{outages[0]} It has failed for {OUTAGE_SECONDS / 60:g} minutes."
                    raise ModelError(message) from None
            await self._pause(outages[0], left)
            self._failures.clear()
            self._current, request = 0, dataclasses.replace(request, retries=0)

    async def _first_reply(self, request: Request, outages: list[Outage]) -> Reply:
        """`outages` gets the failures that are worth waiting for."""
        settings = request.settings
        while True:
            try:
                return await send(self._turn, self.model, request)
            except ContextOverflow:
                raise
            except ModelError as error:
                if isinstance(error, Outage) and (error.has_answered or self._has_replied()):
                    outages.append(error)
                if self._current + 1 == len(self._models):
                    error.args = (" Then ".join([*self._failures, str(error)]),)
                    raise
                self._failures.append(str(error))
                self._current += 1
                self._turn.log(Log("warning", f"{error} Falling back to {self.model.name}."))
            finally:
                request.settings = settings

    def _has_replied(self) -> bool:
        """In this session, perhaps to an earlier process."""
        replies = (event for event in self._turn.events if isinstance(event, Reply))
        return any(reply.model == self.model.name for reply in replies)

    async def _pause(self, outage: Outage, left: float) -> None:
        """It raises `TimeoutError` when the turn's own time is up."""
        turn = self._turn
        pause = min(left, max(outage.wait or 0, PAUSE_SECONDS * random.uniform(0.5, 1.5)))
        now = time.time()
        turn.record(Delayed(turn.plan.pool.redact(str(outage)), now + pause, now + left))
        limit = turn.scope.turn_seconds
        async with asyncio.timeout(limit and limit - turn.activity.seconds):
            await asyncio.sleep(pause)
