"""A walk through delegating to subagents from a shell, on real processes."""

from pathlib import Path

from support.dispatching import FREE, appears, ask, begin, has_ended, job, save, until
from support.programs import eventually, retinue, retinue_json, spawn

from retinue.testing import call

COUNTER = 'echo noise; retinue session return --await "turn $RETINUE_TURN: $(cat)"'


def test_dispatch_collect_follow_up_and_close(database):
    save(counter=COUNTER)
    done = retinue("request", "-q", "command/counter", "one", "--title", "Review module A")
    assert (done.stdout, done.stderr) == ("turn 1: one\n", "")
    [listed] = retinue_json("list")
    id = listed["id"]
    assert (listed["title"], listed["state"]) == ("Review module A", "AWAITING")
    assert retinue("wait", id[:6]).stdout == "turn 1: one\n"

    assert ask("-c", id, "-", input="two") == "turn 2: two"
    assert retinue("result", id).stdout == "turn 2: two\n"
    assert retinue("result", id, "--run", 1).stdout == "turn 1: one\n"
    assert "no turn 3" in retinue("result", id, "--run", 3, code=2).stderr
    assert retinue("wait", "--next", id, "--after", 1).stdout == "turn 2: two\n"
    assert retinue_json("wait", "--next", id, "--timeout", 0.1, code=124)["turn"] == 3

    third, fourth = (spawn("wait", "--next", id, "--after", n) for n in (2, 3))
    retinue("send", id, "three")
    assert third.communicate()[0] == "turn 3: three\n"
    retinue("close", id)
    assert "closed" in fourth.communicate()[1] and fourth.returncode == 5
    assert "is closed" in retinue("request", "-q", "-c", id, "more", code=2).stderr
    assert "noise" in retinue("logs", id).stdout


def test_a_model_answers_and_a_follow_up_continues_its_conversation(provider):
    provider.script["m"] = lambda seen: " then ".join(seen.said)
    first = retinue_json("request", "-q", "openai:m", "a", "--id", "once")
    assert (first["output"], first["turn"], first["usage"]["requests"]) == ("a", 1, 1)
    assert retinue_json("request", "-q", "openai:m", "a", "--id", "once") == first
    assert "different task" in retinue("request", "openai:m", "b", "--id", "once", code=2).stderr
    assert ask("-c", "once", "b") == "a then b"
    assert len(provider.requests) == 2


def test_teams_and_orchestrations_are_targets_and_progress_is_shown(provider):
    save("""
  - {name: lead, model: "openai:lead"}
  - {name: shout, engine: command, command: [sh, -c, 'tr a-z A-Z | retinue session return --finish -']}
teams: [{name: crew, entry_agent: lead, relations: [{from: lead, to: shout}]}]
orchestrations: [{name: line, strategy: sequential, participants: [{agent_name: shout}]}]
""")
    provider.script["lead"] = [call("spawn_shout", task="hello"), lambda seen: seen.results[0]]
    done = retinue("request", "crew", "go")
    assert done.stdout == "HELLO\n" and "[shout] task: hello" in done.stderr
    assert "QUIET" in ask("line", "quiet")


def test_every_outcome_has_its_exit_code_and_terminal_output_is_never_a_result():
    save()
    for script, code, outcome in [
        ("echo printed", 4, "failed-unreturned"),
        ("echo printed; exit 3", 1, "failed"),
        ("echo printed; kill -9 $$", 6, "hangup"),
    ]:
        done = retinue("request", "-q", "sh", script, code=code)
        assert done.stdout == "" and outcome in done.stderr and "printed" in done.stderr
    twice = "retinue session return --finish '- a list'; retinue session return --finish b; exit 9"
    assert ask("sh", twice) == "- a list"

    for verb, code, cause in [
        ("stop", 5, "stopped"),
        ("discard", 5, "discarded"),
        ("adopt", 7, "took"),
    ]:
        id = begin("sh", f"echo $$ > {verb}; sleep 100")
        pid, collector = appears(verb), spawn("wait", id)
        retinue(verb, id)
        assert cause in collector.communicate()[1] and collector.returncode == code
        eventually(lambda pid=pid: has_ended(pid))


def test_a_failed_command_is_resumed_with_its_prompt():
    save(flaky="[ -e tried ] || { touch tried; exit 1; }; retinue session return --finish -")
    retinue("request", "-q", "flaky", "the task", "--id", "job", "--timeout", "inf", code=1)
    assert retinue("resume", "job").stdout == "the task\n"


def test_a_timeout_leaves_the_turn_running_and_prints_its_id():
    save()
    script = f"{until('go')}; retinue session return --finish late; sleep 100"
    done = retinue("request", "-q", "sh", script, "--timeout", 0.1, code=124)
    id = done.stderr.split()[-1]
    assert retinue_json("result", id, code=124)["outcome"] == "pending"
    Path("go").touch()
    assert [turn["output"] for turn in retinue_json("wait", id, id)] == ["late", "late"]


