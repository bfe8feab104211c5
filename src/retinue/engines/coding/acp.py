"""Any program that speaks the Agent Client Protocol, as an agent."""

import json
import shutil
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from retinue.core.attachments import Attachment
from retinue.core.events import UsageReported
from retinue.core.outcomes import Outcome, Usage
from retinue.definitions.engine_options import AcpOptions
from retinue.engines.coding import turns
from retinue.engines.coding.acp_permissions import actions_of, wanted_by
from retinue.engines.coding.approvals import Approvals
from retinue.engines.coding.checks import check, check_plugins
from retinue.engines.coding.client import Client, ConversationLost, UsageLimit
from retinue.engines.coding.mirrors import Mirror
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.team import SERVER
from retinue.engines.coding.wire import Data, RpcError, unknown
from retinue.errors import Refused
from retinue.host.turn import Turn
from retinue.tools.extensions import ServerSettings
from retinue.tools.permissions import Denied, doubt_about

__all__ = ["check", "run"]

PROTOCOL_VERSION = 1

# The names that programs commonly give their modes, in order of preference.
_ASKING = ("default", "ask", "read-only")
_MODES = {"read-only": ("read-only", "plan", *_ASKING)}


async def run(turn: Turn) -> Outcome:
    return await turns.run(turn, AcpAgent)


