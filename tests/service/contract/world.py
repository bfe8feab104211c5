"""One server, with a caller of each kind, and the things that operations act on.

All that is made here is the user ada's. Her sessions are children of the session `parent`.
"""

import asyncio
import base64
import itertools
import json
import os
from pathlib import Path

from support.console import define
from support.dispatching import appears
from support.programs import eventually
from support.provider import never

from contract.wires import Client, operate
from retinue import Runtime
from retinue.testing import call

TOKENS = {
    "admin": {"scopes": ["admin"]},
    "ada": {"scopes": ["chat", "approve"], "user": "ada"},
    "bob": {"scopes": ["chat", "approve"], "user": "bob"},
    "backend": {"scopes": ["chat", "users"]},
    "reader": {"scopes": ["sessions:read"]},
    "operator": {"scopes": ["sessions:write"]},
    "editor": {"scopes": ["agents:write", "teams:write", "models:write", "config"]},
    "outsider": {"scopes": ["admin"], "app": "another"},
}
SESSIONS = {"parent": "ada", "stranger": "bob"}
CALLERS = ("person", *TOKENS, *SESSIONS)

IMAGE = b"\x89PNG picture"
DEFINITIONS = """
models: [{name: small, model: "openai-chat:echo"}]
agents:
  - {name: echo, model: small}
  - {name: slow, model: "openai-chat:slow"}
  - {name: clerk, model: "openai-chat:clerk", tools: [manage_tasks], confirm_before: [manage_tasks]}
  - {name: keeper, model: "openai-chat:keeper", capabilities: [memory]}
  - {name: sh, engine: command, command: [sh], limits: {fanout: 1000, sessions: 10000}}
orchestrations: [{name: line, strategy: sequential, participants: [echo]}]
"""


class World:
    def __init__(self, server, provider):
        self.server, self.provider, self.folder = server, provider, os.getcwd()
        self.environ = dict(os.environ)
        self._numbers = itertools.count()
        provider.script = {
            "echo": lambda seen: f"Heard {seen.said[-1]}",
            "slow": never,
            "clerk": lambda seen: "Done." if seen.steps else call("manage_tasks", action="list"),
            "keeper": lambda seen: "Kept." if seen.steps else call("memory_store", text=seen.task),
        }
        define(server, DEFINITIONS)
        self.clients = {"person": Client(self)}
        for name, fields in TOKENS.items():
            options = {key: value for key, value in fields.items() if key != "scopes"}
            token = server.token(*fields["scopes"], **options)
            self.clients[name] = Client(self, token=token)
        for name, user in SESSIONS.items():
            self.clients[name] = Client(self, variables=self.live_session(user))

    def close(self):
        for client in self.clients.values():
            client.close()

    def do(self, operation, caller="admin", **data):
        said = operate(self.clients[caller], operation, data)
        assert not said.refusal, said.text
        return said.data

    def word(self):
        """A name that nothing else has."""
        return f"w{next(self._numbers):05}x"

    def live_session(self, user):
        """The variables of a session's process, which goes on running."""
        file = Path(self.folder, self.word())
        script = f"env | grep ^RETINUE_SESSION_ > {file}.new; mv {file}.new {file}; sleep 9999"
        fields = {"permission_mode": "unrestricted", "user": user}
        self.do("start-session", target="sh", prompt=script, **fields)
        return dict(line.split("=", 1) for line in appears(file).splitlines())

    def child(self, target, **more):
        word = self.word()
        turn = self.do("start-session", "parent", target=target, prompt=word, **more)
        top = self.clients["parent"].variables["RETINUE_SESSION_ID"]
        return {"id": turn["session_id"], "word": word, "top": top}

    def state(self, id):
        return self.do("get-session", id=id)["state"]

    def saved(self, kind, name):
        """Its fields as JSON text, or an empty text."""
        said = operate(self.clients["admin"], "get-definition", {"kind": kind, "name": name})
        return "" if said.refusal else json.dumps(said.data["fields"])

    def heard(self, word):
        """Whether some session of this app was given the word."""
        listings = [self.do("list-sessions", by, search=word) for by in ("admin", *SESSIONS)]
        jobs = self.do("list-jobs", folder=self.folder)
        return any(listing["items"] for listing in listings) or word in json.dumps(jobs)

    def in_python(self, work):
        async def main():
            async with Runtime() as runtime:
                return await work(runtime)

        return asyncio.run(main())


def nothing(world):
    return {"word": world.word(), "folder": world.folder}


def finished(world):
    picture = "data:image/png;base64," + base64.b64encode(IMAGE).decode()
    made = world.child("echo", images=[picture])
    world.do("wait", id=made["id"])
    made["seq"] = world.do("list-messages", id=made["id"])["items"][0]["seq"]
    return made


def running(world):
    return world.child("slow")


def asking(world):
    made = world.child("clerk")
    (asked,) = eventually(lambda: world.do("list-pending", id=made["id"]))
    return made | {"ask": asked["interaction_id"]}


def root(world, target="echo"):
    word = world.word()
    id = world.do("start-session", "ada", target=target, prompt=word)["session_id"]
    world.do("wait", id=id)
    return {"id": id, "word": word}


def cys_session(world):
    return {"id": world.do("open-chat", agent="echo", user="cy")["session_id"]}


def run(world):
    return root(world, "line")


def memory(world):
    return root(world, "keeper")


def closed(world):
    made = root(world)
    world.do("close", id=made["id"])
    return made


def job(world, agent="echo"):
    made = nothing(world)
    fields = {"agent": agent, "group": made["word"], "folder": world.folder, "user": "ada"}
    made["id"] = world.do("run-job", prompt=made["word"], **fields)["job_id"]
    if agent == "echo":
        world.do("wait", id=made["id"])
    return made


def running_job(world):
    return job(world, "slow")


def post(world):
    made = nothing(world)
    world.do("post-to-room", room=f"room-{made['word']}", text=f"Said {made['word']}")
    return made


def agent(world):
    made = nothing(world)
    fields = {"name": made["word"], "model": "small", "capabilities": ["memory"]}
    world.do("create-definition", kind="agents", fields=fields | {"description": "As it was"})
    return made


def team(world):
    made = agent(world)
    name = made["word"]
    fields = {"name": f"t{name}", "entry_agent": name, "relations": [{"from": name, "to": "echo"}]}
    world.do("create-definition", kind="teams", fields=fields)
    return made


def file(world):
    made = nothing(world)
    word = made["word"]
    texts = {
        "yaml": f"agents: [{{name: {word}, model: 'openai:m'}}]",
        "txt": f"Refunds for {word} take five days.",
        "json": json.dumps({"entity_types": {"part": {}}, "entities": {"part": [{"id": word}]}}),
    }
    for suffix, text in texts.items():
        Path(world.folder, f"{word}.{suffix}").write_text(text)
        made |= {suffix: text, f"{suffix}64": base64.b64encode(text.encode()).decode()}
    return made | {"path": f"{world.folder}/{word}"}


def document(world):
    made = file(world)
    world.do("add-documents", "person", collection=made["word"], paths=[made["path"] + ".txt"])
    return made


def token(world):
    made = nothing(world)
    new = world.do("create-token", "backend", scopes=["chat"], user="ada", name=made["word"])
    return made | {"id": new["id"]}
