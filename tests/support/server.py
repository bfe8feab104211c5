"""A real `retinue serve`: the `server` fixture, or `with Server() as server`."""

import asyncio
import json
import os
import re
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from retinue import Runtime
from retinue.service import operations, tokens
from support.programs import eventually, spawn


class Server:
    """It uses the home and database that the environment names when it starts."""

    def __init__(self, *args, admin_token=None):
        self.admin_token = admin_token
        self.args, self.port, self.process, self._clients = args, 0, None, []

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.admin_token = self.admin_token or self.token("admin")
        self.start()
        self.api = self.client(self.admin_token)
        """An admin's client, whose paths are under /api/v1."""
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.stop()
        log = self.log
        self._folder.cleanup()
        assert "Traceback" not in log, log

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        """After the first start, it listens on the same port again."""
        with self._log.open("a") as log:
            offset = log.tell()
            self.process = spawn("serve", "--port", self.port, *self.args, stdout=log, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(rb"Listening on (\S+:(\d+))\n", self._log.read_bytes()[offset:])

        found = eventually(listening)
        self.url, self.port = found[1].decode(), int(found[2])

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()

    def token(self, *scopes, app="default", name="", user=None, expires=None):
        async def create():
            async with Runtime(app=app) as runtime:
                request = operations.CreateToken(list(scopes), name, user, expires)
                return (await tokens.create_token(runtime.caller(), request)).token

        with ThreadPoolExecutor(1) as thread:  # the test may have an event loop of its own
            return thread.submit(asyncio.run, create()).result()

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"timeout": 90, "trust_env": False, "verify": False}
        self._clients.append(
            httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, **options)
        )
        return self._clients[-1]

    def caller(self, *scopes, **options):
        """A client with a new token."""
        return self.client(self.token(*scopes, **options))

    def shell(self, script, **variables):
        """Run a command line, such as a curl example, and return what it printed."""
        env = os.environ | {"no_proxy": "*"} | variables
        done = subprocess.run(
            ["bash", "-ec", script], env=env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


def ok(response, status=None):
    """The body of a response that succeeded."""
    assert response.status_code == status if status else response.is_success, response.text
    return response.json() if response.content else None


def refused(response, status, code=None):
    """The detail of a problem document."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert code in (None, response.json()["code"]), response.text
    return response.json()["detail"]


@dataclass
class Sent:
    event: str | None = None
    data: object = None
    id: str | None = None


def sent(lines):
    """The server-sent events in a text, or in lines as they arrive."""
    event = Sent()
    for line in lines.split("\n") if isinstance(lines, str) else lines:
        field, _, value = line.partition(": ")
        if field in ("event", "id"):
            setattr(event, field, value)
        elif field == "data":
            event.data = value if value == "[DONE]" else json.loads(value)
        elif not line and event != Sent():
            yield event
            event = Sent()


def team(server, entry, **delegates):
    """Save the team "team". Each agent's model has the agent's name."""
    relations = [{"from": a, "to": b} for a, targets in delegates.items() for b in targets]
    names = dict.fromkeys([entry, *(relation["to"] for relation in relations)])
    agents = [{"name": name, "model": f"openai-chat:{name}"} for name in names]
    teams = [{"name": "team", "entry_agent": entry, "relations": relations}]
    ok(server.api.post("/config/import", json={"agents": agents, "teams": teams}))
