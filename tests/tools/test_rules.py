"""Allow and deny rules, and the answer "always", with the built-in tools."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support.dispatching import ask, save
from support.programs import retinue, retinue_json
from support.scripts import scripted, write
from support.sites import site
from support.trees import assert_sound, seen

from retinue import Agent, DefinitionError, Environment, Runtime, tool
from retinue.core.interactions import Action
from retinue.errors import Refused
from retinue.testing import ScriptedModel, call
from retinue.tree.rules import allows

TOOLS = ["shell", "read_file", "write_file", "edit_file", "search_files", "web_fetch"]


def shell(command):
    return call("shell", command=command)


def worker(*calls, name="worker", **fields):
    return scripted(name, *calls, tools=TOOLS, **fields)


async def denying_all(agent, **options):
    """What a person was asked, and each call's result."""
    asked = []
    result = await agent.run("Go.", on_interaction=lambda each: bool(asked.append(each)), **options)
    return asked, result.output.split(" | ")


def subjects(asked):
    return [each.actions[0].subject for each in asked]


async def test_an_allow_rule_never_covers_a_command_that_does_more_than_it_names():
    free = ["echo", "echo 'a; $b' 2>&1 >/dev/null", "echo a && echo b\necho *", "cat src/a"]
    more = [
        *("echo a; touch x", "echo a & touch x", "echo $(touch x)", 'echo "`touch x`"', "echoes"),
        *("echo a > x", "echo <(touch x)", "PATH=. echo a", "echo $HOME", "./echo a", "(echo a)"),
        *(
            "echo a 2>&1 x",
            "echo a\n\\\ntouch x",
            "echo {a,b}",
            "cat <<E\n$(touch x)\nE",
            "echo 'a",
        ),
        *("cat src/a /etc/passwd", "cat src/../secret", "echo() { touch x; }; echo", "echo a\rb"),
    ]
    agent = worker(*map(shell, free + more), allow=["shell(echo *)", "shell(cat src/*)"])
    asked, _ = await denying_all(agent)
    assert subjects(asked) == more and not os.listdir()


def test_bash_itself_runs_nothing_else_for_any_line_that_a_rule_allows(tmp_path):
    pieces = [
        *" \t\n;&|\\'\"`$(){}<>#*=!",
        " ",
        " ",
        "ok ",
        "ok ",
        "no",
        "2>&1",
        "&&",
        "\\\n",
        "\r",
    ]
    pieces += [" >/dev/null", "''", '"a"', "\xa0"]
    chosen = random.Random(20)
    lines = {"ok " + "".join(chosen.choices(pieces, k=chosen.randint(1, 7))) for _ in range(20_000)}
    allowed = sorted(each for each in lines if allows(["shell(ok *)"], Action("shell", each), "."))
    script = """ok() { :; }; command_not_found_handle() { echo "$line ran $1" >&3; }; PATH=/none
    exec 3>&1; while IFS= read -rd '' line; do eval "$line" </dev/null 2>/dev/null; done; wait"""
    done = subprocess.run(
        [shutil.which("bash"), "-c", script],
        input="\0".join([*allowed, ""]).encode(),
        capture_output=True,
    )
    assert len(allowed) > 500 and done.stdout == b"" and not os.listdir(tmp_path)


async def test_a_deny_rule_holds_in_every_mode_and_a_doubtful_command_asks():
    denied = ["touch x", "true && /usr/bin/touch x", "echo $(touch x)", "A=b env -i 'touch' x"]
    denied += ["sh -c 'eval touch x'", "for f in x; do t\\ouch x; done", "git push origin"]
    doubtful = ["t=touch; $t x", "echo touch x | sh", "git -C . push", "git $(echo push)"]
    free = ["echo touch $HOME", "git --version"]
    rules = {"deny": ["shell(touch *)", "shell(git push *)"], "allow": ["shell"]}
    agent = worker(*map(shell, denied + doubtful + free), **rules)
    asked, results = await denying_all(agent, permission_mode="unrestricted")
    assert all(text.startswith("Denied by the rule shell(") for text in results[: len(denied)])
    assert subjects(asked) == doubtful and "might break" in asked[0].prompt and not os.listdir()


async def test_a_file_that_may_not_be_read_reaches_the_model_through_no_tool(tmp_path):
    write(tmp_path, {".env": "KEY=hunter2", "keys/a": "KEY=hunter2", "open": "KEY=public"})
    os.symlink(".env", "link")
    calls = [call("read_file", path=path) for path in (".env", "./link", "keys/../.env", "keys/a")]
    calls += map(shell, ("cat .env", "cat <.env", "cat .e*", "sh -c 'head link'"))
    calls += [
        call("edit_file", path=".env", old="KEY", new="K"),
        call("search_files", pattern="KEY"),
    ]
    agent = worker(*calls, deny=["read_file(.env)", "read_file(./keys/)"])
    asked, (*refused, searched) = await denying_all(agent, permission_mode="unrestricted")
    assert all(text.startswith("Denied by the rule read_file") for text in refused) and not asked
    assert searched == "open:1:KEY=public"


