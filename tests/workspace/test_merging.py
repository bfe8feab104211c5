"""From a worktree to the user's branch: preparing, committing, reviewing, merging, clearing up."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from support.dispatching import appears, ask, save, until
from support.programs import eventually, need, retinue, retinue_json, spawn
from support.scripts import attempt, git, repository, scripted, write
from support.trees import Gate, results

from retinue import Agent, Environment, NeedsInput, Runtime, TurnFailed
from retinue.testing import ScriptedModel, call
from retinue.workspace.checkouts import locked, short_hash

FREELY = {"permission_mode": "unrestricted"}


def as_told(request):
    """A model that runs each task as a shell command."""
    last = request.items[-1]
    return call("shell", command=last.text) if last.type == "message" else last.text


def coder(name="coder", **fields):
    return Agent(
        name, model=ScriptedModel(as_told), tools=["shell"], isolation="worktree", **fields
    )


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path, {"file": "one\n", "other": "one\n", ".gitignore": "*.tmp\n"})


@pytest.fixture
async def work(repo):
    """Runs a command in a worktree, and gives the session."""
    async with Runtime() as runtime:

        async def run(command, agent=None, **options):
            session = await runtime.start(agent or coder(), command, **FREELY, **options)
            await session.wait()
            return session

        yield run


def hook(repo, name, script, folder=".git/hooks"):
    write(repo, {f"{folder}/{name}": f"#!/bin/sh\n{script}\n"})
    (repo / folder / name).chmod(0o755)


NO_SECRETS = "if git diff --cached | grep -q hunter2; then echo 'a secret!'; exit 1; fi"
COMMIT = "git -c user.name=W -c user.email=w@localhost commit -q"


def state(repo):
    return (
        git(repo, "rev-parse", "main"),
        git(repo, "status", "--porcelain"),
        git(repo, "diff", "HEAD"),
    )


async def test_a_worktree_has_submodules_copied_files_its_set_up_and_base(
    repo, work, tmp_path_factory
):
    library = repository(tmp_path_factory.mktemp("library"), {"lib": "shared\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    git(repo, "commit", "-qm", "Add the library")
    shutil.rmtree(library)  # so it can come only from the user's own copy
    git(repo, "branch", "next")
    git(write(repo, {"file": "later\n", ".env": "hunter2\n"}), "commit", "-qm", "Later", "file")
    agent = coder(worktree={"base": "next", "copy": [".env"], "setup": "cp .env built"})
    change = f"cd vendor; echo mine >> lib; {COMMIT} -am Mine; cd ..; cat vendor/lib file built"
    session = await work(change, agent)
    assert (await session.result()).output.startswith("shared\nmine\none\nhunter2\n")
    assert [each.path for each in (await session.diff()).files] == ["vendor"]
    report = await session.merge(verify="test -f built && grep mine vendor/lib")
    assert (report.status, report.into) == ("merged", "next"), report.detail
    assert (
        git(repo / "vendor", "show", f"{git(repo, 'rev-parse', 'next:vendor')}:lib")
        == "shared\nmine"
    )
    leaky = await work(f"git add .env; {COMMIT} -m Oops; git rm -q .env; touch x", agent)
    assert "hold .env, which was only copied in" in (await leaky.merge()).detail


async def test_a_failed_set_up_or_unknown_base_ends_the_turn_and_says_why(repo):
    with pytest.raises(TurnFailed, match="set-up command failed: echo no npm; false\nno npm"):
        await coder(worktree={"setup": "echo no npm; false"}).run("true")
    with pytest.raises(TurnFailed, match='no branch, tag or commit "nope"'):
        await coder().run("true", base="nope")


async def test_it_says_which_uncommitted_changes_it_started_without(repo, work):
    write(repo, {"file": "dirty\n", "draft": ""})
    output = (await (await work("cat file")).result()).output
    assert (
        output.startswith("one\n") and "without the uncommitted changes in: file, draft" in output
    )


@pytest.mark.parametrize("then", ["", "; git add -A", f"; git add -A; {COMMIT} -m Oops"])
async def test_conflict_markers_are_reported_and_never_land(repo, work, then):
    git(repo, "checkout", "-qb", "theirs")
    git(write(repo, {"file": "theirs\n"}), "commit", "-qam", "Theirs")
    git(repo, "checkout", "-q", "main")
    merge = "git -c user.name=W -c user.email=w@localhost merge theirs"
    session = await work(f"echo mine > file; {COMMIT} -am Mine; {merge}{then}")
    result, before = await session.result(), state(repo)
    assert result.outcome == "failed" and "conflict is unresolved in file" in result.error
    assert "<<<<<<<" in Path(result.worktree, "file").read_text()
    assert ("<<<<<<<" in git(repo, "show", f"{result.branch}:file")) == ("Oops" in then)
    assert (await session.merge()).status == ("conflict" if "Oops" in then else "blocked")
    assert state(repo) == before


@pytest.mark.parametrize("folder", [".git/hooks", ".hooks"])
async def test_hooks_run_and_a_rejection_keeps_the_work(repo, work, folder):
    hook(repo, "pre-commit", NO_SECRETS, folder)
    if folder == ".hooks":  # which the worktree does not have
        git(repo, "config", "core.hooksPath", folder)
    session = await work("echo hunter2 > key")
    result = await session.result()
    assert result.outcome == "failed" and "a secret!" in result.error
    assert git(repo, "rev-parse", result.branch) == git(repo, "rev-parse", "main")
    assert Path(result.worktree, "key").exists() and "+hunter2" in (await session.diff()).patch
    report = await (await work(f"echo hunter2 > key; git add key; {COMMIT} -nm Round")).merge()
    assert report.status == "rejected" and "a secret!" in report.detail and not Path("key").exists()


async def test_a_hook_that_formats_gets_its_changes_committed_as_the_user(repo, work):
    hook(repo, "pre-commit", "grep -q tidy file || { echo tidy > file; exit 1; }")
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@localhost")
    branch = (await (await work("echo messy > file")).result()).branch
    assert git(repo, "show", f"{branch}:file") == "tidy"
    assert git(repo, "log", "-1", "--format=%an", branch) == "Ada"


@pytest.mark.parametrize("squash", [False, True])
async def test_a_merge_lands_beside_uncommitted_work_and_a_follow_up_starts_from_it(
    repo, work, squash
):
    session = await work("echo two > file; echo é > 'né w'; touch cache.tmp")
    first = await session.result()
    git(write(repo, {"since": ""}), "add", "since")
    git(repo, "commit", "-qm", "Since")
    git(write(repo, {"other": "staged\n", "untracked": "mine"}), "add", "other")
    report = await session.merge(
        squash=squash, verify="test -f since -a ! -f untracked && grep two file"
    )
    assert (report.status, report.commit) == ("merged", git(repo, "rev-parse", "main"))
    assert len(git(repo, "log", "-1", "--format=%P").split()) == (1 if squash else 2)
    assert Path("file").read_text() == "two\n" and state(repo)[1] == "M  other\n?? untracked"
    assert git(repo, "branch") == "* main" and len(git(repo, "worktree", "list").splitlines()) == 1
    assert not os.listdir(Path(first.worktree).parents[1])
    shown = await session.diff()
    assert (shown.state, [each.path for each in shown.files]) == ("merged", ["file", "né w"])
    assert (await session.merge()).detail == "It was merged before."
    again = await (await work("cat file since; touch more", session=session.id)).result()
    assert again.output.startswith("two\n\n\nChanges") and again.worktree == first.worktree
    assert [each.path for each in (await session.diff()).files] == ["more"]


@pytest.mark.parametrize("then", ["", f"; git add -A; {COMMIT} -m Add"])
async def test_the_files_of_a_repository_inside_a_worktree_are_not_lost(repo, work, then):
    nested = f"git init -q lib; echo only > lib/code; (cd lib; git add -A; {COMMIT} -m Lib)"
    session = await work(nested + then)
    result, before, report = await session.result(), state(repo), await session.merge()
    assert "none of the files of the repository in lib" in (report.detail if then else result.error)
    assert report.status == ("rejected" if then else "blocked") and state(repo) == before
    assert Path(result.worktree, "lib/code").exists()


async def test_a_repository_without_commits_does_not_hide_the_rest_of_a_diff(repo, work):
    found = await (await work("git init -q lib; touch new")).diff()
    assert [each.path for each in found.files] == ["new"] and "lib" in found.uncommitted


@pytest.mark.parametrize("switch", ["main", "-b other", "--detach"])
async def test_work_is_committed_on_no_branch_but_the_sessions_own(repo, work, switch):
    git(repo, "checkout", "-qb", "feature")
    session = await work(f"git checkout -q {switch}; touch new", base="main")
    result = await session.result()
    assert result.branch == f"retinue/coder-{session.id}"
    assert git(repo, "branch", "--contains", result.branch) == f"+ {result.branch}"
    git(repo, "checkout", "-q", "main")
    assert (await session.merge()).status == "merged" and Path("new").exists()


async def test_a_session_that_leaves_its_commits_behind_is_told(repo, work):
    leave = f"touch a; git add a; {COMMIT} -m A; git checkout -qb other main; touch b"
    result = await (await work(leave)).result()
    assert "moved to other, which lacks its earlier commits" in result.error
    assert git(repo, "log", "-1", "--format=%s", result.branch) == "A"


@pytest.mark.parametrize("squash", [False, True])
async def test_what_lands_is_signed_if_the_user_signs(repo, work, squash, tmp_path_factory):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    key = tmp_path_factory.mktemp("keys") / "key"
    for setting in [("commit.gpgSign", "yes"), ("gpg.format", "ssh"), ("user.signingKey", key)]:
        git(repo, "config", *setting)
    session, before = await work("touch new"), state(repo)
    report = await session.merge(squash=squash)
    assert report.status == "blocked" and "could not sign" in report.detail
    assert state(repo) == before
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    assert (await session.merge(squash=squash, message="Add\n\nWhy.")).status == "merged"
    write(key.parent, {"signers": f"* {key.with_suffix('.pub').read_text()}"})
    trusting = ("-c", f"gpg.ssh.allowedSignersFile={key.parent}/signers")
    assert git(repo, *trusting, "log", "-1", "--format=%G? %B") == "G Add\n\nWhy."
    assert len(git(repo, "log", "-1", "--format=%P").split()) == (1 if squash else 2)


async def test_diff_takes_paths_from_the_working_folder_or_the_root(repo, work):
    id = (await work("mkdir src; touch src/a src/b top")).id
    (repo / "src").mkdir()
    for path, found in [
        ("a", "src/a"),
        ("src/a", "src/a"),
        ("../top", "top"),
        (repo / "top", "top"),
    ]:
        files = retinue_json("diff", id, path, cwd=repo / "src")["files"]
        assert [each["path"] for each in files] == [found]
    assert "No changes in typo." in retinue("diff", id, "typo").stderr
    assert "outside the repository" in retinue("diff", id, "../x", code=2).stderr


async def test_what_cannot_land_changes_nothing(repo, work):
    clash, broken = await work("echo mine > file"), await work("touch broken")
    overlap, ignored = (
        await work("echo mine > other"),
        await work("echo mine > a.tmp; git add -f a.tmp"),
    )
    git(write(repo, {"file": "theirs\n"}), "commit", "-qam", "Theirs")
    git(write(repo, {"other": "dirty\n", "a.tmp": "precious"}), "config", "merge.autoStash", "true")
    before = state(repo)
    reports = [await each.merge(verify="! ls broken") for each in (clash, broken, overlap, ignored)]
    assert [each.status for each in reports] == ["conflict", "failed", "blocked", "blocked"]
    assert reports[0].conflicts == ["file"] and "broken\n[Exit code 1]" in reports[1].detail
    assert state(repo) == before and Path("a.tmp").read_text() == "precious"
    assert {each["state"] for each in retinue_json("worktrees", "--prune")} == {"unmerged"}
    assert len(git(repo, "branch").splitlines()) == 5


async def test_only_the_changes_that_were_seen_land(repo, work):
    session, twin = await work("touch new"), await work("touch new")
    first = await session.diff()
    write(Path(first.worktree), {"second": "2\n"})
    seen = await session.diff("second")
    git(first.worktree, "add", "second")
    git(first.worktree, "commit", "-qm", "Second")
    before = state(repo)
    for report in (await session.merge(seen=first), await twin.merge(seen=first)):
        assert report.status == "blocked" and "not those you saw" in report.detail
    assert state(repo) == before

    git(write(repo, {"file": "theirs\n"}), "commit", "-qam", "Theirs")
    meanwhile = f"cd {first.worktree}; touch unread; git add unread; {COMMIT} -m Unread"
    report = await session.merge(seen=seen, verify=meanwhile)
    assert report.status == "merged" and "holds more" in report.detail
    assert set(git(repo, "ls-files").split()) == {".gitignore", "file", "other", "new", "second"}


async def test_a_commit_during_the_check_is_merged_and_checked_too(repo, work):
    session = await work("touch new")
    meanwhile = f"test -f late || {{ cd {repo}; touch late; git add late; {COMMIT} -m Late; }}"
    assert (
        await session.merge(verify=f"echo >> {repo}/.git/checks; {meanwhile}")
    ).status == "merged"
    assert {"new", "late"} <= set(git(repo, "ls-files").split())
    assert Path(".git/checks").read_text() == "\n\n"


async def test_a_branch_that_is_not_checked_out_moves_alone_and_a_busy_session_is_left(repo):
    gate = Gate()
    model = ScriptedModel([call("shell", command="touch new"), gate])
    async with Runtime() as runtime:
        session = await runtime.start(
            Agent("a", model=model, tools=["shell"]), "Go.", worktree=True, **FREELY
        )
        await gate.reached.wait()
        assert "still working" in (await session.merge()).detail
        assert (await session.diff()).uncommitted == ["new"]
        gate.open.set()
        await session.wait()
        git(repo, "checkout", "-qb", "elsewhere")
        assert 'no branch "nope"' in (await session.merge(into="nope")).detail
        assert (await session.merge()).into == "main"
    assert "new" in git(repo, "ls-tree", "main") and not Path("new").exists()


async def test_a_sandboxed_sessions_hooks_and_check_stay_in_its_sandbox(repo, work, home):
    need(shutil.which("bwrap"), "bubblewrap")
    (home.parent / "diary").write_text("hidden")
    hook(repo, "pre-commit", f"{NO_SECRETS}; ! test -f {home.parent}/diary")
    agent = coder(environment=Environment(name="boxed", sandbox=True))
    assert "a secret!" in (await (await work("echo hunter2 > key", agent)).result()).error
    report = await (await work("touch new", agent)).merge(verify=f"! cat {home.parent}/diary")
    assert report.status == "merged" and Path("new").exists(), report.detail


async def test_a_reviewer_reads_a_siblings_changes_but_for_denied_files(repo):
    show = call("show_changes", id="coder")
    fields = {"tools": ["show_changes"], "permission_mode": "read-only", "deny": ["read_file(key)"]}
    reviewer = scripted("reviewer", show, call("show_changes", id="nobody"), **fields)
    calls = [
        call("spawn_coder", task="echo two > file; echo hunter2 > key"),
        call("spawn_reviewer", task="Go."),
    ]
    (_, review), _ = await attempt(*calls, delegates=[coder(), reviewer], run=FREELY)
    assert "-one\n+two\n" in review and "may not read them: key" in review
    assert "+hunter2" not in review and "does not name exactly one" in review


@pytest.mark.parametrize(
    ("mode", "allow", "asks", "lands"),
    [
        ("read-only", [], 0, False),
        ("accept-edits", ["merge_changes"], 1, False),
        ("accept-edits", ["merge_changes", "shell(true)"], 0, True),
    ],
)
async def test_a_parent_merges_under_its_permission_mode(repo, mode, allow, asks, lands):
    child = scripted(
        "child",
        call("write_file", path="new", content="hi\n"),
        tools=["write_file"],
        isolation="worktree",
    )
    calls = [call("spawn_child", task="Go."), call("merge_changes", ids=["child"], verify="true")]
    asked = []
    run = {"permission_mode": mode, "on_interaction": lambda each: bool(asked.append(each))}
    await attempt(*calls, delegates=[child], tools=["merge_changes"], allow=allow, run=run)
    assert len(asked) == asks and Path("new").exists() == lands
    assert all("+hi" in each.diff for each in asked)


def slip_in(repo):
    """Move the one worker's branch."""
    folder = git(repo, "worktree", "list", "--porcelain").split("worktree ")[-1].split("\n")[0]
    subprocess.run(f"touch unseen; git add unseen; {COMMIT} -m More", shell=True, cwd=folder)


