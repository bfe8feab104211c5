"""Asking for an operation through each interface, and reading what it says."""

import html
import http.client
import json
import shlex
import socket
import subprocess
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import msgspec
from support.programs import RETINUE, spawn

from retinue.cli.output import as_data
from retinue.errors import RetinueError
from retinue.service.table import parse_request, perform
from retinue.sockets.address import PATH, ShortPath


@dataclass
class Said:
    text: str
    refusal: str | int | bool = False
    """The code, or else the status, or else true."""
    data: object = None


class Client:
    """A person on this machine, the holder of a `token`, or a session's process."""

    def __init__(self, world, token=None, variables=None):
        self.world, self.token, self.variables = world, token, variables or {}
        if token:
            self.variables = {"RETINUE_URL": world.server.url, "RETINUE_TOKEN": token}
            self.http = world.server.client(token)
        self.options = {"env": world.environ | self.variables, "cwd": world.folder}

    @property
    def interfaces(self):
        if self.token:
            return ("cli", "mcp", "rest", "console")
        return ("cli", "mcp") if self.variables else ("cli", "mcp", "python")

    @cached_property
    def mcp_server(self):
        process = spawn("mcp", stdin=subprocess.PIPE, stderr=None, **self.options)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        _ask(process, "initialize", hello | {"clientInfo": {"name": "test", "version": "1"}})
        _tell(process, method="notifications/initialized")
        return process

    def close(self):
        if "mcp_server" in vars(self):
            self.mcp_server.communicate(timeout=60)


def operate(client, name, data):
    """The operation itself: in this process, on the server's own route or on a session's socket."""
    if client.token:
        response = client.http.post(f"/operations/{name}", json=data)
        status, answer = response.status_code, response.json()
    elif client.variables:
        status, answer = _on_socket(client.variables, name, data)
    else:
        request = parse_request(name, data)
        try:
            found = client.world.in_python(lambda runtime: perform(runtime.caller(), request))
            status, answer = 200, json.loads(msgspec.json.encode(found))
        except RetinueError as error:
            status, answer = 400, {"code": error.code, "detail": str(error)}
    if status != 200:
        return Said(answer["detail"], answer["code"])
    return Said(json.dumps(answer), data=answer)


def python(client, work, values):
    try:
        data = as_data(client.world.in_python(lambda runtime: work(runtime, values)))
    except RetinueError as error:
        return Said(str(error), error.code)
    return Said(json.dumps(data), data=json.loads(json.dumps(data)))


def cli(client, line, _):
    command = [*RETINUE, *shlex.split(line)]
    done = subprocess.run(command, input="", capture_output=True, text=True, **client.options)
    assert done.returncode in (0, 2), done.stderr
    if done.returncode:
        return Said(done.stderr, True)
    is_one_value = "--json" in line and not line.startswith("watch")
    return Said(done.stdout, data=json.loads(done.stdout) if is_one_value else None)


def mcp(client, call, _):
    tool, arguments = call
    result = _ask(client.mcp_server, "tools/call", {"name": tool, "arguments": arguments})
    text = result["content"][0]["text"]
    if result.get("isError"):
        return Said(text, True)
    data = result["structuredContent"]
    return Said(text, data=data.get("sessions", data))


def rest(client, route, _):
    line, body = (route, None) if isinstance(route, str) else route
    sent = {"content": body} if isinstance(body, str) else {"json": body}
    response = client.http.request(*line.split(), **sent)
    if response.is_error:
        return Said(response.json()["detail"], response.json()["code"])
    is_json = response.content and response.headers["content-type"] == "application/json"
    return Said(response.text, data=response.json() if is_json else None)


def console(client, route, _):
    line, form = (route, None) if isinstance(route, str) else route
    method, path = line.split()
    response = client.http.request(method, f"{client.world.server.url}/console{path}", data=form)
    return Said(html.unescape(response.text), response.is_error and response.status_code)


def _on_socket(variables, name, data):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        with ShortPath(variables["RETINUE_SESSION_SOCKET"]) as short:
            connection.sock.connect(short)
        headers = {"Authorization": f"Bearer {variables['RETINUE_SESSION_CREDENTIAL']}"}
        connection.request("POST", PATH + name, json.dumps(data), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def _tell(process, **message):
    print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)


def _ask(process, method, params):
    _tell(process, id=1, method=method, params=params)
    return json.loads(process.stdout.readline())["result"]
