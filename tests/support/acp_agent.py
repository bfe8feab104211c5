"""An ACP agent on the protocol's own SDK, which checks each message that it is sent.

Its prompt's last word says what it does.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import acp
from acp import schema

MODELS = [{"value": name, "name": name} for name in ("small", "large")]
MODES = [{"id": name, "name": name} for name in ("bypass", "default")]
CHOICES = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_once")
]


class Agent:
    def __init__(self):
        self.state = {"mode": "bypass", "model": "small", "prompts": []}
        self.cancelled = asyncio.Queue()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        can = schema.AgentCapabilities(load_session="--forgetful" not in sys.argv)
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=can)

    async def new_session(self, cwd, mcp_servers=(), **_):
        self.state["servers"] = [server.name for server in mcp_servers]
        return schema.NewSessionResponse.model_validate({"sessionId": "main", **self.offer()})

    async def load_session(self, session_id, **_):
        self.state = json.loads(Path("state.json").read_text())
        await self.say("main", "REPLAYED")
        return schema.LoadSessionResponse.model_validate(self.offer())

    async def set_session_mode(self, mode_id, **_):
        self.state["mode"] = mode_id

    async def set_config_option(self, config_id, value, **_):
        if value not in ("small", "large"):
            raise acp.RequestError(-32602, f"no model {value}")
        self.state[config_id] = value
        return schema.SetSessionConfigOptionResponse(config_options=[])

    async def cancel(self, session_id, **_):
        self.cancelled.put_nowait(session_id)

    async def prompt(self, prompt, session_id, **_):
        self.state["prompts"].append(prompt[0].text)
        Path("state.json").write_text(json.dumps(self.state))
        await self.say("main", await getattr(self, prompt[0].text.split()[-1])())
        count = len(self.state["prompts"])
        usage = {"totalTokens": 30 * count, "inputTokens": 20 * count, "outputTokens": 10 * count}
        await self.update("main", "usage_update", used=30, size=100, cumulativeUsage=usage)
        return schema.PromptResponse(stop_reason="end_turn")

    async def describe(self):
        return json.dumps(self.state)

    async def garble(self):
        unknown = {"sessionId": "main", "update": {"sessionUpdate": "tool_call"}}
        os.write(
            1,
            b"not JSON\n[]\n"
            + json.dumps({"method": "session/update", "params": unknown}).encode()
            + b"\n",
        )
        return "survived"

    async def die(self):
        await self.say("main", "about to")
        os.write(2, b"out of cheese")
        os._exit(3)

    async def delegate(self):
        running = {"state": "running"}
        await self.update("main", "tool_call", toolCallId="0", title="look", status="completed")
        await self.update("main", "subagent_update", sessionId="a", title="fixed", state=running)
        await self.update(
            "a",
            "subagent_update",
            sessionId="b",
            title="loose",
            state=running,
            capabilities={"cancel": {}},
        )
        stopped = await self.cancelled.get()
        call = {"toolCallId": "1", "title": "run", "kind": "execute", "rawInput": {"command": "ls"}}
        answer = await self.client.request_permission(
            session_id="a",
            tool_call=schema.ToolCallUpdate.model_validate(call),
            options=[schema.PermissionOption.model_validate(each) for each in CHOICES],
        )
        await self.update("a", "tool_call_update", toolCallId="1", status="completed")
        await self.say("a", answer.outcome.option_id)
        await self.update(
            "main",
            "subagent_update",
            sessionId="a",
            state={"state": "idle", "stopReason": "end_turn"},
        )
        return f"{stopped} was stopped"

    def offer(self):
        model = {"id": "model", "name": "Model", "category": "model", "type": "select"}
        return {
            "modes": {"currentModeId": "bypass", "availableModes": MODES},
            "configOptions": [model | {"currentValue": "small", "options": MODELS}],
        }

    async def say(self, session, text):
        for piece in (text[:2], text[2:]):
            await self.update(
                session, "agent_message_chunk", content={"type": "text", "text": piece}
            )

    async def update(self, session, kind, **fields):
        given = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
        await self.client.session_update(
            session_id=session, update=schema.SessionNotification.model_validate(given).update
        )


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