@pytest.mark.parametrize("moves", [False, True])
async def test_an_approval_lands_only_the_diff_that_it_showed_also_after_a_restart(repo, moves):
    writes = call("write_file", path="new", content="hi\n")
    child = scripted("child", writes, tools=["write_file"], isolation="worktree")
    script = [call("spawn_child", task="Go."), *[call("merge_changes", ids=["child"])] * 2]
    model = ScriptedModel([*script[: 2 + moves], lambda request: "\n".join(results(request))])
    lead = Agent("lead", model=model, tools=["merge_changes"], delegates=[child])
    run, asked = partial(lead.run, "Go.", id="once", permission_mode="accept-edits"), []
    with pytest.raises(NeedsInput) as waiting:
        await run()
    if moves:
        slip_in(repo)
    async with Runtime() as runtime:
        await runtime.respond(waiting.value.interactions[0].id, True)
    output = (await run(on_interaction=lambda each: bool(asked.append(each)))).output
    assert ("not those you saw" in output, Path("new").exists()) == (moves, not moves)
    assert ["unseen" in each.diff for each in asked] == [True] * moves


async def test_seen_changes_that_landed_before_a_kill_are_not_called_unseen(repo, work):
    session = await work("touch new")
    seen = await session.diff()
    git(repo, "merge", "-q", seen.branch)
    assert (await session.merge(seen=seen)).status == "merged"


