import re
from pathlib import Path

import pytest
from support.images import image
from support.provider import never
from support.trees import seen

from retinue import Agent, File, Runtime, TurnFailed
from retinue.testing import call

REPORT = "".join(f"line {n}\n" for n in range(12_000))


async def report() -> str:
    return REPORT


def lead(provider, *script, **options):
    provider.script["lead"] = [*script, lambda seen: seen.results[-1]]
    provider.script["worker"] = "read"
    worker = Agent("worker", model="anthropic:worker")
    return Agent("lead", model="anthropic:lead", delegates=[worker], **options)


def passing(*names, **arguments):
    return call("spawn_worker", task="Check it.", attach=list(names), **arguments)


def given(provider):
    return "\n".join(provider.asked("worker")[-1].said)


def by_id(seen):
    return passing(re.search(r"\[id: (\w+)\]$", seen.results[0])[1])


async def test_an_earlier_result_is_passed_whole_by_its_id_and_again_by_reuse(runtime, provider):
    agent = lead(provider, call("report"), by_id, tools=[report])
    first = await runtime.run(agent, "go")
    assert first.output == "read" and REPORT in given(provider)
    again = await runtime.run(agent, "go", reuse=first.session_id)
    assert (again.output, again.usage.requests) == ("read", 0)


async def test_a_background_childs_report_is_passed_by_the_childs_id(provider):
    def pass_on(seen):
        return passing(re.search(r"id (\w+)\]", seen.said[-1])[1]) if seen.said[1:] else "Waiting."

    agent = lead(provider)
    provider.script["worker"] = ["the findings", "read"]
    start = call("spawn_worker", task="Find.", background=True)
    provider.script["lead"] = lambda seen: (
        start if not seen.steps else "Done." if seen.results[1:] else pass_on(seen)
    )
    await agent.run("go")
    assert "the findings" in given(provider)


async def test_an_agent_that_cannot_delegate_is_shown_no_ids(provider):
    provider.script["m"] = [call("report"), "ok"]
    await Agent("solo", model="anthropic:m", tools=[report]).run("go")
    assert "[id:" not in provider.requests[1].results[0]


async def test_its_own_files_and_those_that_it_may_read_need_no_approval(provider):
    Path("notes.txt").write_text("from the folder", "utf-16")
    Path("chart.png").write_bytes(image())
    agent = lead(provider, passing("given.md", "notes.txt", "chart.png"), tools=["read_file"])
    await agent.run("go", files=[File("from the user".encode("utf-16"), name="given.md")])
    assert "from the user" in given(provider) and "from the folder" in given(provider)
    assert '"image"' in str(provider.asked("worker")[0].body).replace("'", '"')


async def test_a_file_that_it_could_not_read_itself_needs_an_approval(provider):
    Path(".env").write_text("PASSWORD=swordfish")
    result = await lead(provider, passing(".env")).run("go", on_interaction=lambda _: False)
    assert "Denied" in result.output and not provider.asked("worker")
    denied = lead(provider, passing(".env"), tools=["read_file"], deny=["read_file(.env)"])
    assert "Denied by the rule" in (await denied.run("go")).output
    await lead(provider, passing(".env")).run("go", on_interaction=lambda _: True)
    await lead(provider, passing(".env")).run("go", allow=["read_file(.env)"])
    assert len(provider.asked("worker")) == 2 and "swordfish" in given(provider)


async def test_a_page_is_fetched_as_web_fetch_would(provider):
    with pytest.raises(TurnFailed) as waiting:
        await lead(provider, passing(f"{provider.url}/page")).run("go")
    assert waiting.value.interactions[0].tool == "web_fetch"


@pytest.mark.parametrize("name", ["r0000000", "../outside.txt", ""])
async def test_a_wrong_name_is_the_models_to_correct(provider, name):
    result = await lead(provider, passing(name), tools=["read_file"]).run("go")
    assert "Cannot attach" in result.output and not provider.asked("worker")


async def test_a_resumed_parent_finds_its_child_though_the_file_has_gone(provider):
    Path("notes.txt").write_text("text")
    agent = lead(provider, passing("notes.txt"), tools=["read_file"])
    provider.script["worker"] = never
    async with Runtime() as runtime:
        await seen(await runtime.start(agent, "go", id="job"), "message", "worker")
    Path("notes.txt").unlink()
    provider.script["worker"] = "read"
    assert (await agent.run("go", id="job")).output == "read"
