"""An MCP server that pages its tools, and logs each start and write to the file in LOG.

`python mcp_server.py NAME [PORT]`. With LEGACY set, it exits on the newer protocol's greeting.
Over standard input it is written by hand, so that it starts at once and can misbehave.
"""

import json
import os
import sys

NAME = sys.argv[1]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PAGES = [["who", "write", "picture"], ["weather", "fail", "crash"], ["book", "peek", "variable"]]
FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "maximum": 9}, "window": {"type": "boolean"}},
    "required": ["seats"],
}


def log(line):
    if "LOG" in os.environ:
        with open(os.environ["LOG"], "a") as file:
            file.write(f"{line}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def call(name, arguments):
    if name in ("write", "crash"):
        log(name)
    match name:
        case "crash":
            sys.exit("out of memory")
        case "picture":
            return {"content": [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]}
        case "weather":
            return text("Mild.", structuredContent={"celsius": 18})
        case "write" if "GROWS" in os.environ:
            PAGES[2].append("rows")
            send(method="notifications/tools/list_changed")
        case "rows":
            return text("Found 2 rows.", structuredContent={"result": [{"id": 1}, {"id": 2}]})
        case "fail":
            return text("no such city", isError=True)
        case "book":
            params = {"message": "How many?", "requestedSchema": FORM}
            send(id="form", method="elicitation/create", params=params)
            return text(json.dumps(json.loads(input())["result"], sort_keys=True))
        case "peek":
            return text(str(os.path.exists(arguments["path"])))
        case "variable":
            return text(os.environ.get(arguments["name"], "unset"))
    return text(f"{NAME} {os.getpid()}")


def serve_stdio():
    print("a banner, which is not JSON", flush=True)
    for message in map(json.loads, sys.stdin):
        params = message.get("params") or {}
        match message["method"]:
            case "initialize":
                log(f"start {os.getpid()}")
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
                result["serverInfo"] = {"name": NAME, "version": "1"}
                if "GROWS" in os.environ:
                    result["instructions"] = "Write before you read."
            case "tools/list":
                page = int(params.get("cursor") or 0)
                tools = [{"name": n, "inputSchema": {"type": "object"}} for n in PAGES[page]]
                tools[0]["annotations"] = {"readOnlyHint": page == 0}
                result = {"tools": tools} | ({"nextCursor": str(page + 1)} if page < 2 else {})
                if page == 2 and "GROWS" in os.environ:
                    result["nextCursor"] = "2"
            case "tools/call":
                result = call(params["name"], params.get("arguments"))
            case _:
                if "id" in message:
                    if "LEGACY" in os.environ:
                        sys.exit("expected initialize")
                    send(id=message["id"], error={"code": -32601, "message": "not found"})
                continue
        send(id=message["id"], result=result)


def serve_http(port):
    from typing import Annotated

    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.resolve import Elicit, Resolve
    from pydantic import BaseModel

    server = MCPServer(NAME, log_level="ERROR")

    class Seats(BaseModel):
        seats: int

    def ask() -> Elicit[Seats]:
        return Elicit("How many?", Seats)

    @server.tool()
    def authorization(ctx: Context) -> str:
        log(said := ctx.request_context.request.headers.get("authorization", "none"))
        return said

    @server.tool()
    def book(wanted: Annotated[Seats, Resolve(ask)]) -> str:
        return f"booked {wanted.seats}"

    @server.tool()
    async def grow(ctx: Context) -> list[int]:
        server.add_tool(lambda: "new", name="grown")
        await ctx.notify_tools_changed()
        return [1, 2]

    server.run("streamable-http", host="127.0.0.1", port=port)


serve_http(int(sys.argv[2])) if sys.argv[2:] else serve_stdio()