def test_a_barrier_wakes_its_session_once_with_failures_first(database):
    save(
        lead=f"""
        if [ $RETINUE_TURN = 1 ]; then
          retinue job run --agent sh "{until("go")}; retinue session return --finish found" --group wave-1 --title A
          retinue job run "{until("go")}; echo broke; exit 3" --group wave-1 --title B
          retinue session return --await --until-group wave-2 no 2> refused
          retinue session return --await --until-group wave-1 "Wave 1 dispatched."
        elif [ $RETINUE_TURN = 2 ]; then retinue session return --await "early: $(cat)"
        else retinue job list > jobs; retinue session return --finish -
        fi"""
    )
    checkpoint = retinue_json("request", "-q", "lead", "go", *FREE)
    id = checkpoint["session_id"]
    assert checkpoint["output"] == "Wave 1 dispatched."
    assert 'Did you mean "wave-1"' in Path("refused").read_text()
    assert ask("-c", id, "how far?") == "early: how far?"
    Path("go").touch()
    digest = retinue("wait", "--next", id, "--after", 2).stdout
    assert "1 done, 1 failed" in digest
    assert (
        digest.index("## B") < digest.index("broke") < digest.index("## A") < digest.index("found")
    )
    assert [line.split()[2] for line in Path("jobs").read_text().splitlines()[1:]] == [
        "done",
        "failed",
    ]
    assert [retinue_json("inspect", id)[key] for key in ("turns", "state")] == [3, "FINISHED"]


def test_a_plain_terminal_fans_out_and_reads_one_report(provider, tmp_path):
    provider.script["m"] = lambda seen: f"review of {seen.task}"
    for name in "abc":
        job("--agent", "openai:m", name, "--group", "wave", "--title", f"Module {name}")
    slow = job(f"echo so far; {until('go')}; echo oh >&2; exit 2", "--group", "wave")
    eventually(lambda: retinue("job", "result", slow).stdout == "so far\n")
    assert retinue_json("job", "wait", slow, "--timeout", 0, code=124)["state"] == "running"
    Path("go").touch()
    report = retinue("job", "wait", "--group", "wave", code=1).stdout
    assert report.index("code 2.\nso far\noh") < report.index("## Module a (done")
    assert all(f"review of {name}" in report for name in "abc")
    assert [each["state"] for each in retinue_json("job", "list")] == [*["done"] * 3, "failed"]

    (other := tmp_path / "other").mkdir()
    assert "no job group" in retinue("job", "wait", "--group", "wave", cwd=other, code=2).stderr
    assert retinue("job", "wait", job("--", "pwd", "-P", cwd=other)).stdout == f"{other}\n"
    assert (
        "job wait --group g"
        in retinue("session", "return", "--await", "--until-group", "g", "x", code=2).stderr
    )


def test_caps_come_from_outside_or_the_root_and_name_the_chain(monkeypatch):
    save(
        dive="""
        if out=$(echo x | retinue request -q dive - 2>&1); then out="+$out"; fi
        retinue session return --finish "$out" """,
        greedy="""retinue session return --finish "$(RETINUE_DISPATCH_DEPTH_CAP=9 retinue request -q sh true 2>&1)" """,
    )
    monkeypatch.setenv("RETINUE_DISPATCH_DEPTH_CAP", "1")
    refusal = ask("dive", "x", *FREE)
    assert refusal.startswith("+retinue: this would pass the depth cap of 1: dive (")
    assert refusal.count("->") == 2
    root = (
        "RETINUE_DISPATCH_DEPTH_CAP=3 retinue request -q {} x | retinue session return --finish -"
    )
    assert ask("sh", root.format("dive"), *FREE).startswith(
        "++retinue: this would pass the depth cap of 3"
    )
    assert "only the root session can raise the depth cap" in ask(
        "sh", root.format("greedy"), *FREE
    )

    monkeypatch.setenv("RETINUE_DISPATCH_FANOUT_CAP", "1")
    wide = """retinue job run 'sleep 100'; retinue job run 'touch never'
        retinue request -q sh true 2>&1 | retinue session return --finish -"""
    assert "fanout cap of 1" in ask("sh", wide, *FREE)
    assert not Path("never").exists()


def test_a_parent_that_ends_closes_its_awaiting_children_and_gets_each_result_once():
    save(
        counter=COUNTER,
        parent="""
        if [ $RETINUE_TURN = 1 ]; then retinue session return --await "$(retinue request -q counter a)"
        else retinue session return --finish "told: $(cat)"; fi""",
    )
    first = retinue_json("request", "-q", "parent", "go", *FREE)
    assert first["output"] == "turn 1: a"
    assert ask("-c", first["session_id"], "end") == "told: end"
    assert [view["state"] for view in retinue_json("tree", first["session_id"])] == [
        "FINISHED",
        "CLOSED",
    ]


def test_an_adopted_child_outlives_its_parents_turn():
    save()
    child = "retinue request -q sh 'echo $RETINUE_SESSION_ID > child; sleep 100'"
    parent = begin("sh", f"{child}; retinue session return --finish $?", *FREE)
    retinue("adopt", id := appears("child").strip())
    assert retinue("wait", parent).stdout == "7\n"
    assert ask("-c", id, "retinue session return --finish mine") == "mine"


def test_room_activity_wakes_an_awaiting_session_and_no_other(database):
    save(
        listener="""retinue room join plans; retinue room post plans "here $RETINUE_TURN"
        retinue session return --await -""",
        quitter=f"retinue room join plans; echo in > joined; {until('go')}; retinue session return --finish bye",
    )
    id = retinue_json("request", "-q", "listener", "go")["session_id"]
    quitter = begin("quitter", "go")
    appears("joined")
    for _ in range(2):
        retinue("room", "post", "plans", "ship it", "--id", "once")
    assert retinue("wait", "--next", id, "--after", 1).stdout.endswith(
        "in the room plans]\nship it\n"
    )
    Path("go").touch()
    retinue("wait", quitter)
    assert [retinue_json("inspect", each)["turns"] for each in (id, quitter)] == [2, 1]
    posts = retinue_json("room", "read", "plans")
    assert [post["text"] for post in posts] == ["here 1", "ship it", "here 2"]
    assert retinue_json("room", "read", "plans", "--after", posts[1]["seq"]) == posts[2:]