CONVENTIONAL = "grep -q '^fix: ' \"$1\" || { echo 'Start it with fix:'; exit 1; }"


@pytest.mark.parametrize("squash", [False, True])
async def test_work_whose_message_a_hook_rejects_lands_under_the_merges(repo, work, squash):
    hook(repo, "commit-msg", CONVENTIONAL)
    hook(repo, "pre-commit", NO_SECRETS)
    session, before = await work("echo two > file"), state(repo)
    result, seen = await session.result(), await session.diff()
    assert result.outcome == "result" and "file | 2" in result.output
    assert "Start it with fix:" in result.output and "-m MESSAGE" in result.output
    for message in (None, "Also wrong"):
        report = await session.merge(message=message, send_back=True)
        assert (report.status, report.follow_up, state(repo)) == ("blocked", None, before)
        assert "Start it with fix:" in report.detail
    report = await session.merge(message="fix: two", squash=squash, seen=seen)
    assert report.status == "merged" and Path("file").read_text() == "two\n", report.detail
    assert set(git(repo, "log", "--format=%s", f"{before[0]}..").split("\n")) == {"fix: two"}

    leaky, edited = await work("echo hunter2 > key"), await work("touch a")
    assert (await leaky.result()).outcome == "failed"
    Path((await edited.result()).worktree, "half-done").touch()
    for each in (leaky, edited):
        assert "has uncommitted changes" in (await each.merge(message="fix: it")).detail


