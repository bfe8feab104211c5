"""What becomes of a coding agent's turn when the runtime is killed or suspended."""

from pathlib import Path

from support.coding import mcp, processes_in, shell, subagent
from support.programs import eventually, retinue, retinue_json, spawn
from support.provider import never


def define(engine):
    Path("team.yaml").write_text(f"""
agents: [{{name: lead, engine: {engine}}}, {{name: helper, model: "openai:helper"}}]
teams: [{{name: team, entry_agent: lead, relations: [{{from: lead, to: helper}}]}}]
""")


def test_after_kill_no_process_is_left_and_the_conversation_resumes(engine, models, tmp_path):
    define(engine)
    start = subagent(engine, "kid", background=True)
    models.script = {
        "go": [*start, mcp(engine, "retinue", "spawn_helper", task="@@help")],
        "kid": [shell(engine, "touch began; sleep 600")],
        "help": [never],
    }
    process = spawn("run", "team.yaml", "@@go", "--id", "job", "--permission-mode", "unrestricted")
    eventually(lambda: Path("began").exists() and models.asked("help"))
    process.kill()
    process.communicate()
    eventually(lambda: not processes_in(tmp_path))

    models.script = {"help": ["HELPED @@after"], "after": ["finished"]}
    assert retinue("resume", "job").stdout == "finished\n"
    [request] = models.asked("after")
    assert "You were interrupted" in request.text and request.text.count("@@go") == 1
    assert [view["outcome"] for view in retinue_json("tree", "job")] == [
        "result",
        "hangup",
        "result",
    ]


def test_an_approval_given_while_suspended_is_used_once(engine, models):
    define(engine)
    command = shell(engine, "echo x >> made")

    def step(asked):
        return "done" if Path("made").exists() and Path("enough").exists() else command

    models.script = {"go": [step]}
    retinue("run", "team.yaml", "@@go", "--id", "job", code=124)
    [first] = retinue_json("pending")
    retinue("approve", first["interaction_id"])
    retinue("resume", "job", code=124)
    assert Path("made").read_text() == "x\n"
    [second] = retinue_json("pending")
    retinue("deny", second["interaction_id"])
    Path("enough").touch()
    assert retinue("resume", "job").stdout == "done\n"
    assert Path("made").read_text() == "x\n"
