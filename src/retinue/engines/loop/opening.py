"""What every conversation of an agent begins with, worked out once for all its sessions."""

import msgspec

from retinue.core.events import Message, Reply
from retinue.core.prompts import StoredPrompt
from retinue.core.values import to_json
from retinue.definitions.agents import Persona
from retinue.engines.loop.answers import Answers, answers_of
from retinue.engines.loop.history import tokens_of
from retinue.host.turn import Turn
from retinue.tools.selection import is_served
from retinue.tools.tool import Tool


class HashedPrompt(msgspec.Struct):
    parts: object
    """All that it was made from, in a form that is quick to compare."""
    prompt: StoredPrompt
    content: bytes
    hash: str


class Opening(msgspec.Struct):
    answers: Answers
    system: str
    """Without the part that comes from the run."""
    preset: tuple[Message | Reply, ...]
    preset_tokens: int
    tool_characters: int
    may_hand_off: bool
    is_served: bool
    """Some of its tools come from servers, and so may change."""
    usual_prompt: HashedPrompt | None = None
    """The latest that held nothing of one run's own."""


def opening_of(turn: Turn, tools: dict[str, Tool]) -> Opening:
    plan, target, agent = turn.plan, turn.target, turn.target.agent
    assert agent
    has_servers = is_served(plan, agent)

    def build() -> Opening:
        answers, persona = answers_of(plan, target), plan.definitions.find(Persona, agent.persona)
        parts = (
            persona.system_prompt if persona else "",
            agent.system_prompt,
            *(tool.instructions for tool in tools.values()),
            answers.instructions(),
        )
        preset = tuple(
            Message(line.content) if line.role == "user" else Reply("preset", line.content)
            for line in (persona.preset_dialogue if persona else ())
        )
        return Opening(
            answers,
            "\n\n".join(filter(None, parts)),
            preset,
            sum(map(tokens_of, preset)),
            len(to_json([(t.name, t.description, t.parameters) for t in tools.values()])),
            bool(plan.definitions.handoffs(target)),
            has_servers,
        )

    key = ("opening", turn.session.target, turn.session.team, agent.name)
    return build() if has_servers else plan.lasting(key, build)
