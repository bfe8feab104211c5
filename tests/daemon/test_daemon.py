"""The daemon's life, and what a dispatch keeps through it."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from support.dispatching import FREE, appears, ask, begin, daemon_pid, has_ended, job, save, until
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import Events, never, responses_events

import retinue as package


def test_racing_commands_start_one_private_daemon_which_ends_when_idle(provider, home, monkeypatch):
    home = home.with_name("long" * 30)
    monkeypatch.setenv("RETINUE_HOME", str(home))
    monkeypatch.setenv("RETINUE_DAEMON_IDLE_SECONDS", "3")
    save(
        """  - {name: owner, engine: command, command: [sh, -c, 'retinue session return --finish "$(cat) $RETINUE_SESSION_SOCKET"']}"""
    )
    racers = [spawn("request", "-q", "owner", n) for n in range(8)]
    answers = [racer.communicate()[0].split() for racer in racers]
    assert [answer[0] for answer in answers] == list("01234567")
    assert len({answer[1] for answer in answers}) == 1
    assert (home / "daemon.sock").stat().st_mode & 0o077 == 0
    eventually(lambda: not (home / "daemon.sock").exists())
    assert (home / "daemon.log").read_text() == ""


def test_each_dispatch_has_its_callers_folder_and_keys(provider, monkeypatch, tmp_path, home):
    save("""  - {name: named, engine: command, command: [sh], env: {GIVEN: "${MINE}"}}""")
    provider.script["m"] = lambda seen: seen.headers["Authorization"][-3:]
    for key in ("sk-made-up-one", "sk-made-up-two"):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        assert ask("openai:m", "go") == key[-3:]
    (other := tmp_path / "other").mkdir()
    script = 'retinue session return --finish "$PWD $GIVEN [$MINE$OPENAI_API_KEY]"'
    assert ask("named", script, cwd=other, env=os.environ | {"MINE": "x"}) == f"{other} x []"
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "needs a key" in retinue("request", "openai:m", "go", code=2).stderr
    assert not any(
        b"sk-made-up" in file.read_bytes() for file in home.glob("retinue.db*") if file.is_file()
    )


def test_a_collector_outlasts_a_crash_and_no_job_runs_twice(provider):
    save("""  - {name: again, engine: command, command: [sh], options: {idempotent: true}}""")
    provider.script["m"] = [never, "resumed"]
    collector = spawn("request", "-q", "openai:m", "go")
    shell = job("echo $$ >> ran; echo begun; sleep 100")
    child = "retinue request -q sh 'echo x >> child; retinue session return --finish kept'"
    replayed = begin(
        "again",
        f"r=$({child}); echo x >> parent; {until('go')}; retinue session return --finish $r",
        *FREE,
    )
    eventually(lambda: provider.requests and retinue("job", "result", shell).stdout)
    appears("parent")
    os.kill(daemon_pid(), signal.SIGKILL)
    eventually(lambda: has_ended(appears("ran")))
    assert collector.communicate() == ("resumed\n", "")
    done = retinue("job", "wait", shell, code=6)
    assert done.stdout == "begun\n" and "not run again" in done.stderr
    Path("go").touch()
    assert retinue("wait", replayed).stdout == "kept\n"
    assert [len(Path(name).read_text().split()) for name in ("ran", "child", "parent")] == [1, 1, 2]


def test_a_barrier_times_out_across_a_restart_and_ends_the_stragglers(provider):
    provider.script["m"] = never
    save(
        lead="""
        if [ $RETINUE_TURN = 1 ]; then
          retinue job run --agent openai:m slow --group g; retinue job run --agent openai:m queued --group g
          retinue session return --await --until-group g --barrier-timeout 2 armed
        else retinue session return --finish -; fi"""
    )
    id = retinue_json("request", "-q", "lead", "go", "--limit", "fanout=1")["session_id"]
    retinue("daemon", "stop")
    digest = retinue("wait", "--next", id, "--after", 1).stdout
    assert "0 done, 2 failed" in digest and "barrier timed out" in digest
    assert {seen.task for seen in provider.requests} <= {"slow"}


def test_an_upgrade_replaces_the_daemon_and_its_work_goes_on(tmp_path):
    running = job(f"echo x >> ran; {until('go')}; echo survived")
    old = daemon_pid()
    shutil.copytree(Path(package.__file__).parent, tmp_path / "new" / "retinue")
    upgraded = os.environ | {"PYTHONPATH": str(tmp_path / "new")}
    assert retinue("job", "wait", job("echo new", env=upgraded), env=upgraded).stdout == "new\n"
    assert daemon_pid() != old and not has_ended(old)
    Path("go").touch()
    assert retinue("job", "wait", running, env=upgraded).stdout == "survived\n"
    assert Path("ran").read_text() == "x\n"
    eventually(lambda: has_ended(old))


def test_a_daemon_that_cannot_open_the_store_says_why(home):
    home.mkdir()
    (home / "retinue.db").write_text("not a database" * 100)
    assert "cannot open the store" in retinue("result", "abc", code=1).stderr


def test_one_process_slot_is_enough_for_children_that_have_children(monkeypatch):
    monkeypatch.setenv("RETINUE_MAX_PROCESSES", "1")
    save()
    alone = "mkdir held && sleep 0.2 && rmdir held"
    inner = f"retinue job run '{alone}' --group g; retinue job run '{alone}' --group g; retinue job wait --group g"
    script = f'retinue job wait $(retinue job run "{inner}") && retinue session return --finish ok'
    assert ask("sh", script, *FREE) == "ok"


def test_a_group_shares_one_budget_and_can_be_stopped(provider):
    provider.script["m"] = [Events(responses_events("first", [], 100))]
    retinue("job", "wait", job("--agent", "openai:m", "a", "--group", "g", "--limit", "tokens=100"))
    assert (
        "tokens limit"
        in retinue("job", "wait", job("--agent", "openai:m", "b", "--group", "g"), code=8).stderr
    )
    for _ in range(2):
        job("sleep 100", "--group", "long", "--limit", "fanout=1")
    assert len(retinue_json("stop", "--group", "long")["stopped"]) == 2
    assert {each["outcome"] for each in retinue_json("job", "wait", "--group", "long", code=1)} == {
        "abandoned"
    }


def test_watch_follows_a_tree_and_prune_removes_only_what_has_ended(database):
    save()
    ended = job(f"echo first; {until('go')}; echo second")
    watcher = spawn("watch", ended)
    assert "task:" in watcher.stdout.readline() and "first" in watcher.stdout.readline()
    Path("go").touch()
    rest = watcher.communicate()[0]
    assert "[shell] second" in rest and "FINISHED" in rest
    ask("sh", "retinue room join r; retinue session return --await kept")
    assert retinue_json("prune") == []
    assert (
        len(retinue_json("prune", "--older-than", 0, "--dry-run")) == 1 < len(retinue_json("list"))
    )
    retinue("prune", "--older-than", 0)
    assert [view["summary"] for view in retinue_json("list")] == ["kept"]
    retinue("job", "result", ended, code=2)


def test_each_job_of_a_group_keeps_its_own_keys_while_it_queues_or_awaits(provider, home):
    save(
        listener="""retinue room join r; retinue session return --await "$(retinue request -q openai:m x)" """
    )
    provider.script["m"] = lambda seen: seen.headers["Authorization"][-3:]
    job(until("go"), "--limit", "fanout=1")
    queued = [
        job("--agent", target, "x", env=os.environ | {"OPENAI_API_KEY": f"sk-made-up-{key}"})
        for target, key in [("openai:m", "one"), ("listener", "two")]
    ]
    job("true", env=os.environ | {"OPENAI_API_KEY": ""})
    Path("go").touch()
    retinue("job", "wait", "--group", "default")
    assert [retinue("result", id).stdout for id in queued] == ["one\n", "two\n"]
    retinue("room", "post", "r", "again")
    assert retinue("wait", queued[1], "--after", 1).stdout == "two\n"
    retinue("close", retinue_json("list")[0]["id"])
    with closing(sqlite3.connect(home / "retinue.db")) as store:
        assert store.execute("SELECT * FROM turn_keys").fetchall() == []
