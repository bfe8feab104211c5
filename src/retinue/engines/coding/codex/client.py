"""What Codex's app server says and asks, and what it means for the tree."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from retinue.core.attachments import Attachment
from retinue.core.interactions import Action, Question
from retinue.core.outcomes import Outcome, Usage
from retinue.engines.coding.approvals import Approvals, Wanted
from retinue.engines.coding.checks import check_plugins
from retinue.engines.coding.client import Client, ConversationLost, UsageLimit
from retinue.engines.coding.codex import items, permissions
from retinue.engines.coding.codex.config import TERMINAL_MODES, as_arguments, config, git_folders
from retinue.engines.coding.mirrors import Mirror
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.wire import Data, RpcError, unknown
from retinue.errors import Refused


@dataclass
class _Thread:
    mirror: Mirror
    name: str = ""
    turn: str | None = None
    """The id of the turn under way."""
    tokens: int = 0
    """Its running total, which tells a new usage report from a repeated one."""
    unread: list[str] = field(default_factory=list)
    """Its subagents that ended after it had answered."""


class Codex(Client):
    title = "Codex"

    def __init__(self, setup: Setup, approvals: Approvals, conversation: str | None) -> None:
        super().__init__(setup, approvals, conversation)
        check_plugins(setup.extensions, "codex")
        # It has saved a turn before it reports the end, and lingers if it has MCP servers.
        self.parting_seconds = 0.1
        self._preamble = self.preamble(setup.instructions, delivered=True)
        self._main = _Thread(self.main)
        self._threads: dict[str, _Thread] = {}
        self._early: dict[str, list[tuple[str, Data]]] = {}
        """What a thread said before its parent announced it."""
        self._answer: Outcome | None = None
        self._resets_at: float | None = None

    def command(self) -> tuple[list[str], dict[str, str]]:
        return ["app-server"], {}

    def terminal_command(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        if self.turn.scope.deny:
            raise Refused("Codex's own interface cannot keep deny rules. Use: retinue request")
        settings = config(self.setup) | TERMINAL_MODES[self.turn.scope.permission_mode]
        if skills := self.setup.skill_listing:
            told = settings.get("developer_instructions", "")
            settings["developer_instructions"] = f"{told}\n\n{skills}".strip()
        arguments, variables = as_arguments(settings)
        resume = ["resume", self.conversation] if self.resumes else []
        return [*resume, "--no-daemon", *arguments, *["--", prompt] * bool(prompt)], variables

    async def open(self) -> None:
        request, us = self.peer.request, {"name": "retinue", "version": "1"}
        await request("initialize", {"clientInfo": us, "capabilities": {"experimentalApi": True}})
        self.peer.notify("initialized", {})
        if skills := self.setup.extensions.all_skills:
            await request("skills/extraRoots/set", {"extraRoots": [s.folder for s in skills]})
        settings = config(self.setup)
        if settings["sandbox_mode"] == "workspace-write":  # every command is approved first
            roots = "sandbox_workspace_write.writable_roots"
            settings[roots] = [
                *settings.get(roots, ()),
                *git_folders(self.setup.boundary.workspace),
            ]
        wanted = {
            "cwd": self.setup.boundary.workspace,
            "approvalPolicy": settings.pop("approval_policy"),
            "approvalsReviewer": settings.pop("approvals_reviewer"),
            "sandbox": settings.pop("sandbox_mode"),
            "model": settings.get("model"),
            "developerInstructions": settings.pop("developer_instructions", None),
            "modelProvider": settings.get("model_provider"),
            "config": settings,
        }
        if self.resumes:
            wanted |= {"threadId": self.conversation, "excludeTurns": True}
        try:
            started = await request("thread/resume" if self.resumes else "thread/start", wanted)
        except RpcError as error:
            if "no rollout found" in str(error):
                raise ConversationLost(str(error)) from None
            raise Refused(f"Codex could not start: {error}") from None
        if started["approvalPolicy"] != wanted["approvalPolicy"]:
            raise Refused(f"this Codex would not ask as told, but {started['approvalPolicy']}.")
        self.conversation = self.main.id = started["thread"]["id"]
        self._threads[self.conversation] = self._main
        self.uses_model(self.main, started["model"])

    async def say(self, text: str, attachments: Sequence[Attachment]) -> None:
        preamble, self._preamble = self._preamble, ""
        await self._say(self._main, preamble + text, attachments)

    async def stop(self, mirror: Mirror) -> None:
        thread = self._threads[mirror.id]
        if thread.turn:
            await self.peer.request(
                "turn/interrupt", {"threadId": mirror.id, "turnId": thread.turn}
            )
        # Codex does not tell the parent, which would go on waiting for it.
        if mirror.parent and (above := self._threads[mirror.parent.id]).turn:
            why = mirror.outcome.error if mirror.outcome else ""
            text = f"Your subagent {thread.name} was stopped, and will not report. {why or ''}"
            await self._say(above, text.strip())

    def caller(self, meta: Data) -> Mirror:
        return self._threads.get(meta.get("threadId", ""), self._main).mirror

    def notified(self, method: str, params: Data) -> None:
        if method == "account/rateLimits/updated":
            self._quota(params["rateLimits"])
        elif method == "serverRequest/resolved":
            self.peer.withdraw(params["requestId"])
        elif thread := self._threads.get(params.get("threadId") or ""):
            self._heard(thread, method, params)
        elif self._threads and method.startswith(("turn/", "item/", "thread/tokenUsage/")):
            if method == "turn/started":
                self.spawn(self._look_up(params["threadId"]))
            self._early.setdefault(params["threadId"], []).append((method, params))

    async def requested(self, method: str, params: Data) -> Data:
        if params.get("threadId") in self._early:
            await self._look_up(params["threadId"])
        mirror, call = self.caller(params), params.get("itemId", "")

        async def approved(wanted: Wanted) -> bool:
            wanted.why = params.get("reason") or params.get("message") or ""
            answer = await self.approvals.approve(mirror, call, wanted)
            if not answer.approved:
                await self._explain(mirror, answer.comment)
            return answer.approved

        match method:
            case "item/commandExecution/requestApproval":
                yes = await approved(permissions.for_command(self.turn, params))
                return {"decision": "accept" if yes else "decline"}
            case "item/fileChange/requestApproval":
                changes = json.loads(mirror.calls[call].arguments)["changes"]
                yes = await approved(permissions.for_patch(self.turn, changes))
                return {"decision": "accept" if yes else "decline"}
            case "item/permissions/requestApproval":
                yes = await approved(Wanted("request_permissions", params["permissions"], ()))
                return {"permissions": params["permissions"] if yes else {}, "scope": "turn"}
            case "item/tool/requestUserInput":
                return await self._questions(mirror, params["questions"])
            case "mcpServer/elicitation/request":
                if (schema := params.get("requestedSchema") or {}).get("properties"):
                    return await self.approvals.elicit(mirror, params["message"], schema)
                prefix = f"mcp__{params['serverName']}"
                open = [id for id, each in mirror.calls.items() if each.name.startswith(prefix)]
                tool = mirror.calls[call := open[0]].name if len(open) == 1 else prefix
                given = (params.get("_meta") or {}).get("tool_params") or {}
                yes = await approved(Wanted(tool, given, [Action(tool, "", (prefix,))]))
                return {"action": "accept", "content": {}} if yes else {"action": "decline"}
        raise unknown(method)

    async def _explain(self, mirror: Mirror, reason: str) -> None:
        """A denial has no room for its reason, so that follows as a message."""
        thread = self._threads.get(mirror.id)
        if thread and thread.turn:
            with suppress(RpcError):
                await self._say(thread, f"[About the call that was just rejected] {reason}")

    async def _say(
        self, thread: _Thread, text: str, attachments: Sequence[Attachment] = ()
    ) -> None:
        parts = [{"type": "image", "url": each.as_url()} for each in attachments]
        given: Data = {
            "threadId": thread.mirror.id,
            "input": [*parts, {"type": "text", "text": text}],
        }
        if thread.turn:
            await self.peer.request("turn/steer", given | {"expectedTurnId": thread.turn})
        else:
            self._answer = None
            if self.turn.scope.permission_mode == "read-only":  # `retinue` needs its socket
                given["sandboxPolicy"] = {"type": "readOnly", "networkAccess": True}
            await self.peer.request("turn/start", given)

    def _heard(self, thread: _Thread, method: str, params: Data) -> None:
        match method:
            case "turn/started":
                self._turn_started(thread, params["turn"]["id"])
            case "turn/completed":
                self._turn_completed(thread, params["turn"])
            case "item/agentMessage/delta":
                thread.mirror.stream(params["delta"])
            case "item/reasoning/summaryTextDelta":
                thread.mirror.stream(params["delta"], "reasoning")
            case "item/started" | "item/completed":
                self._item(thread.mirror, params["item"], done=method == "item/completed")
            case "thread/tokenUsage/updated" if params["turnId"] == thread.turn:
                self._used(thread, params["tokenUsage"])
            case "error" if params["willRetry"]:
                self.warn(f"its model request is tried again: {params['error']['message']}")

    def _item(self, mirror: Mirror, item: Data, *, done: bool) -> None:
        if item["type"] not in ("userMessage", "hookPrompt"):
            self.replied(mirror)
        if call := items.as_call(item):
            mirror.call(item["id"], *call)
            if done:
                text, failed = items.as_result(item)
                mirror.result(item["id"], text, error=failed)
        if item["type"] in ("agentMessage", "plan") and done:
            mirror.reply(item["text"])
        elif item["type"] == "reasoning" and done:
            mirror.reply(reasoning="\n\n".join(item.get("summary") or ()))
        elif item["type"] == "subAgentActivity" and item["kind"] == "started":
            self._spawned(item["agentThreadId"], mirror, item["agentPath"], "", item.get("model"))
        elif item["type"] == "collabAgentToolCall" and item["tool"] == "spawnAgent":
            for id in item["receiverThreadIds"]:
                self._spawned(id, mirror, id, item.get("prompt") or "", item.get("model"))

    def _spawned(self, id: str, parent: Mirror, name: str, task: str, model: str | None) -> None:
        if id not in self._threads:
            thread = self._threads[id] = _Thread(parent, name)
            self._begin(id, thread, parent, task)
            self.uses_model(thread.mirror, model or parent.model)
            for method, params in self._early.pop(id, ()):
                self._heard(thread, method, params)

    def _begin(self, id: str, thread: _Thread, parent: Mirror, task: str) -> None:
        """With some models, a subagent's task is encrypted, and only its name is known."""
        name = thread.name.rpartition("/")[2] if thread.name != id else ""
        thread.mirror = self.start_subagent(id, parent, name, task or thread.name, "")

    async def _look_up(self, id: str) -> None:
        """Place a thread that no item announces, such as a subagent of an earlier turn."""
        with suppress(RpcError):
            found = (await self.peer.request("thread/read", {"threadId": id}))["thread"]
            parent = self._threads.get(found.get("parentThreadId") or "", self._main).mirror
            self._spawned(id, parent, id, found.get("preview") or "", found.get("model"))

    def _turn_started(self, thread: _Thread, turn: str) -> None:
        thread.turn, mirror = turn, thread.mirror
        if mirror.parent and mirror.outcome:
            if thread.tokens:  # its parent has given it more work
                self._begin(mirror.id, thread, self._threads[mirror.parent.id].mirror, "")
                thread.mirror.model = mirror.model
            else:  # it was stopped before it had a turn to interrupt
                self._stopped(mirror)
        thread.mirror.rest(False)

    def _turn_completed(self, thread: _Thread, turn: Data) -> None:
        thread.turn, mirror, error = None, thread.mirror, turn.get("error") or {}
        mirror.rest(True)
        if turn["status"] == "completed":
            outcome = Outcome("result", mirror.last_text)
        elif turn["status"] == "interrupted":
            outcome = Outcome("abandoned", error="Codex stopped it.")
        else:
            outcome = Outcome("api-error", error=error.get("message") or "the turn failed.")
        if mirror.parent:
            if not mirror.outcome and self._answer and mirror.parent is self.main:
                report = outcome.output or outcome.error
                self._main.unread.append(f"Your subagent {thread.name} has ended:\n{report}")
            mirror.end(outcome)
        elif error.get("codexErrorInfo") == "usageLimitExceeded" and self._resets_at:
            self.finish(UsageLimit(self._resets_at))
        elif outcome.kind == "result":
            self._answer = outcome
        else:
            self.finish(outcome)
        busy = self.has_live_subagents or any(each.turn for each in self._threads.values())
        if self._answer and not busy:
            if reports := "\n\n".join(self._main.unread):  # which wake no turn by themselves
                self._main.unread.clear()
                self.spawn(self._say(self._main, reports))
            else:
                self.finish(self._answer)

    def _used(self, thread: _Thread, report: Data) -> None:
        """It comes after the reply's tools have run, just before the next request."""
        if report["total"]["totalTokens"] == thread.tokens:
            return
        thread.tokens, last = report["total"]["totalTokens"], report["last"]
        usage = Usage(last["inputTokens"], last["outputTokens"], last["cachedInputTokens"], 1)
        self.charge(thread.mirror, usage, last.get("cacheWriteInputTokens") or 0)
        if not thread.mirror.last_text:  # else that was its answer
            self.before_request(thread.mirror)

    def _quota(self, limits: Data) -> None:
        windows = {name: limits[name] for name in ("primary", "secondary") if limits.get(name)}
        for name, window in windows.items():
            hours = (window.get("windowDurationMins") or 0) / 60
            span = f"{hours / 24:g}d" if hours >= 24 else f"{hours:g}h" if hours else name
            self.observe(span, window["usedPercent"] / 100, window.get("resetsAt"))
        if resets := [w for w in windows.values() if w.get("resetsAt")]:
            fullest = max(resets, key=lambda w: (min(w["usedPercent"], 100), w["resetsAt"]))
            self._resets_at = fullest["resetsAt"]

    async def _questions(self, mirror: Mirror, asked: list[Data]) -> Data:
        questions = []
        for each in asked:
            options = tuple(option["label"] for option in each.get("options") or ())
            type = "select" if options else "text"
            questions.append(Question(each["id"], each["question"], type, options))  # type: ignore[arg-type]
        answer = await self.approvals.form(mirror, "", questions)
        return {"answers": {id: {"answers": [value]} for id, value in answer.values.items()}}
