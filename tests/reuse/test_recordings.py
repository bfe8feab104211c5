"""A recording replays a run from a file, with no network, key or store."""

import shutil
import sys
from pathlib import Path

import pytest
import support
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.provider import KEY
from support.reuse import NOTHING, Desk
from support.trees import relay

from retinue import (
    Agent,
    DefinitionError,
    File,
    Middleware,
    Refused,
    Runtime,
    TurnFailed,
    tool,
    workflow,
)
from retinue.definitions.resources import HttpTool, McpServer
from retinue.engines.reuse.file_text import from_text, to_text
from retinue.testing import ModelError, Recording, ScriptedModel, call


async def recorded(target, task="Go.", withheld=False, **options):
    async with Runtime() as runtime:
        session = await runtime.start(target, task, **options)
        result = await session.wait(on_interaction=lambda _: True)
        assert result.outcome == "result", result.error
        await session.record("runs/run.yaml", withheld=withheld)
    return Recording("runs/run.yaml")


async def difference(target, recording, task="Go."):
    with pytest.raises(TurnFailed) as failed:
        await target.run(task, reuse=recording)
    return failed.value.result.error


async def test_a_production_run_becomes_a_test(provider, monkeypatch, home):
    desk = Desk()
    tools = [
        tool(confirm=True)(desk.lookup),
        HttpTool(name="crm", url=provider.url, headers={"Authorization": "Bearer ${CRM_KEY}"}),
    ]
    command = [sys.executable, str(Path(support.__file__).with_name("mcp_server.py"))]
    server = McpServer(
        name="words", command=command[0], args=[*command[1:], "words"], env={"K": "${CRM_KEY}"}
    )
    coder = Agent(
        "coder", engine="command", command=["retinue", "session", "return", "--finish", "Built."]
    )
    lead = Agent("lead", tools=tools, mcp_servers=[server], delegates=[coder])
    provider.script["gpt-5"] = [
        [call("lookup", topic="x"), call("spawn_coder", task="Build.")],
        lambda seen: f"Done with {len(seen.tools) > 4}: {seen.results}",
    ]
    with monkeypatch.context() as production:
        production.setenv("RETINUE_MODEL", "openai:gpt-5")
        production.setenv("CRM_KEY", "crm-0123456789")
        recording = await recorded(lead)

    for name in provider.environ:
        monkeypatch.delenv(name)
    shutil.rmtree(home)
    monkeypatch.setitem(sys.modules, "retinue.tools.mcp", None)
    result = await lead.run(recording.task, reuse=recording)
    assert result.output == recording.output == "Done with True: ['notes on x', 'Built.']"
    assert (len(provider.requests), desk.effects) == (2, ["x"])
    assert not list(home.glob("*.db"))


async def test_the_first_difference_fails_the_run_with_a_diff():
    desk = Desk()
    recording = await recorded(desk.lead(writer=desk.writer("Write.\nBe brief.\nSign it.")))
    desk.forget()
    error = await difference(desk.lead(writer=desk.writer("Write.\nRamble.\nSign it.")), recording)
    assert error.startswith('request 1 of "writer" differs from the recording:\n--- recorded\n')
    assert "     Write.\n-    Be brief.\n+    Ramble.\n     Sign it.\n" in error
    assert "-    Go.\n+    Stay." in await difference(desk.lead(), recording, "Stay.")
    assert desk.forget() == NOTHING


sent = []


def mail(text):
    sent.append(text)


async def test_a_workflow_that_does_other_or_less_work_differs():
    writer = Desk().writer()

    def flow(tasks, text):
        @workflow
        async def press(ctx, task):
            await ctx.map(writer, tasks)
            if text:
                await ctx.step(mail, text)

        return press

    recording = await recorded(flow(["a", "b"], "hi"))
    sent.clear()
    await flow(["a", "b"], "hi").run("Go.", reuse=recording)
    assert "-    b\n+    c" in await difference(flow(["a", "c"], "hi"), recording)
    assert 'step "mail" with other inputs' in await difference(flow(["a", "b"], "ho"), recording)
    assert '"writer" did not make its request 1' in await difference(flow(["a"], "hi"), recording)
    assert 'did not run the step "mail"' in await difference(flow(["a", "b"], ""), recording)
    assert sent == []


async def test_rerun_tests_a_tool_against_what_it_once_returned():
    answers = iter(["4", "4", "5"])

    def add(a: int, b: int) -> str:
        return next(answers)

    agent = Agent("a", model=ScriptedModel(relay(call("add", a=2, b=2))), tools=[add])
    recording = await recorded(agent)
    assert (await agent.run("Go.", reuse=recording, rerun=["add"])).output == "4"
    with pytest.raises(TurnFailed, match=r"-    4\n\+    5"):
        await agent.run("Go.", reuse=recording, rerun=["add"])


async def test_failures_and_a_chats_later_turns_replay():
    down = Agent("down", model=ScriptedModel([ModelError("It is down.")]))
    model = ScriptedModel([call("spawn_down", task="Try."), "It failed.", "Bye."])
    lead = Agent("lead", model=model, delegates=[down])
    async with Runtime() as runtime:
        first = await runtime.run(lead, "Go.")
        await runtime.run(lead, "Thanks.", session=first.session_id)
        await runtime.session(first.session_id).record("chat.yaml")
        replayed = await runtime.run(lead, "Go.", reuse=Recording("chat.yaml"))
        assert replayed.output == "It failed."
        assert (await runtime.run(lead, "Thanks.", session=replayed.session_id)).output == "Bye."
        with pytest.raises(TurnFailed, match="which the recording does not have"):
            await runtime.run(lead, "More.", session=replayed.session_id)