@pytest.mark.parametrize(
    "mess",
    [
        "echo x > other; echo x > left.tmp; git init -q nested; git checkout -q spare",
        "git update-index --skip-worktree other; echo x > other",
        "rm .git",
    ],
)
def test_each_of_several_merges_is_checked_on_its_own_files_alone(repo, mess):
    git(repo, "branch", "spare")
    save()
    tasks = ("echo a > file", "echo b > file", "touch bad", "touch c")
    ids, spare = [in_worktree(task) for task in tasks], git(repo, "rev-parse", "spare")
    check = f'test -z "$(git status -s --ignored)" && grep one other || exit; ls bad; s=$?; {mess}'
    reports = retinue_json("merge", *ids, "--verify", f"{check}; test $s != 0", code=1)
    assert [each["status"] for each in reports] == ["merged", "conflict", "failed", "merged"]
    assert git(repo, "ls-files").split() == [".gitignore", "c", "file", "other"]
    assert git(repo, "rev-parse", "spare") == spare
    assert "merging-" not in git(repo, "worktree", "list")


@pytest.mark.parametrize("moves", [False, True])
def test_a_merge_in_a_sessions_shell_waits_for_an_approval_of_its_diff(repo, provider, moves):
    script = "id=$(retinue job run --agent maker --worktree Go); retinue job wait $id"
    provider.script["m"] = [call("shell", command=f"{script}; retinue merge $id"), "Done."]
    provider.script["w"] = [call("write_file", path="new", content="hi\n"), "Made."]
    save(
        "  - {name: lead, model: 'openai:m', tools: [shell], permission_mode: accept-edits}\n"
        "  - {name: maker, model: 'openai:w', tools: [write_file]}"
    )
    waiting = retinue_json("request", "lead", "Go.", code=124)
    retinue("approve", waiting["interactions"][0]["interaction_id"])
    [merge] = retinue_json("wait", waiting["session_id"], code=124)["interactions"]
    assert merge["tool"] == "merge_changes" and "+hi" in merge["diff"] and not Path("new").exists()
    if moves:
        slip_in(repo)
    retinue("approve", merge["interaction_id"])
    assert retinue("wait", waiting["session_id"]).stdout == "Done.\n"
    assert Path("new").exists() != moves


