"""Deciding what a program asks for: by the permission mode, or else by asking a person."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.events import AnswerUsed
from retinue.core.interactions import Action, Answer, Interaction, Question
from retinue.core.values import storable
from retinue.engines.coding.mirrors import Mirror, new_id
from retinue.engines.coding.wire import Data
from retinue.errors import Refused
from retinue.host import asking
from retinue.host.turn import Turn
from retinue.journal.transaction import Transaction
from retinue.tools import permissions
from retinue.tools.permissions import Effect
from retinue.workspace.boundary import resolved, within

_WORD = r"""(?:[\w./:=,@%+-]|'[^']*'|"(?:[^"$`\\]|\\.)*")+"""
_RETURN = re.compile(
    rf"\s*retinue +session +return(?: +{_WORD})+"
    r"(?: *<< *'(\w+)'\n(?:(?!\1\n)[^\n]*\n)*\1)?\s*",
    re.DOTALL,
)
"""One command, with nothing in it that a shell would expand or run."""

_ALLOWED = Answer(True)
_GONE = Answer(False, "The subagent was stopped.")


@dataclass
class Wanted:
    """A call that a program asks permission for."""

    tool: str
    arguments: Data
    actions: Sequence[Action]
    effect: Effect = "other"
    why: str = ""
    diff: str | None = None
    confirm: bool = False
    """The program's own settings say that a person must be asked."""


def is_return(actions: Sequence[Action]) -> bool:
    return all(each.tool == "shell" and _RETURN.fullmatch(each.subject) for each in actions)


def edits(paths: Sequence[str]) -> list[Action]:
    return [Action("edit_file", path, ("write_file",)) for path in paths]


def edit_effect(turn: Turn, paths: Sequence[str]) -> Effect:
    """Whether changing these is an ordinary edit. Git's own files can run commands."""
    workspace = resolved(turn.scope.workspace)
    places = [resolved(path, workspace) for path in paths]
    inside = (
        within(p, workspace) and ".git" not in Path(p[len(workspace) :]).parts for p in places
    )
    return "edit" if places and all(inside) else "other"


class Approvals:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._unused: dict[str, tuple[str, Answer]] = {}

    async def recover(self) -> bool:
        """Await what an earlier process left open, and keep each answer for the same request.

        Returns whether one of them is an approval.
        """
        turn = self._turn
        used = {event.key for event in turn.events if isinstance(event, AnswerUsed)}
        for key, asked, answer in await turn.read(self._asked_earlier):
            if not answer and asked.session_id == turn.session.id:
                answer = await asking.ask(turn, key, asked)
            if answer and answer.by != "runtime" and key not in used:
                self._unused[_gist(asked)] = key, answer
        return any(answer.approved for _, answer in self._unused.values())

    async def approve(self, mirror: Mirror, call: str, wanted: Wanted) -> Answer:
        scope, agent, tool = self._turn.scope, self._turn.target.agent, wanted.tool
        actions = wanted.actions or [Action(tool)]
        if is_return(actions):
            if mirror.parent:
                return Answer(False, "A subagent does not return for its session. Just answer.")
            return _ALLOWED
        try:
            doubt = permissions.doubt_about(scope, actions)
        except permissions.Denied as denial:
            return Answer(False, str(denial))
        if scope.permission_mode == "read-only" and wanted.effect not in (None, "web"):
            return Answer(False, f"Denied: this session is read-only, and {tool} is not.")
        confirm = wanted.confirm or doubt or (agent and tool in agent.confirm_before)
        if not confirm and permissions.is_free(scope, actions, wanted.effect):
            return _ALLOWED
        if scope.permission_mode == "read-only":
            return Answer(False, f"Denied: this session is read-only, and {tool} needs approval.")
        known = mirror.calls.get(call)
        why = f"{wanted.why} {doubt}".strip()
        draft = Interaction("approval", why, tool, wanted.arguments, diff=wanted.diff)
        draft.call_id = known.id if known else None
        draft = permissions.approval(scope, draft, actions)
        answer = await self._ask(mirror, draft)
        if answer.approved:
            return answer
        return replace(answer, comment=f"Denied, so it did not run. {answer.comment}".strip())

    async def form(self, mirror: Mirror, prompt: str, questions: list[Question]) -> Answer:
        return await self._ask(mirror, Interaction("form", prompt, questions=tuple(questions)))

    async def elicit(self, mirror: Mirror, prompt: str, schema: Data) -> Data:
        """Answer a form that is given as MCP and ACP give it."""
        fields, required = schema.get("properties") or {}, schema.get("required") or ()
        questions = [_question(id, field, id in required) for id, field in fields.items()]
        answer = await self.form(mirror, prompt, questions)
        if not answer.approved:
            return {"action": "decline"}
        content = {id: _typed(value, fields[id]) for id, value in answer.values.items()}
        return {"action": "accept", "content": content}

    async def _ask(self, mirror: Mirror, draft: Interaction) -> Answer:
        if not (turn := await mirror.live_turn()):
            return _GONE
        text = turn.plan.pool.redact(storable(json.dumps(draft.to_data(), ensure_ascii=False)))
        draft = msgspec.json.decode(text, type=Interaction)
        key, answer = self._unused.pop(_gist(draft), (new_id(), None))
        try:
            with mirror.paused():
                answer = answer or await asking.ask(turn, key, draft)
        except Refused:
            return _GONE
        except asyncio.CancelledError:
            if not turn.goes_on_later:  # else it waits for the next owner
                asking.withdraw(turn, key, "the program no longer asks.")
            raise
        await self._turn.record(AnswerUsed(key))
        return answer

    def _asked_earlier(self, tx: Transaction) -> list[tuple[str, Interaction, Answer | None]]:
        me = self._turn.session

        def is_ours(id: str) -> bool:
            session = tx.session(id)
            return id == me.id or (session.kind == "subagent" and is_ours(session.parent or ""))

        earlier = tx.interactions.asked_since(me.root, self._turn.row.started or 0)
        return [(key, asked, answer) for key, asked, answer in earlier if is_ours(asked.session_id)]


def _gist(asked: Interaction) -> str:
    """What is asked, without the words that a model puts around a command."""
    arguments = dict(asked.arguments or {})
    if asked.tool == "Bash":
        arguments.pop("description", None)
    questions = [question.to_data() for question in asked.questions]
    return json.dumps([asked.tool, arguments, questions], sort_keys=True)


def _question(id: str, field: Data, required: bool) -> Question:
    label, many = field.get("title") or field.get("description") or id, field.get("type") == "array"
    item = field.get("items", {}) if many else field
    titled = item.get("oneOf") or item.get("anyOf") or ()
    options = tuple(map(str, item.get("enum") or [choice["const"] for choice in titled]))
    if field.get("type") == "boolean":
        options = ("true", "false")
    if not options:
        return Question(id, label, required=required)
    return Question(id, label, "multiselect" if many else "select", options, required)


def _typed(value: str | list[str], field: Data) -> Any:
    if isinstance(value, str) and field.get("type") in ("boolean", "integer", "number"):
        return json.loads(value)
    return value
