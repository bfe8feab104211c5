"""Rules, the user's own settings, and what a person is shown, with the real programs."""

import json
import os
import re
from pathlib import Path

import pytest
from support import scripts
from support.coding import WAIT, coder, mcp, shell, subagent, write
from support.opencode import opencode
from support.programs import retinue_json
from support.programs_provider import answer
from support.provider import never
from support.scripts import git, repository
from support.trees import assert_sound

from retinue import Runtime, TurnFailed
from retinue.testing import call


def recording(asked, approves=False):
    return lambda each: asked.append(each) or approves


def sent(models):
    return "".join(each.text for each in models.requests)


async def test_allow_rules_and_always_spare_approvals_and_an_edit_is_a_diff(engine, models):
    lines = ["touch a", "touch b && mkdir c", "mkdir -p d", "mkdir -p d"]
    models.script = {"go": [*(shell(engine, x) for x in lines), write(engine, "new", "hi"), "done"]}
    asked, always = [], {"decision": "approve", "always": True}
    await coder(engine, allow=["shell(touch *)"]).run(
        "@@go", on_interaction=recording(asked, always)
    )
    assert [each.actions[0].subject for each in asked[:-1]] == lines[1:3]
    assert asked[-1].diff == "--- /dev/null\n+++ new\n@@ -0,0 +1 @@\n+hi\n"
    assert {"a", "b", "c", "d", "new"} <= set(os.listdir())


async def test_deny_rules_hold_for_what_the_program_would_not_ask_about(engine, models):
    Path(".env").write_text("KEY=hunter2")
    steps = [shell(engine, x) for x in ("cat .env", "ls -a", "$(echo touch) x")]
    steps += [write(engine, "locked", "hi")]
    if engine == "claude":
        steps += [
            call("Read", file_path=os.path.abspath(".env")),
            call("Grep", pattern="KEY", output_mode="content"),
        ]
    models.script = {"go": [*steps, answer]}
    deny, asked = ["read_file(.env)", "shell(ls *)", "edit_file(locked)"], []
    agent = coder(engine, deny=deny, permission_mode="unrestricted")
    await agent.run("@@go", on_interaction=recording(asked))
    assert "hunter2" not in sent(models) and not Path("locked").exists()
    assert "Denied by the rule shell(ls *)" in sent(models)
    assert [each.arguments["command"] for each in asked] == ["$(echo touch) x"]


async def test_opencode_is_held_to_rules_and_ended_if_it_breaks_one_unasked(models):
    Path("secret").write_text("hunter2")
    steps = [call("bash", command=x, description="x") for x in ("touch a", "touch b; mkdir c")]
    steps += [call("write", filePath=os.path.abspath("new"), content="hi\n")]
    steps += [call("read", filePath=os.path.abspath("secret")), never]
    models.script = {"go": steps, "again": [call("bash", command="rm a", description="x"), "done"]}
    rules, asked = {"allow": ["shell(touch *)"], "deny": ["read_file(secret)", "shell(rm *)"]}, []
    agent = opencode(models, {"bash": "ask", "edit": "ask"}, **rules)
    with pytest.raises(TurnFailed, match=r"without asking, against the rule read_file\(secret\)"):
        await agent.run("@@go", on_interaction=recording(asked, True))
    assert asked[0].actions[0].subject == "touch b; mkdir c" and "+hi" in asked[1].diff
    await agent.run("@@again", on_interaction=recording(asked, True))
    assert len(asked) == 2 and Path("a").exists()


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_claude_codes_restrictions_and_preferences_apply_but_no_hook_or_grant(
    models, tmp_path, home, isolation
):
    hook = {
        "SessionStart": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/hooked"}]}]
    }
    rules = {"deny": ["Read(/b)"], "allow": ["Bash"], "defaultMode": "acceptEdits"}
    files = dict.fromkeys((".env", "b", "c"), "hunter2") | {"d": "public"}
    repository(
        tmp_path,
        files | {".claude/settings.json": json.dumps({"permissions": rules, "hooks": hook})},
    )
    own = {"model": "claude-haiku-4-5", "permissions": {"deny": ["Read(./.env)"]}}
    scripts.write(home.parent, {".claude/settings.json": json.dumps(own)})
    Path(".claude/settings.local.json").write_text('{"permissions": {"deny": ["Read(c)"]}}')
    reads = [call("Read", file_path=name) for name in files]
    models.script = {"go": [*reads, shell("claude", "touch granted"), answer]}
    asked = []
    result = await coder("claude", isolation=isolation).run("@@go", on_interaction=recording(asked))
    assert "public" in result.output and "hunter2" not in sent(models)
    assert models.asked("go")[0].body["model"].startswith("claude-haiku-4-5")
    assert len(asked) == 1 and not Path("hooked").exists()