@pytest.mark.parametrize("message", ["", "fix: both"])
async def test_a_parent_sends_a_conflict_back_to_a_child_that_has_only_file_tools(repo, message):
    if message:
        hook(repo, "commit-msg", CONVENTIONAL)

    def editor(name, *texts):
        steps = [
            step
            for text in texts
            for step in (call("write_file", path="file", content=text), "Done.")
        ]
        return Agent(name, model=ScriptedModel(steps), tools=["write_file"], isolation="worktree")

    script = [[call("spawn_a", task="Go."), call("spawn_b", task="Go.")]]
    script += [
        call("merge_changes", ids=["a", "b"], send_back=True, message=message),
        call("manage_children", action="wait"),
    ]
    script += [call("merge_changes", ids=["b"], message=message)]
    script += [lambda request: "\n".join(results(request))]
    children = [editor("a", "a\n"), editor("b", "b\n", "a\nb\n")]
    lead = Agent("lead", model=ScriptedModel(script), tools=["merge_changes"], delegates=children)
    assert "It went back to the session, as turn 2" in (await lead.run("Go.", **FREELY)).output
    assert Path("file").read_text() == "a\nb\n" and git(repo, "branch") == "* main"


def in_worktree(script):
    done = retinue_json(
        "request", "sh", f"{script}\nretinue session return --finish ok", "--worktree"
    )
    assert Path(done["worktree"]).is_dir() and done["branch"].startswith("retinue/sh-")
    return done["session_id"]


