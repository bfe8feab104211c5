"""The server's memory under one chat with large results, and under readers who have stalled.

One chat takes 40 turns, each with a tool result of 2 MB. Then ten clients open its event stream
from the start and read nothing. The figures are the server's resident memory, from `/metrics`.

    python benchmarks/memory.py
"""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import aiohttp
from aiohttp import web
from server import RETINUE, running

TURNS, READERS = 40, 10
TOOL = 'import os\n\ndef lookup() -> str:\n    """Look."""\n    return os.urandom(2**20).hex()\n'
AGENT = {"agents": [{"name": "helper", "model": "openai-chat:m", "tools": ["large:lookup"]}]}


async def complete(request: web.Request) -> web.Response:
    """It calls the tool once in each turn."""
    call = {"id": os.urandom(8).hex(), "function": {"name": "lookup", "arguments": "{}"}}
    has_result = (await request.json())["messages"][-1]["role"] == "tool"
    message = {"content": "Done."} if has_result else {"tool_calls": [call]}
    return web.json_response({"choices": [{"message": message}]})


async def megabytes(http: aiohttp.ClientSession) -> float:
    async with http.get("/metrics") as response:
        found = re.search(r"^process_resident_memory_bytes (.*)", await response.text(), re.M)
    return float(found[1]) / 2**20


async def measure(http: aiohttp.ClientSession) -> None:
    async with http.post("/v1/agents/helper/conversations", json={}) as response:
        id = (await response.json())["session_id"]
    before = await megabytes(http)
    for _ in range(TURNS):
        async with http.post(f"/v1/sessions/{id}/ai-stream", json={"content": "Go."}) as response:
            assert b"Done." in await response.read()
    after = await megabytes(http)
    print(f"{TURNS} turns with 2 MB results: {before:.0f} to {after:.0f} MB (target: 100 more)")
    readers = [await http.get(f"/v1/sessions/{id}/events") for _ in range(READERS)]
    await asyncio.sleep(3)
    print(f"{READERS} stalled readers: {await megabytes(http) - after:.0f} MB more")
    for reader in readers:
        reader.close()


async def main(folder: Path) -> None:
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/chat/completions", complete)
    model = web.AppRunner(app)
    await model.setup()
    await web.TCPSite(model, "127.0.0.1", 0).start()
    for name in [name for name in os.environ if name.startswith(("RETINUE_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{model.addresses[0][1]}"
    os.environ |= {"OPENAI_API_KEY": "made-up", "RETINUE_HOME": str(folder / "home")}
    (folder / "large.py").write_text(TOOL)
    (folder / "agent.yaml").write_text(json.dumps(AGENT))
    subprocess.run([*RETINUE, "apply", folder / "agent.yaml"], check=True, capture_output=True)
    create = [*RETINUE, "token", "create", "--scope", "chat", "sessions:read"]
    headers = {"Authorization": f"Bearer {subprocess.check_output(create, text=True).strip()}"}
    with running(*RETINUE, "serve", "--port", 0, stderr=subprocess.PIPE, cwd=folder) as server:
        url = re.search(r"http\S+", server.stderr.readline())[0]
        async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http:
            await measure(http)
    await model.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
