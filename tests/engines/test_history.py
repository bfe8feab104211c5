"""Compaction loses nothing unseen, and no input wedges a conversation."""

import base64
import json
import re

import pytest
from aiohttp import web
from support.scripts import write
from support.trees import relay, results, said

from retinue import Agent, Limits, TurnFailed
from retinue.engines.loop.compaction import INSTRUCTIONS, REQUEST
from retinue.models.protocol import ContextOverflow
from retinue.testing import ScriptedModel, call


def filler(size: int) -> str:
    """Give text."""
    return "word " * (size // 5)


def wants_summary(request):
    return request.system == INSTRUCTIONS or request.items[-1].text == REQUEST


def picture(number):
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n%d" % number).decode()


async def test_a_long_task_is_kept_whole_and_the_summary_extends_the_cached_request(runtime):
    task = "Do this. " * 9_400 + "Above all, answer in French."

    def reply(request):
        if wants_summary(request):
            return "I read a lot."
        return "Fini." if "I read a lot." in said(request) else call("filler", size=20_000)

    model = ScriptedModel(reply, context_tokens=128_000)
    assert (await Agent("a", model=model, tools=[filler]).run(task)).output == "Fini."
    before, summarizing, after = model.requests[-3:]
    assert after.items[1].text == task
    assert summarizing.items[: len(before.items)] == before.items
    assert (summarizing.system, summarizing.tools) == (before.system, before.tools)


async def test_the_summarizer_of_an_unknown_window_sees_all_that_it_replaces(runtime):
    def reply(request):
        text = said(request)
        if len(text) > 12_000:
            return ContextOverflow("too long")
        facts = " ".join(re.findall(r"F\d+", text))
        return facts if wants_summary(request) or text.endswith("?") else "Noted, with thanks."

    agent, session = Agent("a", model=(model := ScriptedModel(reply))), None
    for number in range(250):
        fact = f"Here is a small fact for you to keep in mind for later: F{number}"
        session = (await agent.run(fact, session=session)).session_id
    recalled = (await agent.run("All?", session=session)).output
    assert any(map(wants_summary, model.requests))
    assert set(recalled.split()) == {f"F{number}" for number in range(250)}


async def test_after_a_compaction_the_model_is_told_to_load_its_skill_again(runtime, tmp_path):
    write(tmp_path, {"notes/SKILL.md": "---\nname: notes\ndescription: Notes.\n---\nUse bullets."})

    def reply(request):
        if wants_summary(request):
            return "So far."
        return request.items[0].text if "So far." in said(request) else call("filler", size=3_000)

    fields = {"tools": [filler], "skills": ["notes"], "limits": Limits(context_tokens=4_000)}
    assert "use_skill" in (await Agent("a", model=ScriptedModel(reply), **fields).run("Go")).output


async def test_old_images_do_not_make_a_request_grow_without_bound(runtime):
    agent, session = Agent("a", model=(model := ScriptedModel(lambda _: "Seen."))), None
    for number in range(45):
        session = (await agent.run("Look", images=[picture(number)], session=session)).session_id
    counts = [sum(len(getattr(i, "attachments", ())) for i in r.items) for r in model.requests]
    assert max(counts) == 20 and model.requests[-1].items[-1].attachments
    assert "not shown" in model.requests[-1].items[0].text


def rejecting(*poisons):
    def reply(seen):
        if found := [poison for poison in poisons if poison in json.dumps(seen.body)]:
            quoting = f"cannot take that: {found[0]}"
            return web.json_response({"error": {"message": quoting}}, status=400)
        return " | ".join(seen.said)

    return reply


@pytest.mark.parametrize(
    ("text", "images"), [("See this", ["https://example.com/dead.png"]), ("forbidden words", [])]
)
async def test_a_message_that_is_rejected_fails_only_its_own_turn(runtime, provider, text, images):
    provider.script["m"] = rejecting("dead.png", "forbidden")
    agent = Agent("a", model="openai-chat:m")
    session = (await agent.run("Hello")).session_id
    with pytest.raises(TurnFailed, match="cannot take that"):
        await agent.run(text, images=images, session=session)
    output = (await agent.run("Still there?", session=session)).output
    assert output.startswith("Hello") and "rejected it" in output and output.endswith("there?")
    assert ("See this" in output) == bool(images)
    asked = len(provider.requests)
    await agent.run("Good", session=session)
    assert len(provider.requests) == asked + 1


async def test_a_link_that_has_died_since_is_set_aside(runtime, provider):
    agent = Agent("a", model="openai-chat:m")
    provider.script["m"] = "Nice."
    session = (await agent.run("See", images=["https://example.com/a.png"])).session_id
    await agent.run("More", session=session)
    provider.script["m"] = rejecting("a.png")
    assert "More" in (await agent.run("And now?", session=session)).output


async def test_a_result_that_is_rejected_is_set_aside_and_the_turn_goes_on(runtime, provider):
    def fetch() -> str:
        """Fetch."""
        return "forbidden"

    refuse = rejecting("forbidden")
    provider.script["m"] = lambda seen: (
        call("fetch")
        if not seen.steps
        else refuse(seen)
        if "forbidden" in seen.results
        else seen.results[0]
    )
    assert (
        "rejected it" in (await Agent("a", model="openai-chat:m", tools=[fetch]).run("Go")).output
    )


async def test_a_fault_of_the_settings_costs_the_history_nothing(runtime, provider):
    agent = Agent("a", model="openai-chat:m")
    provider.script["m"] = rejecting()
    session = (await agent.run("One")).session_id
    provider.script["m"] = rejecting("model")
    for text in ("Two", "Three"):
        with pytest.raises(TurnFailed):
            await agent.run(text, session=session)
    provider.script["m"] = rejecting()
    assert (await agent.run("Four", session=session)).output == "One | Two | Three | Four"
    logs = [e.event.text async for e in runtime.session(session).events() if e.type == "log"]
    probes = [each for each in provider.requests if "Reply with OK" in json.dumps(each.body)]
    assert len(probes) == sum("Reply with OK" in each for each in logs) == 2


async def test_a_first_message_that_never_fitted_does_not_wedge_its_session(runtime):
    model = ScriptedModel(lambda r: ContextOverflow("no") if len(said(r)) > 5_000 else said(r))
    agent = Agent("a", model=model)
    with pytest.raises(TurnFailed):
        await agent.run("word " * 10_000, id="chat")
    assert "too long" in (await agent.run("Hello?", session="chat")).output


async def test_each_report_of_a_persistent_child_is_paged_by_itself(runtime):
    child = Agent(
        "child", model=ScriptedModel(lambda r: r.items[-1].text * 60_000), lifecycle="persistent"
    )

    def reply(request):
        notes = re.findall(r'read_result\(id="(\S+)", offset=(\d+)', said(request))
        if not results(request):
            return [call("spawn_child", task=letter, background=True) for letter in "AB"]
        if len(results(request)) > 2:
            return results(request)[-1][:3]
        return (
            call("read_result", id=notes[0][0], offset=int(notes[0][1])) if notes[1:] else "Wait."
        )

    lead = Agent("lead", model=ScriptedModel(reply), delegates=[child])
    assert (await lead.run("Go")).output == "AAA"


async def test_an_exception_reaches_the_model_without_credentials_and_the_log_whole(runtime):
    def connect() -> str:
        """Connect."""
        raise OSError("no route to postgresql://app:" + "hunter2@db/shop?password=" + "hunter3")

    agent = Agent("a", model=ScriptedModel(relay(call("connect"))), tools=[connect])
    result = await agent.run("Go")
    assert (
        result.output == "OSError: no route to postgresql://app:[secret]@db/shop?password=[secret]"
    )
    (log,) = [e.event async for e in runtime.session(result.session_id).events() if e.type == "log"]
    assert (
        "Traceback" in log.text
        and "in connect" in log.text
        and "hunter2@db/shop?password=h" not in log.text
    )


async def test_a_message_that_is_too_long_fails_and_costs_the_chat_no_memory(runtime):
    def reply(request):
        text = said(request)
        return ContextOverflow("no") if len(text) > 16_000 else " ".join(re.findall(r"F\d+", text))

    agent = Agent("a", model=ScriptedModel(reply, context_tokens=4_000))
    await agent.run("F1", id="chat")
    with pytest.raises(TurnFailed):
        await agent.run("word " * 5_000, session="chat")
    assert "F1" in (await agent.run("All?", session="chat")).output


async def test_rejected_text_does_not_wedge_a_chat_that_needs_compaction(runtime, provider):
    refuse = rejecting("forbidden")

    def reply(seen):
        text = json.dumps(seen.body)
        return (
            refuse(seen)
            if "forbidden" in text
            else " ".join(sorted(set(re.findall(r"F\d+", text))))
        )

    provider.script["m"] = reply
    agent, session = Agent("a", model="openai-chat:m", limits=Limits(context_tokens=4_000)), None
    for number in range(10):
        session = (await agent.run(f"F{number} " + "word " * 150, session=session)).session_id
    with pytest.raises(TurnFailed):
        await agent.run("forbidden " * 600, session=session)
    assert len((await agent.run("All?", session=session)).output.split()) == 10