def test_the_commands_review_send_back_merge_and_clear_up(repo):
    mender = "if [ $RETINUE_TURN = 1 ]; then touch bad good; else cat > task; rm bad; fi"
    save(mender=f"{mender}; retinue session return --finish ok")
    id = retinue_json("request", "mender", "Go.", "--worktree")["session_id"]
    unwanted, by_hand = in_worktree("echo two > file"), in_worktree("touch manual")
    assert "-one\n+two\n" in retinue("diff", unwanted).stdout
    assert retinue("diff", unwanted, "--stat").stdout == "file  +1  -1\n"
    assert "as turn 2" in retinue("merge", id, "--verify", "! ls bad", "--send-back", code=1).stdout
    retinue("wait", id)
    assert retinue("merge", id, "--verify", "! ls bad").stdout.startswith("merged: ")
    assert "! ls bad\nbad\n" in Path("task").read_text() and Path("good").exists()
    git(repo, "merge", "--squash", f"retinue/sh-{by_hand}")
    git(repo, "commit", "-qm", "By hand")
    retinue("prune", "--older-than", "0")
    found = {each["session_id"]: each for each in retinue_json("worktrees", "--prune")}
    assert {id: each["removed"] for id, each in found.items()} == {by_hand: True, unwanted: False}
    assert "+two" in retinue("diff", unwanted).stdout
    retinue("worktrees", "--remove", unwanted)
    assert retinue_json("worktrees") == [] and git(repo, "branch") == "* main"
    parent = retinue_json("request", "sh", "retinue session return --finish ok")["session_id"]
    assert "has no worktree of its own" in retinue("diff", parent, code=2).stderr
    script = "id=$(retinue job run --agent mender --worktree Go); retinue job wait $id; retinue merge $id --json"
    assert (
        json.loads(ask("sh", f"{script} | retinue session return --finish -"))[0]["status"]
        == "merged"
    )


