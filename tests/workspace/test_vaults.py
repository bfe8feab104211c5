import json

import aiohttp
import pytest
from aiohttp import web
from support.programs import retinue, retinue_json
from support.scripts import attempt, scripted, tool_names, write
from support.sites import site

from retinue import Agent, DefinitionError, HttpTool, ModelDefinition, Runtime, TurnFailed, Vault
from retinue.testing import call
from retinue.workspace.relay import relay

SECRET = 'q7"/z'
ORDER = {"properties": {"id": {"type": "string"}, "tags": {"type": "array"}}, "required": ["id"]}


def vault(server, name="shop", secret=SECRET):
    hosts = [f"127.0.0.1:{server.port}"]
    return Vault(name=name, hosts=hosts, secrets={"Authorization": f"Bearer {secret}"})


def authorizations(server):
    return [seen.headers.get("Authorization") for seen in server.requests]


def redirect(url):
    return web.Response(status=307, headers={"Location": url})


async def test_an_http_tool_checks_its_arguments_and_keeps_them_text():
    async with site(
        lambda seen: web.Response(status=404, text="gone") if seen.body else "ok"
    ) as shop:
        get = HttpTool(name="get", url=f"{shop.url}/orders/{{id}}?v=1", parameters=ORDER)
        put = HttpTool(name="put", url=f"{shop.url}/orders/{{id}}", method="PUT", parameters=ORDER)
        found, _ = await attempt(
            call("get", id="../a b?x#", tags=["&", 2]),
            call("put", id="7", tags=[]),
            call("get", id=7),
            call("get", id="7", admin=True),
            call("get", id=".."),
            tools=[get, put],
        )
    assert [(seen.method, seen.path, seen.body) for seen in shop.requests] == [
        ("GET", "/orders/..%2Fa%20b%3Fx%23?v=1&tags=%26&tags=2", ""),
        ("PUT", "/orders/7", '{"tags": []}'),
    ]
    assert found[:2] == ["ok", "HTTP 404 Not Found: gone"]
    assert all(text.startswith("Invalid arguments") for text in found[2:])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"url": "https://{id}.example.com/", "parameters": ORDER}, "not the host"),
        ({"url": "https://example.com/{id}"}, 'needs a property "id"'),
        ({"url": "https://example.com", "parameters": {"type": "thing"}}, "not a JSON Schema"),
        ({"url": "https://example.com", "parameters": {"city": "string"}}, "type: object"),
    ],
)
def test_an_http_tool_that_could_not_be_called_is_refused(fields, message):
    with pytest.raises(DefinitionError, match=message):
        HttpTool.parse({"name": "tool", **fields})


async def test_all_selects_the_enabled_http_tools_and_a_disabled_one_stays_off():
    async with Runtime() as runtime, site() as shop:
        on, off = (
            HttpTool(name="on", url=shop.url),
            HttpTool(name="off", url=shop.url, enabled=False),
        )
        await runtime.save(on, off)
        _, request = await attempt(tools="all")
        assert "on" in tool_names(request) and "off" not in tool_names(request)
        found, _ = await attempt(
            call("off"),
            call("on"),
            tools=["on", "off"],
            confirm_before=["on", "off"],
            run={"on_interaction": lambda request: False},
        )
    assert 'no tool "off"' in found[0] and found[1].startswith("Denied") and not shop.requests


async def test_a_secret_goes_only_to_its_hosts_through_redirects_and_never_comes_back(home):
    def answer(seen):
        sent = seen.headers["Authorization"]
        return redirect(other.url) if seen.path == "/" else f"{sent[7:]} {json.dumps(sent)}"

    async with site(answer) as shop, site(lambda seen: redirect(f"{shop.url}/back")) as other:
        tool = HttpTool(name="get", url=shop.url, vault="shop", headers={"X-Own": "mine"})
        async with Runtime() as runtime:
            await runtime.save(vault(shop))
            found, _ = await attempt(call("get"), tools=[tool])
    assert authorizations(shop) == [f"Bearer {SECRET}"] * 2 and authorizations(other) == [None]
    assert "X-Own" in shop.requests[0].headers and "X-Own" not in other.requests[0].headers
    assert found == ['[secret] "[secret]"']
    stored = b"".join(path.read_bytes() for path in home.iterdir() if path.is_file())
    assert SECRET.encode() not in stored and json.dumps(SECRET)[1:-1].encode() not in stored


