"""How Claude is told to think and sample, which is the same whoever serves it."""

from dataclasses import dataclass
from typing import Any

from retinue.models.families import Family, budget_for, effort_for
from retinue.models.protocol import Prompt

ANSWER_TOKENS = 16_384
SMALLEST_BUDGET = 1024


@dataclass(slots=True)
class Sampling:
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


def _effort(word: str, family: Family) -> str:
    if word == "xhigh" and family.thinking == "either":
        return "max"
    return "low" if word == "minimal" else word