class AcpAgent(Client):
    title = "the ACP agent"
    steers = False

    def __init__(self, setup: Setup, approvals: Approvals, conversation: str | None) -> None:
        super().__init__(setup, approvals, conversation)
        check_plugins(setup.extensions, "acp")
        self._can: Data = {}
        self._preamble = ""
        self._prompted = False
        """Until then, updates only replay an earlier conversation."""
        self._chunks: dict[Mirror, tuple[list[str], list[str]]] = {}
        self._calls: dict[tuple[Mirror, str], Data] = {}
        """What is known of each tool call, which arrives in parts."""
        self._announced: dict[str, Data] = {}
        self._totals: dict[str, Usage] = {}
        """By conversation, the last running total, which may be from an earlier turn."""
        for event in self.turn.events:
            if isinstance(event, UsageReported):
                self._totals[event.conversation] = event.total
        self._reports_totals = False
        self._answer: Outcome | None = None
        self._resets_at: float | None = None

    def command(self) -> tuple[list[str], dict[str, str]]:
        return [], {}

    async def open(self) -> None:
        ours: Data = {"subagents": {}, "elicitation": {"form": {}}}
        hello = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": ours}
        agent = await self.peer.request("initialize", hello)
        if (version := agent.get("protocolVersion")) != PROTOCOL_VERSION:
            raise Refused(f"{self.title} speaks version {version} of the protocol, and not 1.")
        self._can = agent.get("agentCapabilities") or {}
        can = self._can.get("sessionCapabilities") or {}
        wanted: Data = {
            "cwd": self.setup.boundary.workspace,
            "mcpServers": [self._server(server) for server in self.setup.servers],
        }
        told = "\n\n".join(filter(None, (self.setup.instructions, self.setup.skill_listing)))
        if told and can.get("systemPrompt") is not None:
            wanted["systemPrompt"] = {"mode": "append", "content": [{"type": "text", "text": told}]}
        else:  # it would ignore a system prompt without a word
            self._preamble = self.preamble(told, delivered=False)
        if self.resumes:
            session = await self._resume(wanted, can)
        else:
            session = await self.peer.request("session/new", wanted)
            self.conversation = session["sessionId"]
        self.main.id = self.conversation
        await self._configure(session)
        self.uses_model(self.main, self.setup.model or "")

    async def say(self, text: str, attachments: Sequence[Attachment]) -> None:
        if attachments and not (self._can.get("promptCapabilities") or {}).get("image"):
            raise Refused(f"{self.title} takes no images.")
        self._prompted = True
        prompt = [{"type": "text", "text": self._preamble + text}, *map(_block, attachments)]
        self.spawn(self._prompt(prompt))

    async def stop(self, mirror: Mirror) -> None:
        self.peer.notify("session/cancel", {"sessionId": mirror.id})
        self._finish_if_quiet()

    def notified(self, method: str, params: Data) -> None:
        if method == "session/update" and self._prompted:
            self._update(self._speaker(params), params["update"])
        elif method == "quota/status_update":
            meters = (meter for pool in params["pools"] for meter in pool["meters"])
            spent = (m for m in meters if m.get("status") == "exceeded" and m.get("resetsAt"))
            resets = (datetime.fromisoformat(meter["resetsAt"]).timestamp() for meter in spent)
            self._resets_at = max(resets, default=None)
        elif method == "$/cancel_request":
            self.peer.withdraw(params["requestId"])

    async def requested(self, method: str, params: Data) -> Data:
        if method == "elicitation/create" and "requestedSchema" in params:
            mirror = self.subagents.get(params.get("sessionId", ""), self.main)
            return await self.approvals.elicit(mirror, params["message"], params["requestedSchema"])
        if method != "session/request_permission":
            raise unknown(method)
        mirror = self._speaker(params)
        call = self._tool_call(mirror, params["toolCall"], begins=True)
        approved = self._is_ours(call)
        if not approved:
            wanted = wanted_by(self.turn, _name(call), _arguments(call), call)
            approved = (await self.approvals.approve(mirror, call["toolCallId"], wanted)).approved
            call["was asked"] = True
        # "Always" would let later calls through unseen.
        for option in params["options"]:
            if option["kind"] == ("allow_once" if approved else "reject_once"):
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _resume(self, wanted: Data, can: Data) -> Data:
        if can.get("resume") is None and not self._can.get("loadSession"):
            raise ConversationLost(f"{self.title} can neither resume nor load a session.")
        method = "session/load" if can.get("resume") is None else "session/resume"
        try:
            return await self.peer.request(method, wanted | {"sessionId": self.conversation})
        except RpcError as error:
            raise ConversationLost(str(error)) from None

    async def _configure(self, session: Data) -> None:
        options, mode = AcpOptions.parse(self.setup.agent.options), self.turn.scope.permission_mode
        offered = {option["id"]: option for option in session.get("configOptions") or ()}
        by_category = {option.get("category"): id for id, option in offered.items()}
        modes = [each["id"] for each in (session.get("modes") or {}).get("availableModes", ())]
        chosen, at = dict(options.config), {"sessionId": self.conversation}
        if model := self.setup.model:
            if "model" not in by_category:
                raise Refused(f'{self.title} offers no choice of model. Remove "model".')
            chosen[by_category["model"]] = model
        # We approve what the permission mode allows, so the program should always ask.
        known = modes or _choices(offered.get(by_category.get("mode"), {}))
        usual = next((name for name in _MODES.get(mode, _ASKING) if name in known), None)
        own_mode = options.modes.get(mode, usual)
        try:
            if own_mode and not modes and "mode" in by_category:
                chosen[by_category["mode"]] = own_mode
            elif own_mode:
                await self.peer.request("session/set_mode", at | {"modeId": own_mode})
            for id, value in chosen.items():
                setting = at | {"configId": id, "value": value}
                await self.peer.request("session/set_config_option", setting)
        except RpcError as error:
            raise Refused(f"{self.title} refused its model, mode or options: {error}") from None

    def _server(self, server: ServerSettings) -> Data:
        def pairs(values: dict[str, str]) -> list[Data]:
            return [{"name": name, "value": value} for name, value in values.items()]

        if not server.url:
            program = shutil.which(server.argv[0]) or server.argv[0]
            started = {"command": program, "args": server.argv[1:], "env": pairs(server.env)}
            return {"name": server.name, **started}
        type = "sse" if server.sse else "http"
        if not (self._can.get("mcpCapabilities") or {}).get(type):
            raise Refused(f'{self.title} cannot reach the MCP server "{server.name}" by {type}.')
        remote = {"type": type, "url": server.url, "headers": pairs(server.headers)}
        return {"name": server.name, **remote}

    async def _prompt(self, prompt: list[Data]) -> None:
        try:
            ended = await self.peer.request(
                "session/prompt", {"sessionId": self.conversation, "prompt": prompt}
            )
        except RpcError as error:
            self._flush(self.main)
            limit = UsageLimit(self._resets_at) if self._resets_at else None
            self.finish(limit or Outcome("api-error", error=str(error)))
            return
        if ended.get("usage") and not self._reports_totals:
            self.charge(self.main, _usage(ended["usage"]))
        self._answer = self._outcome(self.main, ended["stopReason"])
        self.main.rest(True)
        self._finish_if_quiet()

    def _finish_if_quiet(self) -> None:
        if self._answer and not (self._answer.kind == "result" and self.has_live_subagents):
            self.finish(self._answer)

    def _outcome(self, mirror: Mirror, reason: str | None) -> Outcome:
        self._flush(mirror)
        if reason in ("end_turn", None):
            return Outcome("result", mirror.last_text)
        error = f"{self.title} stopped: {reason}."
        if reason in ("max_tokens", "max_turn_requests"):
            return Outcome("limit-reached", mirror.last_text, error)
        return Outcome("abandoned" if reason == "cancelled" else "failed", mirror.last_text, error)

    def _speaker(self, params: Data) -> Mirror:
        id = params["sessionId"]
        return self.main if id == self.conversation else self.subagents[id]

    def _update(self, mirror: Mirror, update: Data) -> None:
        match kind := update["sessionUpdate"]:
            case "agent_message_chunk" | "agent_thought_chunk":
                self.replied(mirror)
                text, thought = update["content"].get("text", ""), kind == "agent_thought_chunk"
                self._chunks.setdefault(mirror, ([], []))[thought].append(text)
                mirror.stream(text, "reasoning" if thought else "text")
            case "tool_call" | "tool_call_update":
                self.replied(mirror)
                self._tool_call(mirror, update, begins=False)
            case "subagent_update":
                self._subagent(mirror, update)
            case "usage_update" if update.get("cumulativeUsage"):
                self._used(mirror, _usage(update["cumulativeUsage"]))

    def _flush(self, mirror: Mirror) -> None:
        text, thoughts = self._chunks.pop(mirror, ([], []))
        mirror.reply("".join(text), "".join(thoughts))

    def _tool_call(self, mirror: Mirror, update: Data, *, begins: bool) -> Data:
        """A call is recorded once it is under way, since its input may come after its name."""
        id, given = update["toolCallId"], {k: v for k, v in update.items() if v is not None}
        call = self._calls.setdefault((mirror, id), {"first title": update.get("title")})
        call |= given
        self._flush(mirror)
        status = call.get("status")
        if (begins or status not in (None, "pending")) and not self._is_ours(call):
            mirror.call(id, _name(call), _arguments(call))
        if status in ("completed", "failed"):
            del self._calls[mirror, id]
            if status == "completed" and not call.get("was asked") and not self._keeps_rules(call):
                return call
            mirror.result(id, _output(call), error=status == "failed")
            self.before_request(mirror)
        return call

    def _keeps_rules(self, call: Data) -> bool:
        """A call that it did not ask about cannot be prevented, so the turn ends there."""
        try:
            doubt_about(self.turn.scope, actions_of(_name(call), _arguments(call), call))
        except Denied as denial:
            error = (
                f"{self.title} called {_name(call)} without asking, against the rule {denial.rule}."
            )
            self.parting_seconds = 0
            self.finish(
                Outcome("failed", error=f"{error} Set the program to ask about such calls.")
            )
            return False
        return True

    def _is_ours(self, call: Data) -> bool:
        """Whether it calls the team's server, which records and gates its own calls."""
        spellings = ("{}_{}", "mcp__{}__{}", "mcp.{}.{}", "{}/{}")
        names = {each.format(SERVER, tool) for each in spellings for tool in self.setup.team}
        named = call.get("name") or call["first title"]
        return named in names and call.get("kind") in (None, "other")

    def _subagent(self, parent: Mirror, update: Data) -> None:
        id, mirror = update["sessionId"], self.subagents.get(update["sessionId"])
        known = self._announced.setdefault(id, {})
        was = (known.get("state") or {}).get("state")
        known |= update
        state = known.get("state") or {}
        if not mirror or (was == "idle" and state.get("state") == "running"):
            title = known.get("title") or ""
            stoppable = (known.get("capabilities") or {}).get("cancel") is not None
            task = known.get("description") or title
            mirror = self.start_subagent(id, parent, title, task, title, stoppable=stoppable)
        if state.get("state") == "idle":
            mirror.end(self._outcome(mirror, state.get("stopReason")))
            self._finish_if_quiet()

    def _used(self, mirror: Mirror, total: Usage) -> None:
        before, self._totals[mirror.id] = self._totals.get(mirror.id, Usage()), total
        self._reports_totals = True
        self.turn.record(UsageReported(mirror.id, total))
        if total.tokens < before.tokens:  # it has begun to count again
            before = Usage()
        if total.tokens > before.tokens:
            inputs = max(0, total.input_tokens - before.input_tokens)
            cached = max(0, total.cached_tokens - before.cached_tokens)
            self.charge(mirror, Usage(inputs, total.tokens - before.tokens - inputs, cached, 1))


def _name(call: Data) -> str:
    return str(call.get("name") or call["first title"] or call.get("kind") or "tool")[:200]


def _arguments(call: Data) -> Data:
    given: Any = call.get("rawInput") or {}
    return given if isinstance(given, dict) else {"input": given}


def _output(call: Data) -> str:
    parts = (each.get("content", {}).get("text") for each in call.get("content") or ())
    raw = call.get("rawOutput")
    return "\n".join(filter(None, parts)) or (json.dumps(raw) if raw else call["status"])


def _choices(option: Data) -> list[str]:
    groups = option.get("options") or ()
    return [each["value"] for group in groups for each in group.get("options", [group])]


def _usage(used: Data) -> Usage:
    outputs = (used.get("outputTokens") or 0) + (used.get("thoughtTokens") or 0)
    outputs = min(outputs, used["totalTokens"])
    return Usage(used["totalTokens"] - outputs, outputs, used.get("cachedReadTokens") or 0, 1)


def _block(attachment: Attachment) -> Data:
    if attachment.url:
        return {"type": "resource_link", "uri": attachment.url, "name": "image"}
    return {"type": "image", "mimeType": attachment.media_type, "data": attachment.as_base64()}
