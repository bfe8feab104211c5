"""What a team brings from another framework: its conversations, and its habits."""

from dataclasses import dataclass

import pytest

from retinue import Agent, DefinitionError, Refused, Runtime
from retinue.testing import ScriptedModel, call


def looking(id, query):
    arguments = f'{{"q":"{query}"}}'
    return {"type": "function_call", "call_id": id, "name": "look", "arguments": arguments}


def saying(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content}


def part(kind, **fields):
    return {"part_kind": kind, **fields}


OPENAI_AGENTS = [
    {"role": "user", "content": "Hi."},
    {"type": "reasoning", "id": "rs_1", "summary": []},
    saying("Wait."),
    looking("c1", "a"),
    looking("c2", "b"),
    {"type": "function_call_output", "call_id": "c1", "output": '{"a":1}'},
    {"type": "function_call_output", "call_id": "c2", "output": "Again."},
    saying("Done."),
]
PYDANTIC_AI = [
    {"kind": "request", "parts": [part("user-prompt", content=["Hi."])]},
    {
        "kind": "response",
        "parts": [
            part("thinking", content="Hm."),
            part("text", content="Wait."),
            part("tool-call", tool_name="look", args={"q": "a"}, tool_call_id="c1"),
            part("tool-call", tool_name="look", args='{"q":"b"}', tool_call_id="c2"),
        ],
    },
    {
        "kind": "request",
        "parts": [
            part("tool-return", tool_name="look", content={"a": 1}, tool_call_id="c1"),
            part("retry-prompt", tool_name="look", content="Again.", tool_call_id="c2"),
        ],
    },
    {"kind": "response", "parts": [part("text", content="Done.")]},
]


@pytest.mark.parametrize("history", [OPENAI_AGENTS, PYDANTIC_AI])
async def test_a_peers_conversation_is_imported_as_it_stores_it(history):
    model = ScriptedModel(["Yes."])
    await Agent("a", model=model).run("More?", history=history)
    items = model.requests[0].items
    texts = [item.text for item in items]
    assert texts == ["Hi.", "Wait.", '{"a":1}', "Again.", "Done.", "More?"]
    step = items[1]
    assert [each.arguments for each in step.calls] == ['{"q":"a"}', '{"q":"b"}']
    assert [item.call_id for item in items[-4:-2]] == [each.id for each in step.calls]


async def test_what_cannot_be_imported_is_named():
    agent = Agent("a", model=ScriptedModel([]))
    for item, cause in (
        ({"type": "web_search_call"}, '"web_search_call" cannot be imported'),
        ({"type": "function_call", "name": "look"}, "lacks the field 'call_id'"),
        ({"kind": "request", "parts": [3]}, "no message"),
    ):
        with pytest.raises(Refused, match=rf"history\[1\].*{cause}"):
            await agent.run("Go.", history=[OPENAI_AGENTS[0], item])


async def test_deps_that_were_left_out_are_noticed_before_any_request():
    @dataclass
    class Bank:
        customer: str

    agent = Agent("a", model=ScriptedModel(["Hello."]), deps_type=Bank)
    with pytest.raises(TypeError, match="needs deps of the type Bank"):
        await agent.run("Go.")
    async with Runtime(deps=lambda: Bank("Ada")):
        assert (await agent.run("Go.")).output == "Hello."


async def test_a_function_with_a_peers_signature_is_refused_before_any_request():
    model = ScriptedModel([])
    with pytest.raises(DefinitionError, match=r"must take \(ctx\) or nothing"):
        await Agent("a", model=model, system_prompt=lambda ctx, agent: "Hi.").run("Go.")
    with pytest.raises(DefinitionError, match=r"must take \(ctx, output\)"):
        await Agent("a", model=model, output_validator=lambda output: output).run("Go.")


async def test_running_the_last_agent_of_a_handoff_says_which_to_run():
    billing = Agent("billing", model=ScriptedModel(["Which invoice?"]))
    model = ScriptedModel([call("hand_off_to_billing")])
    first = await Agent("triage", model=model, handoffs=[billing]).run("Go.")
    with pytest.raises(Refused, match='began with "triage". Go on running that'):
        await billing.run("Number 42.", session=first.session_id)
