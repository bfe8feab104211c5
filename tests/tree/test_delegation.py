"""Personas, team switches, lifecycles, background work and steering."""

import asyncio
from pathlib import Path

import pytest
from support.trees import Gate, assert_sound, relay, results, said, seen, steps

from retinue import Agent, Persona, Runtime, Team
from retinue.models.protocol import ModelError
from retinue.testing import ScriptedModel, call


def search(query: str) -> str:
    """Search the web."""
    return "found"


def notes() -> str:
    return "noted"


def names(request):
    return [tool.name for tool in request.tools]


def background(task, to="worker"):
    return call(f"spawn_{to}", task=task, background=True)


def manage(action, **arguments):
    return call("manage_children", action=action, **arguments)


def echoing():
    return Agent("worker", model=ScriptedModel(lambda request: f"<{request.items[-1].text}>"))


async def test_a_persona_gives_prompt_dialogue_and_tools():
    dialogue = [{"role": "user", "content": "Sure?"}, {"role": "assistant", "content": "Checked."}]
    careful = Persona(name="careful", system_prompt="Check.", preset_dialogue=dialogue, tools="all")
    model = ScriptedModel(["ok"])
    await Agent("solo", model=model, persona=careful, system_prompt="Be brief.").run("go")
    (request,) = model.requests
    assert (request.system, said(request)) == ("Check.\n\nBe brief.", "Sure?\nChecked.\ngo")
    assert names(request) == ["manage_tasks", "show_structured_output"]


async def test_a_saved_change_applies_from_the_next_turn_and_not_before(runtime):
    gate = Gate(call("notes"))
    model = ScriptedModel([gate, lambda r: r.system, lambda r: r.system])
    persona = Persona(name="voice", system_prompt="old")
    await runtime.save(Agent("solo", model=model, persona=persona, tools=[notes]))
    session = await runtime.start("solo", "go")
    await gate.reached.wait()
    async with Runtime() as other:
        await other.save(Persona(name="voice", system_prompt="new"))
    gate.open.set()
    assert (await session.wait()).output == "old"
    assert (await (await session.send("again")).wait()).output == "new"


@pytest.mark.parametrize(
    ("switches", "enabled", "expected"),
    [
        ({}, True, ["spawn_worker", "manage_children", "search", "notes"]),
        (
            {"tool_prefix": "transfer_to", "background": False},
            True,
            ["transfer_to_worker", "search", "notes"],
        ),
        ({"delegation": False, "dedupe_tools": True}, True, ["search", "notes"]),
        ({"dedupe_tools": True}, True, ["spawn_worker", "manage_children", "notes"]),
        ({"dedupe_tools": True}, False, ["search", "notes"]),
    ],
)
async def test_team_switches_decide_the_parents_tools(switches, enabled, expected):
    model, worker = ScriptedModel(["ok"]), Agent("worker", tools=[search], enabled=enabled)
    await Agent("lead", model=model, tools=[search, notes], delegates=[worker], **switches).run(
        "go"
    )
    assert names(model.requests[0]) == expected
    offered = model.requests[0].tools[0].parameters["properties"]
    assert ("background" in offered) == ("manage_children" in expected)


async def test_a_child_inherits_its_parents_model_unless_it_has_its_own(provider):
    provider.script = {
        "big": lambda s: (
            [call("spawn_a", task="a"), call("spawn_b", task="b")]
            if s.tools and not s.steps
            else "ok"
        ),
        "small": ["ok"],
    }
    children = [Agent("a"), Agent("b", model="anthropic:small")]
    await Agent("lead", model="openai:ignored", delegates=children).run("go", model="openai:big")
    assert {seen.task: seen.model for seen in provider.requests} == {
        "go": "big",
        "a": "big",
        "b": "small",
    }


async def test_images_pass_by_url_or_from_inside_the_workspace_only(tmp_path):
    inside = tmp_path / "work"
    inside.mkdir()
    (inside / "in.png").write_bytes(b"\x89PNGin")
    Path("out.png").write_bytes(b"out")
    (inside / "link.png").symlink_to(tmp_path / "out.png")

    def urls(request):
        return str(tuple(each.as_url() for each in request.items[0].attachments))

    worker = Agent("worker", model=ScriptedModel(urls))
    images = (["in.png", "https://example.com/a.png"], ["../out.png"], ["link.png"])
    model = ScriptedModel(
        relay([call("spawn_worker", task="Look.", images=each) for each in images])
    )
    result = await Agent("lead", model=model, delegates=[worker]).run("go", workspace=inside)
    passed, *refused = result.output.split(" | ")
    assert passed == "('data:image/png;base64,iVBOR2lu', 'https://example.com/a.png')"
    assert all("outside the workspace" in text for text in refused)