async def test_a_search_that_would_come_upon_a_denied_file_asks(tmp_path):
    write(tmp_path, {"app/.env": "KEY=hunter2", "src/open": "KEY=public", "keys/a": "KEY=hunter2"})
    doubtful = ["grep -rn KEY .", "grep -R KEY", "ls && grep --recursive KEY app", "rg KEY"]
    doubtful += ["rg --hidden KEY app"]
    free = ["grep -rn KEY src", "grep KEY src/open", "rg KEY app src"]
    agent = worker(*map(shell, doubtful + free), deny=["read_file(.env)", "read_file(./keys/)"])
    asked, results = await denying_all(agent, permission_mode="unrestricted")
    assert subjects(asked) == doubtful and "hunter2" not in "".join(results)


async def test_a_search_of_more_files_than_are_looked_at_asks(tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.tree.rules.MAX_SEARCHED", 5)
    write(tmp_path, {f"src/{n}": "" for n in range(9)} | {"src/far/.env": "KEY=hunter2"})
    agent = worker(shell("grep -r KEY src"), deny=["read_file(.env)"])
    asked, results = await denying_all(agent, permission_mode="unrestricted")
    assert len(asked) == 1 and "hunter2" not in "".join(results)


async def test_edits_are_allowed_by_path_and_the_others_are_shown_as_diffs(tmp_path):
    write(tmp_path, {"notes": "one\ntwo\n", "src/locked": ""})
    os.symlink("../notes", "src/link")
    calls = [
        call("write_file", path=path, content="new\n") for path in ("src/a", "b", "src/locked")
    ]
    calls += [call("edit_file", path="src/link", old="two", new="three")]
    agent = worker(*calls, allow=["edit_file(src/**)"], deny=["write_file(locked)"])
    asked, results = await denying_all(agent)
    assert results[0] == "Wrote src/a." and results[2].startswith("Denied by the rule")
    assert [each.diff for each in asked] == [
        "--- /dev/null\n+++ b\n@@ -0,0 +1 @@\n+new\n",
        "--- notes\n+++ notes\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n",
    ]


async def test_a_host_is_allowed_or_denied_by_name():
    local = Environment(name="local", network=["127.0.0.1", "localhost"])
    async with site() as served:
        url = served.url
        other = url.replace("127.0.0.1", "localhost")
        calls = [call("web_fetch", url=each) for each in (url, other)]
        rules = {"allow": ["web_fetch(127.0.0.1)"], "environment": local}
        asked, _ = await denying_all(worker(*calls, **rules))
        assert subjects(asked) == [other] and asked[0].always == ("web_fetch(localhost)",)
        asked, results = await denying_all(worker(*calls, deny=["web_fetch(localhost)"], **rules))
        assert not asked and results[1].startswith("Denied by the rule")


@pytest.mark.parametrize(
    ("parent", "child", "asked_about"),
    [
        ({"allow": ["shell(echo *)"]}, {}, ["true", "pwd"]),
        ({}, {"allow": ["shell"]}, ["echo", "true", "pwd"]),
        (
            {"allow": ["shell(echo)", "shell(true)"]},
            {"allow": ["shell(true)", "shell(pwd)"]},
            ["echo", "pwd"],
        ),
        (
            {"permission_mode": "unrestricted"},
            {"permission_mode": "ask", "allow": ["shell(pwd)"]},
            ["echo", "true"],
        ),
        ({"deny": ["shell(pwd)"]}, {"allow": ["shell(pwd)"]}, ["echo", "true"]),
    ],
)
async def test_a_childs_rules_only_narrow_its_parents(parent, child, asked_about):
    below = worker(*map(shell, ("echo", "true", "pwd")), **child)
    lead = scripted("lead", call("spawn_worker", task="Go."), delegates=[below], **parent)
    asked, _ = await denying_all(lead)
    assert subjects(asked) == asked_about


async def test_always_lasts_for_the_tree_and_answers_the_like_that_wait(runtime):
    steps = [shell("echo *"), shell("echo *"), shell("echo other")]
    children = [worker(*steps, name=name) for name in "ab"]
    both = [call(f"spawn_{name}", task="Go.") for name in "ab"]
    lead = scripted("lead", both, delegates=children)
    session = await runtime.start(lead, "Go.")
    first = (await seen(session, "asked", count=2)).event.interaction
    assert first.always == ("shell(=echo *)",)
    with pytest.raises(Refused, match="would not allow this call"):
        await session.respond(first, {"decision": "approve", "always": ["shell(pwd)"]})
    await session.respond(first, {"decision": "approve", "always": True})
    asked = []
    await session.wait(on_interaction=lambda each: not asked.append(each))
    assert subjects(asked) == ["echo other"] * 2
    events = await assert_sound(session)
    assert sum(e.type == "answered" and e.event.answer.approved for e in events) == 6
    assert len((await denying_all(lead))[0]) == 6  # another tree


def test_always_from_the_command_line_survives_a_restart(provider):
    Path("a.yaml").write_text("agents: [{name: a, model: 'openai:m', tools: [shell]}]")
    provider.script["m"] = [shell("echo 1"), shell("echo 2"), shell("pwd"), shell("true"), "Done."]
    waiting = retinue("run", "a.yaml", "Go.", "--id", "x", "--allow", "shell(pwd)", code=124).stderr
    assert "    $ echo 1\n" in waiting and "--always    # shell(echo 1)" in waiting
    retinue("approve", retinue_json("pending")[0]["interaction_id"], "--rule", "shell(echo *)")
    (asked,) = retinue_json("resume", "x", code=124)["interactions"]
    retinue("approve", asked["interaction_id"], "--always")
    assert asked["arguments"] == {"command": "true"} and retinue("resume", "x").stdout == "Done.\n"


def test_a_program_needs_no_approval_for_a_job_but_keeps_deny_rules():
    save()
    script = (
        'retinue job wait "$(retinue job run "echo ran")" 2>&1 | retinue session return --finish -'
    )
    assert ask("sh", script).strip() == "ran"
    assert "Denied by the rule shell(echo *)" in ask("sh", script, "--deny", "shell(echo *)")


async def test_a_turn_that_returns_mentions_the_approvals_that_wait_below_it():
    child = worker(shell("pwd"))
    lead = scripted("lead", call("spawn_worker", task="Go.", background=True), delegates=[child])
    async with Runtime() as runtime:
        session = await runtime.start(lead, "Go.", chat=True)
        asked = (await seen(session, "asked")).event.interaction
        await seen(session, "turn_ended")
        assert f"retinue approve {asked.id}" in retinue("result", session.id).stderr


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("Bash(git *)", 'called "shell"'),
        ("shell(git:*)", "with a space"),
        ("shell(a && b)", "one command"),
        ("shell(git", "is no rule"),
        ("web_fetch(https://example.com/a)", "takes a host"),
        ("refund(20)", "Write refund alone"),
    ],
)
def test_a_rule_that_would_not_mean_what_it_says_is_refused(rule, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Agent("a", deny=[rule])


def test_a_misspelt_deny_rule_is_pointed_out():
    rules = "[shel, bash, shell, delete_file, spawn_helper, 'read_file(.env)']"
    Path("team.yaml").write_text(f"agents: [{{name: a, tools: [shell], deny: {rules}}}]")
    for command in ("check", "apply"):
        said = retinue(command, "team.yaml").stderr
        assert said.count("stops nothing") == said.count('Did you mean "shell"?') == 2


@pytest.mark.parametrize("command", ["run", "request"])
def test_a_runs_rule_for_a_tool_that_nobody_can_have_is_refused(provider, command):
    provider.script["m"] = "Fine."
    Path("team.yaml").write_text(
        "agents: [{name: a, model: 'openai:m'}, {name: b, tools: [read_file]}]\n"
        "teams: [{name: t, entry_agent: a, relations: [{from: a, to: b}]}]"
    )
    for option, name in (("--deny", "deploy"), ("--allow", "spawn_c")):
        said = retinue(command, "team.yaml", "Go.", option, name, code=2).stderr
        assert f'can have a tool "{name}"' in said
    assert not provider.requests
    done = retinue(command, "team.yaml", "Go.", "--deny", "spawn_b", "--deny", "shell")
    assert "a tool" not in done.stderr
    Path("open.yaml").write_text("agents: [{name: a, model: 'openai:m', tools: [shell]}]")
    said = retinue(command, "open.yaml", "Go.", "--deny", "deploy").stderr
    assert said.count('declares a tool "deploy"') == 1


async def test_a_runs_rule_may_name_a_tool_at_any_depth_but_not_misspell_it(caplog):
    child = Agent("child", tools=[tool(name="send_email")(lambda: "Sent.")])
    lead = Agent("lead", model=ScriptedModel(lambda _: "Fine."), delegates=[child])
    for name, meant in (("send_emial", "send_email"), ("bash", "shell")):
        with pytest.raises(Refused, match=f'Did you mean "{meant}"'):
            await lead.run("Go.", deny=[name])
    await lead.run("Go.", deny=["send_email"])
    assert not caplog.text
    await lead.run("Go.", deny=["refund"])  # which an agent that a tool runs may have
    assert 'declares a tool "refund"' in caplog.text
