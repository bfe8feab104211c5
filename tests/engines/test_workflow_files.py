import pytest
from aiohttp import web
from support.sites import site

from retinue import Agent, NeedsInput, Refused, Runtime, workflow
from retinue.testing import ScriptedModel, call


def sign() -> str:
    return "Signed."


async def test_an_address_is_downloaded_once_across_restarts():
    def reply(request):
        file = request.items[0].attachments[0]
        return f"{file.name}: {file.content.decode()}" if request.items[1:] else call("sign")

    reader = Agent("reader", model=ScriptedModel(reply), tools=[sign], confirm_before=["sign"])

    @workflow
    async def flow(ctx, address):
        try:
            await ctx.run(reader, "Read.", files=[f"{address}/gone"])
        except Refused as error:
            assert "HTTP 404" in str(error)
        read = await ctx.run(reader, "Read.", files=[f"{address}/notes.txt"])
        return f"{read} {await ctx.ask('More?')}"

    def page(seen):
        return web.Response(status=404) if seen.path == "/gone" else f"Copy {len(served.requests)}."

    async with site(page) as served:
        for answer in (True, "No."):  # once while the child waits, and once after its end
            with pytest.raises(NeedsInput) as waiting:
                await flow.run(served.url, id="x")
            async with Runtime() as runtime:
                await runtime.respond(waiting.value.interactions[0], answer)
        assert (await flow.run(served.url, id="x")).output == "notes.txt: Copy 2. No."
    assert [seen.path for seen in served.requests] == ["/gone", "/notes.txt"]