@pytest.mark.parametrize(("lifecycle", "heard"), [("spawn", "two"), ("persistent", "one/one/two")])
async def test_a_persistent_child_remembers_across_restarts(database, lifecycle, heard):
    def lead(task):
        worker = Agent(
            "worker", model=ScriptedModel(lambda r: said(r).replace("\n", "/")), lifecycle=lifecycle
        )
        model = ScriptedModel([call("spawn_worker", task=task), lambda r: results(r)[-1]])
        return Agent("lead", model=model, delegates=[worker])

    first = await lead("one").run("go")
    assert (await lead("two").run("more", session=first.session_id)).output == heard


async def test_background_children_that_finish_during_a_model_call_are_all_delivered(runtime):
    thinking = Gate("Too early.")

    async def work(request):
        await thinking.reached.wait()
        return f"<{said(request)}>"

    model = ScriptedModel([[background(task) for task in "abc"], thinking, "All in."])
    lead = Agent("lead", model=model, delegates=[Agent("worker", model=ScriptedModel(work))])
    session = await runtime.start(lead, "go")
    await seen(session, "turn_ended", "worker", count=3)
    thinking.open.set()
    assert (await session.wait()).output == "All in."
    assert [said(model.requests[2]).count(f"<{task}>") for task in "abc"] == [1, 1, 1]
    await assert_sound(session)


async def test_a_child_that_waits_for_its_own_background_work_gets_those_results(runtime):
    gate = Gate("<deep>")
    leaf = Agent("leaf", model=ScriptedModel([gate]))
    mid_model = ScriptedModel([background("t", "leaf"), "I am waiting.", "Digested."])
    top_model = ScriptedModel(relay(call("spawn_mid", task="t")))
    top = Agent("top", model=top_model, delegates=[Agent("mid", model=mid_model, delegates=[leaf])])
    session = await runtime.start(top, "go")
    await seen(session, "waiting", "mid")
    assert (await session.children())[0].state == "WAITING"
    gate.open.set()
    assert (await session.wait()).output == "Digested."
    assert "<deep>" in said(mid_model.requests[-1]) and "<deep>" not in said(top_model.requests[-1])


async def test_background_then_wait_then_close_shows_the_result_once(runtime):
    model = ScriptedModel([[background("x"), manage("wait")], manage("wait", id="worker"), "done"])
    session = await runtime.start(Agent("lead", model=model, delegates=[echoing()]), "go")
    await session.wait()
    await session.close()
    history = [e.text for e in await assert_sound(session) if e.depth == 0]
    assert "".join(history).count("<x>") == 1


async def test_a_parent_lists_follows_up_reads_and_forwards(runtime):
    script = [
        call("spawn_worker", task="one"),
        manage("follow_up", id="worker", text="two"),
        manage("list"),
    ]
    script += [
        manage("read", id="worker.1", offset=1),
        manage("read", id="nobody"),
        manage("forward", id="worker"),
    ]
    model = ScriptedModel(script)
    result = await runtime.run(Agent("lead", model=model, delegates=[echoing()]), "go")
    one, two, listing, read, mistake = results(model.requests[-1])
    assert (one, two, result.output) == ("<one>", "<two>", "<two>") and read.endswith(".1]\none>")
    assert "worker (result): one" in listing and "not the id" in mistake
    model.assert_finished()


async def test_a_parent_steers_one_child_and_stops_another(runtime):
    busy, stuck = Gate(call("notes")), Gate()

    async def steer(request):
        await busy.reached.wait()
        return [manage("message", id="a", text="Use metric."), manage("stop", id="b")]

    def release(request):
        busy.open.set()
        return manage("wait")

    a = Agent("a", model=ScriptedModel([busy, lambda r: r.items[-1].text]), tools=[notes])
    model = ScriptedModel([[background("t", "a"), background("t", "b")], steer, release, said])
    lead = Agent("lead", model=model, delegates=[a, Agent("b", model=ScriptedModel([stuck]))])
    output = (await runtime.run(lead, "go")).output
    assert output.count("Use metric.") == 1 and output.count("(abandoned): its parent, lead") == 1


async def test_send_reaches_a_grandchild_and_stopping_it_spares_its_sibling(runtime):
    gates = {"keep": Gate(call("notes")), "drop": Gate()}
    leaf_model = ScriptedModel(lambda r: r.items[-1].text if steps(r) else gates[said(r)](r))
    mid_model = ScriptedModel(relay([call("spawn_leaf", task=task) for task in gates]))
    mid = Agent("mid", model=mid_model, delegates=[Agent("leaf", model=leaf_model, tools=[notes])])
    top = Agent("top", model=ScriptedModel(relay(call("spawn_mid", task="t"))), delegates=[mid])
    session = await runtime.start(top, "go")
    await asyncio.gather(*(gate.reached.wait() for gate in gates.values()))
    _, keep, drop = await session.children()
    await runtime.session(keep.id).send("Steered.")
    await runtime.session(drop.id).stop("not needed.")
    gates["keep"].open.set()
    kept, dropped = (await session.wait()).output.split(" | ")
    assert kept == "Steered." and "(abandoned): not needed." in dropped


