"""JSON-RPC, one message to a line, as Codex, ACP agents and MCP clients speak it.

The makers' SDKs are not used: importing one takes longer than a short turn does, and Codex's reads
no events while an approval is open.
"""

import asyncio
import itertools
import json
from typing import Any, Protocol

from retinue.errors import RetinueError

Data = dict[str, Any]

UNKNOWN_METHOD = -32601
INTERNAL_ERROR = -32603


class RpcError(RetinueError):
    """One side answered a request with an error."""

    def __init__(self, message: str, number: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.number, self.data = number, data


class Handler(Protocol):
    def notified(self, method: str, params: Data) -> None: ...

    async def requested(self, method: str, params: Data) -> Data: ...

    def unreadable(self, error: Exception) -> None: ...


class Peer:
    """Notifications are handled in order. Each request has a task, so it may wait for a person."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: Handler
    ) -> None:
        self._reader, self._writer, self._handler = reader, writer, handler
        self._ids = itertools.count(1)
        self._sent: dict[Any, asyncio.Future[Data]] = {}
        self._received: dict[Any, asyncio.Task[None]] = {}

    async def request(self, method: str, params: Data) -> Data:
        id = next(self._ids)
        self._sent[id] = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": id, "method": method, "params": params})
            return await self._sent[id]
        finally:
            del self._sent[id]

    def notify(self, method: str, params: Data) -> None:
        self._send({"method": method, "params": params})

    def withdraw(self, id: Any) -> None:
        """The other side no longer wants an answer to its request."""
        if task := self._received.get(id):
            task.cancel()

    async def listen(self) -> None:
        """Read until the other side closes. A message that cannot be read is passed over."""
        try:
            while True:
                try:
                    if not (line := await self._reader.readline()):
                        return
                    if line.strip():
                        self._receive(self.decoded(json.loads(line)))
                except ConnectionError:
                    return
                except Exception as error:
                    self._handler.unreadable(error)
        finally:
            if unanswered := [task for task in self._received.values() if task.cancel()]:
                await asyncio.wait(unanswered)

    def decoded(self, message: Data) -> Data:
        return message

    def encoded(self, message: Data) -> Data:
        return {"jsonrpc": "2.0", **message}

    def _send(self, message: Data) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(self.encoded(message)).encode() + b"\n")

    def _receive(self, message: Data) -> None:
        id, method, params = message.get("id"), message.get("method"), message.get("params") or {}
        if method and id is None:
            self._handler.notified(method, params)
        elif method:
            task = self._received[id] = asyncio.create_task(self._answer(id, method, params))
            task.add_done_callback(lambda _: self._received.pop(id, None))
        elif (waiting := self._sent.get(id)) and not waiting.done():
            if error := message.get("error"):
                failure = RpcError(str(error.get("message")), error.get("code"), error.get("data"))
                waiting.set_exception(failure)
            else:
                waiting.set_result(message.get("result") or {})

    async def _answer(self, id: Any, method: str, params: Data) -> None:
        try:
            self._send({"id": id, "result": await self._handler.requested(method, params)})
        except RpcError as error:
            self._send({"id": id, "error": {"code": error.number, "message": str(error)}})
        except Exception as error:
            self._handler.unreadable(error)
            self._send({"id": id, "error": {"code": INTERNAL_ERROR, "message": repr(error)}})


def unknown(method: str) -> RpcError:
    return RpcError(f"Retinue does not handle {method}.", UNKNOWN_METHOD)
