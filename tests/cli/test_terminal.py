"""`run`, `request`, `chat` and `watch` on a real pseudo-terminal."""

import asyncio
import threading
import time
from pathlib import Path

import pytest
from support.dispatching import begin, save, until
from support.programs import retinue, retinue_json
from support.terminals import OnTerminal

from retinue.testing import call

UP, LEFT = "\x1b[A", "\x1b[D"


@pytest.fixture
def team():
    Path("a.yaml").write_text("agents: [{name: a, model: 'openai:m', tools: [shell, write_file]}]")
    return "a.yaml"


def shell(command):
    return call("shell", command=command)


@pytest.mark.parametrize("command", ["run", "request", "chat"])
def test_a_person_approves_what_they_saw_and_typing_ahead_approves_nothing(team, provider, command):
    content = "".join(f"line {n}\n" for n in range(180))
    steps = [
        shell("touch first"),
        shell("touch second"),
        call("write_file", path="big", content=content),
    ]
    steps += [call("write_file", path="more", content="")]
    provider.script["m"] = [*steps, lambda seen: f"Told: {seen.results[1]}"]
    with OnTerminal(command, team, *["Go."] * (command != "chat")) as screen:
        if command == "chat":
            screen.shows(">", last=True)
            screen.type("Go.\r")
        assert "\n    $ touch first\n" in screen.shows("Approve?", last=True)
        screen.type("y\ry\r")
        screen.shows("$ touch second")
        screen.type("y\r")  # too soon to have read it
        screen.shows("allow shell(touch second)")
        screen.shows("Approve?", last=True)
        assert Path("first").exists() and not Path("second").exists()
        reason = "no way" if command == "run" else "not that one"
        screen.type("no way\r" if command == "run" else "n not that one\r")
        assert "\n    +++ big\n    @@ -0,0 +1,180 @@\n    +line 0\n    +line 1\n" in screen.shows(
            "+line 179"
        )
        screen.shows("Approve?", last=True)
        screen.type("a\r")
        screen.shows(f"Told: Denied, so the tool did not run. {reason}")
        screen.type("\x04")
        assert screen.ends() == 0 and Path("more").exists() and "+++ more" not in screen.text
        assert "[a] calls shell: touch first" in screen.text and screen.text.count("SESSION") <= 1


@pytest.mark.parametrize("command", ["run", "request"])
def test_an_answer_from_elsewhere_ends_the_question_and_ctrl_c_leaves_the_next(
    team, provider, command
):
    provider.script["m"] = [shell("true"), shell("pwd")]
    with OnTerminal(command, team, "Go.") as screen:
        screen.shows("Approve?", last=True)
        screen.type("y")
        retinue("deny", retinue_json("pending")[0]["interaction_id"])
        screen.shows("allow shell(pwd)")
        screen.shows("Approve?", last=True)
        screen.type("\x03")
        assert screen.ends() == 130 and "Traceback" not in screen.text
    assert [each["arguments"] for each in retinue_json("pending")] == [{"command": "pwd"}]


def test_chat_has_editing_history_pastes_and_commands(team, provider):
    provider.script["m"] = lambda seen: f"Heard {seen.said[-1]!r}"
    with OnTerminal("chat", team) as screen:
        screen.shows(">", last=True)
        for keys, shown in [
            ("/help\r", "/tree  Show the children"),
            ("/hlep\r", 'Did you mean "/help"'),
            (f"helo{LEFT}l\r", "Heard 'hello'"),
            (f"{UP} again\r", "Heard 'hello again'"),
            ("\x1b[200~one\rtwo\rthree\x1b[201~\r", r"Heard 'one\ntwo\nthree'"),
            ("/etc/hosts is a file\r", "Heard '/etc/hosts is a file'"),
        ]:
            screen.type(keys)
            screen.shows(shown)
            screen.shows("\n>", last=True)
        screen.type("/quit\r")
        assert screen.ends() == 0 and len(provider.requests) == 4
    with OnTerminal("chat", "-c", retinue_json("list")[0]["id"]) as screen:
        screen.shows(">", last=True)
        screen.type(UP)
        screen.shows("> /etc/hosts is a file", last=True)


def test_what_arrives_in_a_chat_stays_above_what_is_being_typed(team, provider):
    release = threading.Event()

    async def late(seen):
        await asyncio.to_thread(release.wait, 60)
        return ["A late reply,\nin two lines.", shell("true")]

    provider.script["m"] = [late, "Done."]
    with OnTerminal("chat", team) as screen:
        screen.shows(">", last=True)
        screen.type("Go.\rhalf a thou")
        screen.shows("> half a thou", last=True)
        release.set()
        screen.shows("Approve?", last=True)
        screen.type("y\r")
        screen.shows("Done.\n> half a thou", last=True)
        assert (
            "> Go.\nA late reply,\nin two lines.\n" in screen.text
            and screen.text.count("half") == 1
        )


def test_watch_keeps_one_table_below_the_results():
    save()
    jobs = 'for n in 1 2 3 4 5 6; do retinue job run "sleep 0.$n; echo out-$n" --group g >/dev/null; done'
    id = begin(
        "sh",
        f"{jobs}; {until('go')}; retinue job wait --group g >/dev/null 2>&1; retinue session return --finish 'All\ndone'",
    )
    with OnTerminal("watch", id, rows=12, columns=70) as screen:
        screen.shows("result: out-6")
        time.sleep(0.2)
        assert screen.shows("SESSION").count("SESSION") == 1
        Path("go").touch()
        assert screen.ends() == 0
    above, table = screen.text.split("SESSION")
    assert (
        all(f"result: out-{n}" in above for n in range(1, 7)) and "[sh] result: All\ndone" in above
    )
    assert table.count("FINISHED") == 7
