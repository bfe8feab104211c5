"""The console over plain HTTP: who may see and do what, and what its pages work out."""

import asyncio
import html
import re

import pytest
from aiohttp import web
from support.console import define, link, reader, start
from support.programs import eventually
from support.provider import never
from support.server import Server, ok, team

from retinue import Agent, TurnFailed, tool
from retinue.testing import ScriptedModel, call


def text(response):
    assert response.status_code == 200, response.text
    main = response.text.partition("<main")[2]
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", main)).split())


def settled(server, id):
    eventually(lambda: ok(server.api.get(f"/sessions/{id}"))["outcome"])
    return id


def test_only_its_own_pages_hosts_and_credentials_are_taken():
    with Server("--allow-host", "console.test") as server:
        visitor, console = server.client(), f"{server.url}/console"
        assert visitor.get(f"{console}/sessions").status_code == 401
        assert visitor.get(f"{console}/sign-in?key=wrong").status_code == 401
        cookie = visitor.get(link(server)).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie
        policy = visitor.get(f"{console}/sessions").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy

        def create(**headers):
            return visitor.post(f"{console}/agents/+", data={"name": "a"}, headers=headers)

        assert create().status_code == 403
        assert create(origin="http://other.test").status_code == 403
        assert create(origin=server.url, **{"sec-fetch-site": "same-site"}).status_code == 403
        assert ok(server.api.get("/agents")) == []
        assert create(origin=server.url).status_code == 303
        assert visitor.get("/agents").status_code == 401, "the cookie is not for the API"

        admin = reader(server)
        assert admin.get("/sessions", headers={"host": "other.test"}).status_code == 421
        assert admin.get("/sessions", headers={"host": "console.test:80"}).status_code == 200
        made = admin.post("/tokens", data={"name": "bot", "scopes": "chat"}).text
        token = re.search(r"rt_(\w+?)_\w+", made)
        assert token[0] not in admin.get("/tokens").text
        form = {"token": token[0], "next": "//other.test"}
        signed = server.client().post(
            f"{console}/sign-in", data=form, headers={"origin": server.url}
        )
        assert signed.headers["location"] == "/console/"
        admin.post(f"/tokens/{token[1]}/revoke")
        assert reader(server, token[0]).get("/sessions").status_code == 401

        visitor.post(f"{console}/sign-out", headers={"origin": server.url})
        assert reader(server, re.search(r"rt_\w+", cookie)[0]).get("/sessions").status_code == 401


def test_scopes_apply_as_in_the_api(server, provider):
    define(
        server,
        'agents: [{name: a, model: "openai-chat:a", tools: all, confirm_before: [manage_tasks]}]',
    )
    provider.script["a"] = lambda seen: call("manage_tasks", action="list")
    token = server.token("chat")
    own, other = start(server, "a", "Mine.", token), start(server, "a", "Hidden.")
    chat, viewer = reader(server, token), reader(server, server.token("sessions:read"))
    eventually(lambda: "Waiting for you 2" in text(viewer.get("/sessions")))
    assert "Waiting for you 1" in text(chat.get("/sessions"))
    assert other not in chat.get("/sessions").text + chat.get("/logs").text
    for tab in ("", "/agents", "/timeline", "/logs", "/live", "/events/1", "/events/1/images/0"):
        assert chat.get(f"/sessions/{other}{tab}").status_code == 404
    for tab in ("/compare", "/changes", "/events/1/files/0"):
        assert chat.get(f"/sessions/{other}{tab}").status_code == 404
    for tab in ("/requests", "/requests/1", "/requests/1/body", "/requests/1/fork", "/recording"):
        assert chat.get(f"/sessions/{own}{tab}").status_code == 403, "they show the prompt"
    assert "1 waiting" in text(chat.get("/waiting")) and "1 request " in text(chat.get("/usage"))
    reviewed = text(reader(server, server.token("approve")).get("/waiting"))
    assert "2 waiting" in reviewed and "Hidden." not in reviewed
    for deed in ("again", "retry", "resume", "merge", "requests/1/fork"):
        assert viewer.post(f"/sessions/{own}/{deed}").status_code == 403
    for path in ("/agents", "/agents/a", "/vaults", "/tokens", "/import", "/export", "/setup"):
        assert chat.get(path).status_code == 403
    assert reader(server, server.token("admin", app="x")).get(f"/sessions/{own}").status_code == 404
    [ask] = ok(server.api.get(f"/sessions/{own}"))["pending_interactions"]
    answer = f"/sessions/{own}/interactions/{ask['interaction_id']}"
    assert "may not answer" in text(chat.get(f"/sessions/{own}"))
    assert chat.post(answer, data={"decision": "approve"}).status_code == 403
    assert viewer.post(f"/sessions/{own}/stop").status_code == 403
    editor = reader(server, server.token("agents:write"))
    refusal = editor.post("/agents/+", data={"name": "b", "tools": "shell", "description": "Kept"})
    assert refusal.status_code == 403 and "Kept" in refusal.text
    for path in (
        "/sessions/x/timeline",
        "/logs?level=x",
        "/logs?before=-1",
        "/nothing",
        "/sessions?cursor=x",
    ):
        assert viewer.get(path).status_code in (404, 422)


