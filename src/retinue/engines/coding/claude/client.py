"""What Claude Code says and asks, and what it means for the tree."""

import asyncio
import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from retinue.core.attachments import Attachment
from retinue.core.interactions import Question
from retinue.core.outcomes import Outcome, Usage
from retinue.definitions.engine_options import ClaudeOptions
from retinue.engines.coding.approvals import Approvals
from retinue.engines.coding.claude import permissions
from retinue.engines.coding.claude.arguments import HEADLESS, VARIABLES, arguments
from retinue.engines.coding.claude.dialect import StreamJson
from retinue.engines.coding.client import Client, ConversationLost, UsageLimit
from retinue.engines.coding.mirrors import Mirror
from retinue.engines.coding.setup import Setup
from retinue.engines.coding.team import SERVER
from retinue.engines.coding.wire import Data, RpcError, unknown
from retinue.models.anthropic_messages import attachment_block
from retinue.threads import in_thread

SHELL_GRACE_SECONDS = 3

_WINDOWS = {"five_hour": "5h", "seven_day": "7d"}


class ClaudeCode(Client):
    title = "Claude Code"
    dialect = StreamJson

    def __init__(self, setup: Setup, approvals: Approvals, conversation: str | None) -> None:
        super().__init__(setup, approvals, conversation)
        self.conversation = conversation or str(uuid.uuid4())
        self._callers: dict[str, Mirror] = {}
        """Who made each tool call."""
        self._unfinished: set[str] = set()
        """Our inputs that it has not dealt with."""
        self._outputs: dict[str, int] = {}
        """The output tokens charged for each reply."""
        self._counted: Usage | None = None
        """How much of the conversation's running total has been charged, or predates us."""
        self._answer: Outcome | None = None
        self._resets_at: float | None = None
        self._shells: set[str] = set()
        """The commands that it has left in the background."""
        self._outwaiting: asyncio.Task[None] | None = None
        self._is_idle = False

    def command(self) -> tuple[list[str], dict[str, str]]:
        own = {"CLAUDE_CODE_ENTRYPOINT": "sdk-py", "CLAUDE_CODE_SDK_READS_SESSION_STATE": "1"}
        return [*HEADLESS, *self._arguments(terminal=False)], VARIABLES | own

    def terminal_command(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        agents = ClaudeOptions.parse(self.setup.agent.options).agents
        given = [f"--agents={json.dumps(agents)}"] if agents else []
        return [*self._arguments(terminal=True), *given, *["--", prompt] * bool(prompt)], VARIABLES

    async def open(self) -> None:
        agents = ClaudeOptions.parse(self.setup.agent.options).agents
        wanted: Data = {"forwardSubagentText": True, **({"agents": agents} if agents else {})}
        if self.turn.scope.deny:  # it does not ask about a call that it holds to be harmless
            wanted["hooks"] = {"PreToolUse": [{"hookCallbackIds": ["deny rules"]}]}
        await self.peer.request("initialize", wanted)
        if not self.resumes:
            self._counted = Usage()
            return
        with suppress(RpcError, KeyError):
            so_far = await self.peer.request("get_usage", {})
            self._counted = _total(so_far["session"]["model_usage"])

    async def say(self, text: str, attachments: Sequence[Attachment]) -> None:
        # A leading slash would make it one of the program's own commands.
        blocks = [{"type": "text", "text": f" {text}" if text.startswith("/") else text}]
        content = [*map(attachment_block, attachments), *blocks * bool(text.strip())]
        self._unfinished.add(id := str(uuid.uuid4()))
        self.peer.notify("user", {"uuid": id, "message": {"role": "user", "content": content}})

    async def stop(self, mirror: Mirror) -> None:
        if mirror.parent:
            await self.peer.request("stop_task", {"task_id": mirror.id})
        else:
            await self.peer.request("interrupt", {})

    def caller(self, meta: Data) -> Mirror:
        return self._callers.get(meta.get("claudecode/toolUseId", ""), self.main)

    def notified(self, method: str, params: Data) -> None:
        match method:
            case "init":
                self.main.rest(False)
                self.uses_model(self.main, params["model"])
                for server in params["mcp_servers"]:
                    if server["status"] in ("failed", "needs-auth"):
                        self.warn(f'the MCP server "{server["name"]}" is unavailable.')
            case "stream_event":
                self._streamed(self._speaker(params), params)
            case "assistant" if not params.get("error"):
                self._assistant(self._speaker(params), params["message"])
            case "user":
                self._tool_results(self._speaker(params), params["message"]["content"])
            case "task_started" if params["task_type"] == "local_agent":
                self._task_started(params)
            case "task_notification" if params["task_id"] in self.subagents:
                self.subagents[params["task_id"]].end(self._task_outcome(params))
            case "background_tasks_changed":
                self._shells = {
                    t["task_id"] for t in params["tasks"] if t["task_type"] != "local_agent"
                }
            case "api_retry":
                self.warn(f"its model request failed ({params.get('error')}), and is tried again.")
            case "rate_limit_event":
                self._quota(params["rate_limit_info"])
            case "result":
                self._result(params)
            case "control_cancel_request":
                self.peer.withdraw(params["request_id"])
            case "command_lifecycle" if params["state"] not in ("queued", "started"):
                self._unfinished.discard(params["command_uuid"])
            case "session_state_changed":
                self._is_idle = params["state"] == "idle"
        if self._outwaiting:
            self._outwaiting.cancel()
        if self._is_idle and self._answer and not (self._unfinished or self.has_live_subagents):
            if self._shells:
                self._outwaiting = self.spawn(self._outwait_shells(self._answer))
            else:
                self.finish(self._answer)

    async def requested(self, method: str, params: Data) -> Data:
        mirror = self.subagents.get(params.get("agent_id", ""), self.main)
        if method == "elicitation" and params.get("requested_schema"):
            return await self.approvals.elicit(
                mirror, params["message"], params["requested_schema"]
            )
        if method == "hook_callback":
            return permissions.before_call(self.turn.scope, params["input"])
        if method != "can_use_tool":
            raise unknown(method)
        tool, given = params["tool_name"], params["input"]
        if tool == "AskUserQuestion":
            return await self._questions(mirror, given)
        wanted = await in_thread(lambda: permissions.wanted_by(self.setup, params))
        answer = await self.approvals.approve(mirror, params.get("tool_use_id", ""), wanted)
        if answer.approved:
            return {"behavior": "allow", "updatedInput": given}
        return {"behavior": "deny", "message": answer.comment}

    async def _outwait_shells(self, answer: Outcome) -> None:
        """A command that ends wakes the model. One may never end, unless it waits for Retinue."""
        waited = True
        while waited or self.setup.access.requests:
            waited = bool(self.setup.access.requests)
            await asyncio.sleep(SHELL_GRACE_SECONDS)
        self.parting_seconds = 0
        self.finish(answer)

    def _arguments(self, *, terminal: bool) -> list[str]:
        which = "resume" if self.resumes else "session-id"
        return [*arguments(self.setup, terminal=terminal), f"--{which}={self.conversation}"]

    def _speaker(self, message: Data) -> Mirror:
        return (
            self.subagents[message["agent_id"]] if message.get("parent_tool_use_id") else self.main
        )

    def _streamed(self, mirror: Mirror, message: Data) -> None:
        event = message["event"]
        if event["type"] == "content_block_delta":
            if text := event["delta"].get("text"):
                mirror.stream(text)
            elif text := event["delta"].get("thinking"):
                mirror.stream(text, "reasoning")
        elif (
            event["type"] == "message_delta" and (id := message["api_message_id"]) in self._outputs
        ):
            tokens = event["usage"]["output_tokens"]
            self._charge(mirror, Usage(output_tokens=max(0, tokens - self._outputs[id])))
            self._outputs[id] = tokens

    def _assistant(self, mirror: Mirror, message: Data) -> None:
        """Each block of a reply comes as a message, with the usage that was known at its start."""
        if message["model"] == "<synthetic>":
            return
        self.replied(mirror)
        if message["id"] not in self._outputs:
            self.uses_model(mirror, message["model"])
            used = message["usage"]
            reads = used.get("cache_read_input_tokens") or 0
            writes = used.get("cache_creation_input_tokens") or 0
            usage = Usage(used["input_tokens"] + reads + writes, used["output_tokens"], reads, 1)
            self._outputs[message["id"]] = usage.output_tokens
            self._charge(mirror, usage, writes)
        for block in message["content"]:
            if block["type"] == "tool_use":
                self._callers[block["id"]] = mirror
                if not block["name"].startswith(f"mcp__{SERVER}__"):  # which records its own calls
                    mirror.call(block["id"], block["name"], block["input"])
            else:
                mirror.reply(block.get("text", ""), block.get("thinking", ""))

    def _tool_results(self, mirror: Mirror, content: str | list[Data]) -> None:
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_result":
                text = _text(block.get("content"))
                mirror.result(block["tool_use_id"], text, error=bool(block.get("is_error")))
                self.before_request(mirror)

    def _task_started(self, task: Data) -> None:
        id, earlier = task["task_id"], self.subagents.get(task["task_id"])
        if not earlier or earlier.outcome:
            parent = self._callers.get(task.get("tool_use_id", ""), self.main)
            name, title = task.get("subagent_type", ""), task.get("description", "")
            self.start_subagent(id, parent, name, task.get("prompt") or title, title)

    def _task_outcome(self, task: Data) -> Outcome:
        summary = task.get("summary") or ""
        if task["status"] == "completed":
            return Outcome("result", self.subagents[task["task_id"]].last_text or summary)
        if task["status"] == "stopped":
            return Outcome("abandoned", error=f"{self.title} stopped it.")
        return Outcome("failed", error=summary or "it failed.")

    def _result(self, result: Data) -> None:
        self.main.rest(True)
        if not result["is_error"]:
            self._answer = Outcome("result", result.get("result") or self.main.last_text)
        else:
            error = " ".join(result.get("errors") or [result.get("result") or result["subtype"]])
            if result.get("startup_failure_reason") == "resume_target_not_found":
                self.finish(ConversationLost(error))
            elif self._resets_at and result.get("api_error_status") == 429:
                self.finish(UsageLimit(self._resets_at))
            else:
                failed = result["subtype"] != "success"  # which is how it ends after an API error
                self.finish(Outcome("failed" if failed else "api-error", error=error))
        self._charge_the_rest(_total(result.get("modelUsage") or {}))

    def _charge(self, mirror: Mirror, usage: Usage, cache_writes: int = 0) -> None:
        usage = self.charge(mirror, usage, cache_writes)
        self._counted = self._counted and self._counted + usage

    def _charge_the_rest(self, total: Usage) -> None:
        """Only the total shows a subagent's output tokens, and requests made on the side."""
        if counted := self._counted:
            rest = Usage(
                max(0, total.input_tokens - counted.input_tokens),
                max(0, total.output_tokens - counted.output_tokens),
                max(0, total.cached_tokens - counted.cached_tokens),
            )
            if not ClaudeOptions.parse(self.setup.agent.options).price:
                rest.usd = max(0, (total.usd or 0) - (counted.usd or 0))
            if rest.tokens or round(rest.usd or 0, 9):
                self._charge(self.main, rest)

    def _quota(self, info: Data) -> None:
        windows, rejected = dict(info.get("unifiedWindows") or {}), info["status"] == "rejected"
        name = info.get("rateLimitType") or "usage"
        if rejected:
            windows[name] = {"utilization": 1, "resetsAt": info.get("resetsAt")}
        elif "utilization" in info:
            windows.setdefault(name, info)
        self._resets_at = info.get("resetsAt") if rejected else None
        for name, window in windows.items():
            self.observe(_WINDOWS.get(name) or name, window["utilization"], window.get("resetsAt"))

    async def _questions(self, mirror: Mirror, given: Data) -> Data:
        asked = {f"q{number}": each for number, each in enumerate(given["questions"], 1)}
        questions = [
            Question(
                id,
                each["question"],
                "multiselect" if each.get("multiSelect") else "select",
                tuple(option["label"] for option in each["options"]),
            )
            for id, each in asked.items()
        ]
        answer = await self.approvals.form(mirror, "", questions)
        if not answer.approved:
            return {"behavior": "deny", "message": f"No answer was given. {answer.comment}".strip()}
        answers = {
            asked[id]["question"]: value if isinstance(value, str) else ", ".join(value)
            for id, value in answer.values.items()
        }
        return {"behavior": "allow", "updatedInput": given | {"answers": answers}}


def _total(models: dict[str, Data]) -> Usage:
    total = Usage()
    for used in models.values():
        reads = used["cacheReadInputTokens"]
        inputs = used["inputTokens"] + reads + used["cacheCreationInputTokens"]
        total += Usage(inputs, used["outputTokens"], reads, usd=used["costUSD"])
    return total


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(block.get("text", f"[{block['type']}]") for block in content)
    return content or ""