async def test_stopping_the_root_ends_a_streaming_grandchild_and_starts_nothing(runtime):
    gate = Gate()
    leaf_model = ScriptedModel(gate)
    mid_model = ScriptedModel(relay([call("spawn_leaf", task="t")] * 5))
    mid = Agent(
        "mid", model=mid_model, delegates=[Agent("leaf", model=leaf_model)], limits={"fanout": 1}
    )
    top = Agent("top", model=ScriptedModel(relay(call("spawn_mid", task="t"))), delegates=[mid])
    session = await runtime.start(top, "go")
    await gate.reached.wait()
    await session.stop()
    gate.open.set()
    await assert_sound(session)
    assert {view.outcome for view in await session.tree()} == {"abandoned"}
    assert len(leaf_model.requests) == 1


async def test_a_failed_child_gives_its_cause_partial_work_and_an_id(runtime):
    child = ScriptedModel([["Halfway there.", call("notes")], ModelError("outage"), "Recovered."])

    def follow_up(request):
        report = results(request)[0]
        assert "outage" in report and "Halfway there." in report and "noted" in report
        return manage("follow_up", id=report.split()[1], text="Go on.")

    model = ScriptedModel([call("spawn_worker", task="t"), follow_up, lambda r: results(r)[1]])
    lead = Agent("lead", model=model, delegates=[Agent("worker", model=child, tools=[notes])])
    assert (await runtime.run(lead, "go")).output == "Recovered."
    assert results(child.requests[-1]) == ["noted"]


async def test_a_root_chat_answers_first_and_is_woken_on_the_same_budget(runtime):
    gate = Gate("<late>")
    model = ScriptedModel([background("t"), "Started.", "Yes?", lambda r: r.items[-1].text])
    lead = Agent("lead", model=model, delegates=[Agent("worker", model=ScriptedModel([gate]))])
    session = await runtime.start(lead, "go", chat=True)
    assert (await session.wait()).output == "Started."
    assert (await session.info()).state == "BACKGROUND_RUNNING"
    assert (await (await session.send("Hello?")).wait()).usage.requests == 1
    gate.open.set()
    woken = await session.wait(turn=1, quiet=True)
    assert "<late>" in woken.output and (woken.turn, woken.usage.requests) == (3, 4)
    assert (await session.info()).state == "AWAITING"


async def test_returning_with_finish_stops_live_work_and_await_leaves_it(runtime):
    gate = Gate("<deep>")

    def team(then):
        script = [
            background("t", "leaf"),
            call("return_result", result="Checkpoint.", then=then),
            "Final.",
        ]
        leaf = Agent("leaf", model=ScriptedModel([gate]))
        mid = Agent("mid", model=ScriptedModel(script), tools=["return_result"], delegates=[leaf])
        return Agent(
            "top", model=ScriptedModel([call("spawn_mid", task="t"), said, said]), delegates=[mid]
        )

    assert (
        "Checkpoint.\n\n(Stopped, unfinished: " in (await runtime.run(team("finish"), "go")).output
    )
    session = await runtime.start(team("await"), "go")
    await seen(session, "reply", "top", count=2)
    gate.open.set()
    assert (await session.wait()).output.endswith("Final.")
    await assert_sound(session)


async def test_a_team_can_be_a_delegation_target(runtime):
    worker = echoing()
    inner = Agent(
        "inner", model=ScriptedModel(relay(call("spawn_worker", task="x"))), delegates=[worker]
    )
    outer = Agent("outer", model=ScriptedModel(relay(call("spawn_inner-team", task="t"))))
    relations = [{"from": "outer", "to": "inner-team"}]
    await runtime.save(inner, outer, Team(name="all", entry_agent="outer", relations=relations))
    assert (await runtime.run("all", "go")).output == "<x>"


async def test_a_task_list_keeps_its_order_and_survives_a_restart():
    def task(action, **fields):
        return call("manage_tasks", action=action, **fields)

    first = [
        task("create", title="Draft"),
        task("create", title="Ship", depends_on=[1], priority="high"),
        task("create", title="Outline", parent_id=1),
        task("update", id=2, status="in_progress"),
        task("update", id=1, status="completed"),
        task("update", id=3, depends_on=[2]),
        task("update", id=3, status="completed"),
    ]
    run = await Agent("solo", model=ScriptedModel(relay(first)), tools=["manage_tasks"]).run("go")
    blocked, unfinished, cycle = run.output.split(" | ")[3:6]
    assert (blocked, unfinished) == (
        "Complete tasks [1] first.",
        "Finish or cancel subtasks [3] first.",
    )
    assert "wait for each other" in cycle
    model = ScriptedModel([task("list"), lambda r: results(r)[-1]])
    listing = await Agent("solo", model=model, tools=["manage_tasks"]).run(
        "list", session=run.session_id
    )
    assert listing.output.splitlines() == [
        "#2 Ship (pending, high, blocked by [1])",
        "#1 Draft (pending, normal)",
        "  #3 Outline (completed, normal)",
    ]
