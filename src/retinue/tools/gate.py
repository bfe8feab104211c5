"""What stands between a call and its tool: the deny rules, and a person's approval."""

from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.events import Call
from retinue.core.interactions import Action, Interaction
from retinue.core.values import to_json
from retinue.host import asking
from retinue.host.turn import Turn
from retinue.threads import call_any
from retinue.tools import permissions
from retinue.tools.tool import Tool, ToolContext, ToolError


class Gate:
    """For one call of the model's. Middleware may bring it here several times, in several forms."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._questions = 0
        self._approved: tuple[str, object] | None = None
        self.approval: Interaction | None = None
        """The last question that was approved, as it was stored when it was first asked."""
        self.edit = ""
        """What the model is told, if a person changed the arguments."""

    async def passed(self, tool: Tool, call: Call, parsed: Any) -> Call:
        """The call as it may run, which is exactly what a person approved. A denial raises."""
        turn, given = self._turn, msgspec.json.decode(call.arguments)
        doubt = self.require_not_denied(tool, parsed)
        if (call.name, given) == self._approved:
            return call
        key = f"{call.id} {self._questions}" if self._questions else call.id
        asked = None
        if turn.row.epoch:  # a question stands, even if its condition no longer holds
            asked = await turn.read(lambda tx: tx.interactions.with_key(turn.session.id, key))
        if not asked:
            if not (doubt or await self._needs_approval(tool, call, parsed)):
                return call
            asked = await self._question(tool, call, parsed, doubt)
        self._questions += 1
        earlier = turn.reuse.answer(call) if turn.reuse and tool.acts_on_tree else None
        answer = earlier or await asking.ask(turn, key, asked)
        if not answer.approved:
            denial = f"Denied, so the tool did not run. {answer.comment}".strip()
            raise ToolError(denial, code=permissions.Denied.code)

        approved = asked.arguments if answer.arguments is None else answer.arguments
        self._approved, self.approval = (call.name, approved), asked
        if answer.arguments is not None:
            note = f"A person changed the arguments to {to_json(approved)}. {answer.comment}"
            self.edit = f"[{note.strip()}]"
        return call if approved == given else replace(call, arguments=to_json(approved))

    def require_not_denied(self, tool: Tool, parsed: Any) -> str:
        """If a deny rule might match, it gives what to tell the person."""
        return permissions.doubt_about(self._turn.scope, _actions(tool, parsed))

    async def _needs_approval(self, tool: Tool, call: Call, parsed: Any) -> bool:
        if not permissions.is_free(self._turn.scope, _actions(tool, parsed), tool.effect):
            return True
        if not callable(tool.confirm):
            return tool.confirm
        # As the function would get them, with its defaults and types: "900" is 900.
        fields = type(parsed).model_fields.items()
        arguments = {field.alias or name: getattr(parsed, name) for name, field in fields}
        turn, context = self._turn, await self._turn.context()
        with turn.sponsor(context):
            given = ToolContext(turn, call.id, context.deps)
            return bool(await call_any(tool.confirm, given, arguments))

    async def _question(self, tool: Tool, call: Call, parsed: Any, doubt: str) -> Interaction:
        turn, shown = self._turn, msgspec.json.decode(call.arguments)
        draft = Interaction("approval", doubt, call.name, shown, call_id=call.id)
        draft.parameters = tool.parameters
        if tool.preview:
            permissions.show(turn, draft, await tool.preview(turn, parsed))
        return permissions.approval(turn.scope, draft, _actions(tool, parsed))


def _actions(tool: Tool, parsed: Any) -> list[Action]:
    return [*tool.actions(parsed)] if tool.actions else [Action(tool.name, "", tool.aliases)]