def test_a_chat_says_its_answer_once_and_then_the_changes(repo, provider):
    provider.script["m"] = ["Nothing to do."]
    save("  - {name: a, model: 'openai:m', isolation: worktree}")
    said = retinue("chat", "a", input="Go.\n").stdout
    assert said.count("Nothing to do.") == 1 and "No changes were committed" in said


async def test_a_turn_that_is_resumed_before_its_worktree_exists_makes_one(repo):
    lock = locked(f"worktrees-{short_hash(str(repo.resolve() / '.git'))}")
    async with lock, Runtime() as runtime:
        session = await runtime.start(coder(), "touch new", id="run", **FREELY)
        async for event in session.events():
            if "Working in" in getattr(event.event, "text", ""):
                break
        await asyncio.sleep(0.1)  # its scope is stored next
    result = await coder().run("touch new", id="run", **FREELY)
    assert "new | 0" in result.output and not Path("new").exists()


def test_a_kill_in_the_middle_of_a_commit_leaves_no_lock_in_the_way(
    repo, provider, tmp_path_factory
):
    flags = tmp_path_factory.mktemp("flags")
    provider.script["m"] = [call("write_file", path="new", content="hi"), "Done."]
    coder = "{name: coder, model: 'openai-chat:m', tools: [write_file], isolation: worktree}"
    write(flags, {"team.yaml": f"agents: [{coder}]"})
    lock = "touch $(git rev-parse --git-dir)/index.lock .retinue-draft-0a"
    pause = f"{lock}; echo here > {flags}/reached; {until(flags / 'never')}"
    hook(repo, "pre-commit", f"test -e {flags}/reached || {{ {pause}; }}")
    run = (
        "run",
        str(flags / "team.yaml"),
        "Go.",
        "--id",
        "run",
        "--permission-mode",
        "accept-edits",
    )
    with spawn(*run) as process:
        appears(flags / "reached")
        process.kill()
    assert "new | 1 +\n 1 file changed" in retinue(*run).stdout