async def test_it_holds_no_secret_and_still_replays(provider):
    token = "ghp_" + "a1" * 18

    def connect(password: str) -> list:
        return [f"postgres://me:hunter22@db {token}", File(f"key {KEY}"), File(b"\x89PNG cat")]

    provider.script["m"] = [call("connect", password="hunter22"), "Connected."]
    settings = {"extra_body": {"api_key": "opensesame"}}
    agent = Agent(
        "a", system_prompt=f"Use {KEY}.", model="openai:m", tools=[connect], model_settings=settings
    )
    recording = await recorded(agent, f"My token is {token}", user="ada@example.com")
    text = recording.path.read_text()
    assert not [each for each in (KEY, token, "hunter22", "opensesame", "ada@") if each in text]
    assert provider.url not in text and str(Path.cwd()) not in text
    assert (await agent.run(f"My token is {token}", reuse=recording)).output == "Connected."


class Hides(Middleware):
    async def around_tool(self, ctx, call, proceed):
        return (await proceed(call)).text.replace("notes", "[hidden]")

    async def on_output(self, ctx, output):
        return output[::-1]


async def test_what_middleware_hid_is_recorded_only_on_request(caplog):
    desk = Desk()
    agent = desk.researcher(middleware=[Hides()])
    assert "notes" not in (await recorded(agent)).path.read_text()
    assert "held back 2 replies or results" in caplog.text
    recording = await recorded(agent, withheld=True)
    assert (await agent.run("Go.", reuse=recording)).output == recording.output


TEXTS = [
    "yes",
    "1e3",
    " lead\n",
    "a\r\nb",
    "tab\t \nend \n\n",
    "\x00\x1b\x85\u2028",
    "é😀: - #",
    "null",
]


async def test_it_reads_as_a_transcript_and_keeps_any_text_however_it_is_saved():
    def echo(place: int) -> str:
        return TEXTS[place]

    script = relay([call("echo", place=place) for place in range(len(TEXTS))])
    agent = Agent(
        "a", system_prompt="Be brief.\nBe kind.", model=ScriptedModel(script), tools=[echo]
    )
    text = (await recorded(agent)).path.read_text()
    assert "    system: |-\n      Be brief.\n      Be kind.\n" in text
    assert text.count("Be brief.") == 1
    for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        Path("saved.yaml").write_text(text, encoding, newline=ending)
        assert (await agent.run("Go.", reuse=Recording("saved.yaml"))).output == " | ".join(TEXTS)


def test_lines_with_an_emoji_stay_lines():
    assert to_text({"text": "Hi 😀\nBye."}) == "text: |-\n  Hi 😀\n  Bye.\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read the recording"),
        ("", "it is no recording"),
        ("agents: []", "it is no recording"),
        ("recording: 2", "it has format 2"),
        ("recording: 1\nsessions: []", "it has no turn"),
        ("recording: 1\nsessions: [{id: 1}]", "Expected `str`, got `int` - at `sessions"),
        ("recording: 1\n<<<<<<< HEAD\nsessions: []", "bad.yaml:"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause):
    if text is not None:
        Path("bad.yaml").write_text(text)
    with pytest.raises(DefinitionError, match=cause):
        Recording("bad.yaml")


async def test_a_file_that_was_cut_short_is_refused():
    path = (await recorded(Desk().lead())).path
    path.write_text(path.read_text().partition("prompts:")[0])
    with pytest.raises(DefinitionError, match='a prompt of "lead" is missing'):
        Recording(path)


async def test_recording_replaces_only_a_recording():
    path = (await recorded(Desk().lead())).path
    assert (await recorded(Desk().lead(), "Again.")).task == "Again."
    path.write_text("agents: []")
    with pytest.raises(Refused, match="exists and is no recording"):
        await recorded(Desk().lead())
    assert path.read_text() == "agents: []"


ODD = ["yes", "1e3", "0o7", "~", "2024-01-02", "=", "<<", " a\nb", "a \nb\n\n", "a\r\nb", "😀\nb"]
ODD += ["a\x85b\n", "a\u2028b", "\ufeffa", "\0\x1b", "\n", "", "k" * 200]
ODD += ["\ue00065\ue000", "😀1😀"]
ANY_TEXT = st.sampled_from(ODD) | st.text() | st.text("a #:-\n\t'\"")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | ANY_TEXT


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT, inner)))
@example(ODD)
@example(dict.fromkeys(ODD))
def test_a_recordings_values_come_back_exactly(value):
    data = {"first": value, "second": value}
    assert repr(from_text(to_text(data).encode(), "run.yaml")) == repr(data)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("- " * 200, "nested deeper"), ("a: &a [1]\nb: *a", "an alias"), ("a: 1\n\tb", "yaml:2: ")],
    ids=["deep", "alias", "tab"],
)
def test_a_file_that_would_be_costly_or_is_no_yaml_is_refused(text, cause):
    Path("run.yaml").write_text(text)
    with pytest.raises(DefinitionError, match=cause):
        Recording("run.yaml")
