"""A web server on loopback that remembers its requests."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web


@asynccontextmanager
async def site(respond=None):
    """`respond` takes what was seen and gives text or a response."""
    requests = []

    async def handle(request):
        seen = SimpleNamespace(
            method=request.method,
            path=request.raw_path,
            headers=request.headers,
            body=await request.text(),
        )
        requests.append(seen)
        reply = respond(seen) if respond else "ok"
        return web.Response(text=reply) if isinstance(reply, str) else reply

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    try:
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", port=port, requests=requests)
    finally:
        await runner.cleanup()