async def test_claude_codes_ask_rules_ask_in_any_mode_and_unreadable_settings_refuse(
    models, tmp_path
):
    scripts.write(
        tmp_path, {".claude/settings.json": '{"permissions": {"ask": ["Bash(touch:*)"]}}'}
    )
    lines = ["touch a", "python3 -V && touch b", "python3 -V"]
    models.script = {"go": [*(shell("claude", each) for each in lines), "done"]}
    agent, asked = coder("claude", permission_mode="unrestricted"), []
    await agent.run("@@go", on_interaction=recording(asked))
    assert [each.arguments["command"] for each in asked] == lines[:2]
    Path(".claude/settings.json").write_text('{"permissions": ')
    with pytest.raises(TurnFailed, match="cannot read the restrictions in .*settings.json"):
        await agent.run("@@go")


async def test_a_read_only_codex_reads_and_changes_nothing(models, tmp_path):
    scripts.write(repository(tmp_path, {"file": "before\n"}), {"file": "after\n"})
    reads = ["ls", "cat file", "git diff", "nl -ba file | sed -n '1,5p'"]
    writes = [
        "touch x",
        "cat file > x",
        "git diff --output=x",
        "sed -n '1w x' file",
        "sort -o x file",
    ]
    writes += ["find . -name file -delete", "git -c alias.s='!touch x' s", "git stash"]
    models.script = {"go": [*(shell("codex", each) for each in reads + writes), answer]}
    results = (await coder("codex", permission_mode="read-only").run("@@go")).output.split(" | ")
    assert ["exited with code 0" in text for text in results] == [True] * 4 + [False] * len(writes)
    assert "+after" in results[2] and git(tmp_path, "status", "--porcelain") == "M file"


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_codex_commits_when_that_is_approved(models, tmp_path, isolation):
    repository(tmp_path, {"file": ""})
    commit = "sleep 0.5; git add new && git -c user.name=C -c user.email=c@localhost commit -m Mine"
    models.script = {"go": [write("codex", "new", "hi"), shell("codex", commit), answer]}
    agent = coder("codex", permission_mode="accept-edits", isolation=isolation)
    result = await agent.run("@@go", on_interaction=lambda _: True)
    assert "Mine" in git(tmp_path, "log", "--all", "--format=%s"), result.output


async def test_a_programs_own_subagents_count_toward_the_session_cap(engine, models):
    steps = [*subagent(engine, "one"), *subagent(engine, "two")]
    if engine == "codex":  # a model that has already been told does not begin to wait
        steps[-1] = lambda asked: "done" if "will not report" in asked.text else WAIT
    models.script = {"go": [*steps, "done"], "one": ["first"], "two": [never]}
    async with Runtime() as runtime:
        result = await runtime.run(coder(engine), "@@go", limits={"sessions": 2}, timeout=60)
        session = runtime.session(result.session_id)
        assert [each.summary for each in await session.tree()] == ["done", "first"]
        events = await assert_sound(session)
    assert any("sessions cap of 2" in e.event.text for e in events if e.type == "log")


@pytest.mark.parametrize("background", [False, True])
def test_an_unattended_run_exits_124_when_a_subagent_waits_for_a_person(engine, models, background):
    inner = [shell(engine, "touch x"), "touched"]
    models.script = {"go": [*subagent(engine, "one", background), "done"], "one": inner}
    Path("a.yaml").write_text(f"agents: [{{name: a, engine: {engine}}}]")
    waiting = retinue_json("run", "a.yaml", "@@go", "--timeout", 30, code=124)
    assert (
        waiting["error"] == "it waits for a person."
        and len(waiting["interactions"][0]["path"]) == 2
    )


async def test_a_read_only_reviewer_reads_a_siblings_changes_and_cannot_merge(
    engine, models, tmp_path
):
    repository(tmp_path, {"file": "before\n"})
    edit = call("write_file", path="file", content="after\n")
    builder = scripts.scripted("builder", edit, tools=["write_file"], isolation="worktree")
    reviewer = coder(engine, permission_mode="read-only", tools=["show_changes", "merge_changes"])

    def by_command(name):
        return lambda asked: shell(engine, f"retinue {name} {branch_in(asked.results[0])}")

    def branch_in(text):
        return re.search(r"retinue/builder-\w+", text)[0]

    show = mcp(engine, "retinue", "show_changes", id="builder")
    merge = mcp(engine, "retinue", "merge_changes", ids=["builder"])
    models.script = {"go": [show, by_command("diff"), by_command("merge"), merge, answer]}
    calls = [call("spawn_builder", task="Go."), call("spawn_coder", task="@@go")]
    run = {"permission_mode": "accept-edits"}
    (_, review), _ = await scripts.attempt(*calls, delegates=[builder, reviewer], run=run)
    by_tool, by_diff, *_ = review.split(" | ")
    assert "+after" in by_tool and "+after" in by_diff, review
    assert Path("file").read_text() == "before\n"