async def test_a_child_inherits_its_parents_vaults_and_cannot_add_to_them():
    async with site() as shop, site() as bank:
        tools = [HttpTool(name="shop", url=shop.url), HttpTool(name="bank", url=bank.url)]
        own, more = vault(shop), vault(bank, "bank")
        heir = scripted("heir", call("shop"), tools=tools)
        greedy = scripted("greedy", call("bank"), tools=tools, vaults=[more])
        calls = [call(f"spawn_{name}", task="Go.") for name in ("heir", "greedy")]
        await attempt(calls, delegates=[heir, greedy], vaults=[own])
        assert authorizations(shop) == [f"Bearer {SECRET}"] and authorizations(bank) == [None]
        payer = scripted("payer", tools=[HttpTool(name="pay", url=bank.url, vault="bank")])
        with pytest.raises(DefinitionError, match='"pay" needs the vault "bank"'):
            await attempt(delegates=[greedy, payer], vaults=[own])


async def test_a_vault_holds_a_models_key_which_its_errors_do_not_repeat():
    def refuse(seen):
        return web.json_response({"error": {"message": f"bad key {SECRET}"}}, status=401)

    async with site(refuse) as server:
        model = ModelDefinition(name="m", model="openai-chat:m", base_url=server.url, api_key="old")
        with pytest.raises(TurnFailed, match=r"bad key \[secret\]"):
            await Agent("a", model=model, vaults=[vault(server)]).run("Go.")
    assert server.requests[0].headers.getall("Authorization") == [f"Bearer {SECRET}"]


def test_the_command_stores_a_secret_that_is_used_and_never_shown(provider, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    secret = "made-up-${HOME}-key"
    assert "Add --host" in retinue("vault", "set", "ai", "--bearer", input="k", code=2).stderr
    retinue("vault", "set", "ai", "--bearer", "--host", "127.0.0.1", input=f"{secret}\r\n")
    retinue("vault", "set", "ai", "X-Team", input="blue")
    retinue("vault", "remove", "ai", "x-team")
    listed = retinue_json("vault", "list")
    assert listed == [{"name": "ai", "hosts": ["127.0.0.1"], "headers": ["Authorization"]}]
    agent = "agents: [{name: a, model: 'openai:m', vaults: [ai], tools: [read_file]}]"
    write(tmp_path, {"a.yaml": agent, "leak": secret})
    provider.script["m"] = [
        call("read_file", path="leak"),
        lambda seen: f"{seen.results[0]} {seen.headers['Authorization'] == f'Bearer {secret}'}",
    ]
    assert retinue("run", "a.yaml", "Go.").stdout == "[secret] True\n"
    retinue("vault", "remove", "ai")
    assert retinue_json("vault", "list") == []


async def test_the_relay_swaps_the_placeholder_for_the_key_and_hides_it_in_replies():
    key = "sk-real-made-up-key"

    def echo(seen):
        return f"{seen.body} {seen.headers['x-api-key']}\nend"

    async with (
        Runtime() as runtime,
        site(echo) as server,
        relay(
            runtime.host.shared.pools.of(runtime.app), f"{server.url}/v1", {"X-Api-Key": key}
        ) as local,
        aiohttp.ClientSession() as http,
    ):

        async def post(url, placeholder):
            headers = {"Authorization": f"Bearer {placeholder}"}
            async with http.post(url, data="hello", headers=headers) as response:
                return response.status, await response.text()

        assert await post(f"{local.url}/messages?b=1", local.key) == (200, "hello [secret]\nend")
        assert (await post(f"{local.url}/messages", "wrong"))[0] == 401
        assert (await post(f"{local.url}x/keys", local.key))[0] == 403
    (seen,) = server.requests
    assert (seen.path, seen.headers["x-api-key"]) == ("/v1/messages?b=1", key)
    assert "Authorization" not in seen.headers