def test_sessions_runs_logs_and_the_timeline(server, provider, database):
    team(server, "lead", lead=["quick", "slow", "broken"])
    define(
        server, "orchestrations: [{name: line, strategy: sequential, participants: [quick, slow]}]"
    )

    async def slowly(_):
        await asyncio.sleep(0.5)
        return "Slow answer."

    async def last(seen):
        await asyncio.to_thread(eventually, lambda: ended() >= 2)
        return await slowly(seen)

    def ended():
        runs = ok(server.api.get(f"/sessions/{id}/child-runs"))["child_runs"]
        return sum(bool(run["outcome"]) for run in runs)

    provider.script = {
        "lead": [
            [
                call(f"spawn_{n}", task="x" * size)
                for n, size in (("quick", 90_000), ("slow", 1), ("broken", 1))
            ],
            "Done.",
        ],
        "quick": lambda _: "Quick answer.",
        "slow": [last, slowly],
        "broken": [web.json_response({"error": {"message": "No such model."}}, status=400)],
    }
    admin, id = reader(server), ok(server.api.post("/agents/lead/conversations"))["session_id"]
    assert "Nothing has run yet" in text(admin.get(f"/sessions/{id}/timeline"))
    admin.post(f"/sessions/{id}/send", data={"text": f'Find 100% of "{"long " * 40}needles"'})
    settled(server, id)
    run = settled(server, start(server, "line", "Should we ship?"))

    timeline = admin.get(f"/sessions/{id}/timeline")
    on_path = re.findall(r'on-path".*?<strong>(\w+)', timeline.text, re.DOTALL)
    assert on_path == ["lead", "slow"]
    assert "Cost the most lead" in text(timeline)
    assert "Show all 90.0k characters" in text(admin.get(f"/sessions/{id}"))

    def found(**query):
        return set(re.findall(r'id="s(\w{16})"', admin.get("/sessions", params=query).text))

    assert found() == found(agent="slow") == {id, run}
    assert (
        found(q='NEEDLES"') == found(q="0% of") == found(agent="broken") == found(q=id[:8]) == {id}
    )
    assert found(state="FINISHED", q="ship") == {run}
    assert found(q="permission_mode") == found(q="f%n") == found(state="CLOSED") == set()

    errors = text(admin.get("/logs", params={"level": "error"}))
    assert "No such model." in errors and "Calls" not in errors and "spawn_broken" not in errors
    assert "spawn_broken failed" in text(admin.get(f"/sessions/{id}/logs?level=warning"))
    of_run = text(admin.get("/logs", params={"session": run, "level": "debug"}))
    assert "Hands from quick to slow." in of_run and "spawn_" not in of_run
    admin.post(f"/sessions/{id}/close")
    assert found(state="CLOSED") == {id}
    assert "Message lead" not in admin.get(f"/sessions/{id}").text
    assert "Should we ship?" in text(admin.get("/runs?orchestration=line"))
    shown = text(admin.get(f"/runs/{run}"))
    assert re.search("Blackboard quick .*Quick answer.*Slow answer.*Handoffs.*quick → slow", shown)


async def test_a_library_run_appears_with_its_pages_and_as_suspended(server):
    @tool(confirm=True)
    def pay(amount: int) -> str:
        return "Paid."

    def note(number: int) -> str:
        return f"noted-{number}."

    replies = [*(call("note", number=n) for n in range(100)), call("pay", amount=5)]
    agent = Agent("clerk", model=ScriptedModel(replies), tools=[pay, note], limits={"steps": 200})
    with pytest.raises(TurnFailed) as failure:
        await agent.run("Pay the bill.")
    admin = reader(server)
    assert "clerk wants to run pay" in text(admin.get("/sessions"))
    latest = admin.get(f"/sessions/{failure.value.result.session_id}")
    assert "Suspended" in text(latest)
    for deed in ("resume", "again"):
        refusal = admin.post(
            f"/sessions/{failure.value.result.session_id}/{deed}", headers={"x-console": "1"}
        )
        assert refusal.is_client_error and "from the program that defines it" in refusal.text
    earlier = admin.get(server.url + re.search(r'href="([^"]+)">Earlier', latest.text)[1])
    assert re.findall(r"noted-(\d+)", earlier.text + latest.text) == list(map(str, range(100)))


def test_a_transcript_says_what_the_model_is_no_longer_shown(server, provider):
    refusal = web.json_response({"error": {"message": "<b>bad</b>"}}, status=400)
    provider.script["m"] = [refusal, lambda _: web.json_response({}, status=400), "Hello."]
    id = start(server, "openai-chat:m", "Rude")
    ok(server.api.post("/operations/wait", json={"id": id}))
    server.api.post(f"/sessions/{id}/ai-stream", json={"content": "Polite"})
    assert "no longer shown to the model" in reader(server).get(f"/sessions/{id}").text
    assert "was set aside" in ok(server.api.get(f"/sessions/{id}/messages"))[-2]["content"]


def test_a_stopped_run_goes_on_when_it_is_run_again(server, provider):
    team(server, "a", a=["b"])
    define(server, "orchestrations: [{name: line, strategy: sequential, participants: [a, b]}]")
    ok(server.api.delete("/teams/team"))
    provider.script = {"a": ["One."], "b": [never, "Two."]}
    admin, id = reader(server), start(server, "line", "Count.")
    eventually(lambda: provider.asked("b"))
    admin.post(f"/sessions/{id}/stop")
    assert "Run again goes on" in text(admin.get(f"/runs/{id}"))
    places = {
        admin.post(f"/sessions/{id}/again", data={"once": "1"}).headers["location"] for _ in "12"
    }
    (again,) = (place.split("/")[-2] for place in places)
    assert "Two." in text(admin.get(f"/runs/{settled(server, again)}"))
    assert len(provider.asked("a")) == 1
