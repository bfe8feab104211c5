"""How Claude is told to think and sample, which is the same whoever serves it."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import msgspec

from retinue.core.events import Item, Reply
from retinue.models.families import Family, budget_for, effort_for, family_of
from retinue.models.protocol import Prompt

ANSWER_TOKENS = 16_384
SMALLEST_BUDGET = 1024


class Sampling(msgspec.Struct):
    max_tokens: int
    thinking: dict[str, Any] | None = None
    effort: str | None = None
    temperature: float | None = None
    top_p: float | None = None


def sampling(prompt: Prompt, family: Family) -> Sampling:
    """`reasoning_effort` and `thinking_tokens` each become the form that the model takes."""
    settings = prompt.settings
    budget, effort = settings.thinking_tokens, settings.reasoning_effort
    if family.thinking == "none" or effort == "none" or prompt.forces_call:
        budget = effort = None
    elif family.thinking == "budget" or (family.thinking == "either" and budget):
        budget, effort = budget or (budget_for(effort) if effort else None), None
    else:
        budget, effort = None, effort or (effort_for(budget) if budget else None)
    if budget and _began_without_thinking(prompt.items):
        budget = None
    usual = ANSWER_TOKENS + (budget or 0)
    chosen = Sampling(settings.max_tokens or min(usual, family.max_output or usual))
    if budget:
        if budget >= chosen.max_tokens:  # the thinking is part of it, and must leave an answer
            budget = chosen.max_tokens // 2
        if chosen.max_tokens > SMALLEST_BUDGET:
            chosen.thinking = {"type": "enabled", "budget_tokens": max(budget, SMALLEST_BUDGET)}
    elif effort:
        chosen.thinking = {"type": "adaptive", "display": "summarized"}
        chosen.effort = _effort(effort, family)
    if family.sampling and not chosen.thinking:
        if settings.temperature is None:  # it takes one or the other
            chosen.top_p = settings.top_p
        else:
            chosen.temperature = min(settings.temperature, 1)
    return chosen


def cache_mark(prompt: Prompt, kind: str = "ephemeral") -> dict[str, str]:
    return {"type": kind, "ttl": "1h"} if prompt.settings.cache_life == "long" else {"type": kind}


def _began_without_thinking(items: Sequence[Item]) -> bool:
    """A run of tool calls must open with thinking if there is to be any, as after a forced call or
    another model's it does not."""
    replies = (item for item in reversed(items) if isinstance(item, Reply))
    calling = list(takewhile(lambda reply: reply.calls, replies))
    if not calling:
        return False
    return not calling[-1].opaque or family_of(calling[-1].model).maker != "anthropic"


def _effort(word: str, family: Family) -> str:
    if word == "xhigh" and family.thinking == "either":
        return "max"
    return "low" if word == "minimal" else word