@pytest.mark.parametrize("moment", ["hook", "check", "checkout"])
def test_a_kill_at_any_stage_leaves_the_repository_sound(repo, moment, tmp_path_factory):
    save()
    flags = tmp_path_factory.mktemp("flags")
    id, before = in_worktree("touch a z; echo slow > m.slow"), state(repo)
    pause = f"test -e {flags}/go || {{ echo here > {flags}/reached; {until(flags / 'go')}; }}"
    if moment == "hook":
        hook(repo, "pre-commit", pause)
    if moment == "checkout":  # while the user's files are half written
        write(repo, {".git/info/attributes": "*.slow filter=slow"})
        git(repo, "config", "filter.slow.smudge", f'test "$PWD" != {repo} || {pause}; cat')
    with spawn(
        "merge", id, "--verify", pause if moment == "check" else "true", start_new_session=True
    ) as process:
        appears(flags / "reached")
        os.killpg(process.pid, signal.SIGKILL)
    (flags / "go").touch()
    if moment == "checkout":
        eventually(lambda: git(repo, "rev-parse", "main") != before[0])
    assert state(repo)[1:] == before[1:] and (moment == "checkout") == Path("z").exists()
    assert retinue("merge", id).stdout.startswith("merged: ")
    git(repo, "fsck")
    assert git(repo, "log", "--merges", "--oneline").count("Merge") == 1 and Path("z").exists()
    assert git(repo, "branch") == "* main" and len(git(repo, "worktree", "list").splitlines()) == 1


async def test_forgetting_frees_the_branch_also_after_a_prune_and_not_from_a_backup(
    repo, home, tmp_path_factory, monkeypatch
):
    async with Runtime() as runtime:
        done = {}
        for user in ("ada", "bob"):
            model = ScriptedModel([call("shell", command=f"echo zq{user} > new"), "Done."])
            agent = Agent("a", model=model, tools=["shell"])
            done[user] = await runtime.run(agent, "Go.", user=user, worktree=True, **FREELY)
        copy = tmp_path_factory.mktemp("copy")
        await runtime.backup(copy)
        with monkeypatch.context() as patch:
            patch.setenv("RETINUE_HOME", str(copy))
            retinue("forget", "--user", "ada", "--yes")
        assert Path(done["ada"].worktree, "new").exists()

        await runtime.prune(0)
        await runtime.forget(user="ada")
    assert not list(home.glob(f"workspaces/{done['ada'].session_id}*"))
    assert Path(done["bob"].worktree, "new").exists()
    git(repo, "branch", "-D", done["ada"].branch)


def test_a_backup_elsewhere_leaves_the_originals_worktree_alone(repo, home, tmp_path_factory):
    save()
    id, copy = in_worktree("touch new"), tmp_path_factory.mktemp("backups") / "copy"
    retinue("backup", copy)
    there = {"env": os.environ | {"RETINUE_HOME": str(copy)}}
    try:
        for command, code in (
            (("request", "-c", id, "touch more"), 1),
            (("merge", id), 1),
            (("worktrees", "--remove", id), 2),
        ):
            done = retinue(*command, code=code, **there)
            assert f"Move this home to {home}" in done.stdout + done.stderr
    finally:
        retinue("daemon", "stop", **there)
    assert retinue("diff", id, "--stat").stdout.split()[::3] == ["new"]


async def test_a_repeated_merge_clears_the_checkout_that_a_kill_left(repo, work, home):
    session = await work("touch new")
    await session.merge()
    name = f"merging-{short_hash(str(repo / '.git'), 'main')}"
    git(repo, "worktree", "add", "-q", "--detach", str(home / "workspaces" / name / "worktree"))
    assert (await session.merge()).status == "merged"
    assert name not in git(repo, "worktree", "list") and not (home / "workspaces" / name).exists()


async def test_a_kill_as_the_branch_is_made_leaves_no_lock_in_the_way(repo, provider, home):
    provider.script["m"] = [call("write_file", path="new", content="hi"), "Done."]
    maker = "{name: maker, model: 'openai-chat:m', tools: [write_file], isolation: worktree}"
    write(home.parent, {"team.yaml": f"agents: [{maker}]"})
    file = str(home.parent / "team.yaml")
    run = ("run", file, "Go.", "--id", "run", "--permission-mode", "accept-edits")
    async with locked(f"worktrees-{short_hash(str(repo / '.git'))}"):
        with spawn(*run) as process:
            [record] = eventually(lambda: list(home.glob("workspaces/*.json")))
            process.kill()
    branch = json.loads(record.read_text())["checkout"]["branch"]
    write(repo, {f".git/refs/heads/{branch}.lock": ""})
    assert "new | 1 +\n 1 file changed" in retinue(*run).stdout
