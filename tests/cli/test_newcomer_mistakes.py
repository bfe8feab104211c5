"""The mistakes of a first hour. Each gets a message that names the cause, and no traceback."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from support.paths import ROOT
from support.programs import RETINUE, retinue
from support.scripts import write

from retinue import Agent, DefinitionError, Refused, Runtime, TurnFailed, tool, workflow
from retinue.errors import StoreError, install_command
from retinue.testing import ScriptedModel

NOISY = '''
from retinue import Agent
from retinue.testing import ScriptedModel, call

print("loading")

def look() -> str:
    """Look."""
    print("looking")
    return "seen"

lead = Agent("lead", tools=[look], model=ScriptedModel([call("look"), "Done."]))
'''


def test_what_a_tool_prints_is_no_part_of_the_result(tmp_path):
    write(tmp_path, {"noisy.py": NOISY})
    done = retinue("run", "noisy:lead", "Go.", "--json")
    assert json.loads(done.stdout)["output"] == "Done."
    assert "loading" in done.stderr and "looking" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "noisy.py", "Go."], "as in noisy.py:lead"),
        (["run", "noisy:Agent", "Go."], "is not an agent"),
        (["run", "starter", "Go."], "retinue request starter"),
        (["run", "noisy:lead", "Go.", "--model", "gpt-4o"], "provider:model"),
        (["request", "team.yaml", "Go."], "team.yaml: No such file"),
        (["run", "noisy:lead", "Go.", "--limit", "usd=-1"], "retinue: usd: should be greater"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, message, tmp_path):
    write(tmp_path, {"noisy.py": NOISY})
    assert message in retinue(*arguments, code=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_named():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*RETINUE, "list", "--json"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode and b"No space left" in done.stderr and b"Traceback" not in done.stderr


def test_applying_an_empty_file_says_so(tmp_path):
    write(tmp_path, {"empty.yaml": ""})
    assert "defines nothing" in retinue("apply", "empty.yaml").stderr


@pytest.mark.parametrize("module", ["click", "msgspec"])
def test_an_interrupt_during_start_up_is_quiet(module, tmp_path):
    write(tmp_path, {f"{module}.py": "import signal; signal.raise_signal(signal.SIGINT)"})
    assert retinue("doctor", code=130).stderr == ""


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        ({"url": "file:///a%20b", "dir_info": {"editable": True}}, '-e "/a b[otel]"'),
        ({"url": "file:///a", "dir_info": {}}, '"retinue[otel] @ file:///a"'),
        (
            {"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            '"retinue[otel] @ git+file:///a@abc"',
        ),
    ],
)
def test_an_extra_comes_from_where_the_package_did(origin, command, tmp_path, monkeypatch):
    write(tmp_path, {"retinue-0.dist-info/direct_url.json": json.dumps(origin)})
    monkeypatch.syspath_prepend(tmp_path)
    assert install_command("otel") == f"pip install {command}"


def test_every_imported_package_is_declared():
    def names(requirements):
        return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", r)[0]).lower() for r in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = names(project["dependencies"])
    declared = declared.union(*map(names, project["optional-dependencies"].values()))
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"retinue"}
    assert not {name for name in outside if not names(providers.get(name, [name])) & declared}


@pytest.mark.parametrize(
    ("name", "text", "lead"),
    [
        ("a.csv", ",name,price\n" + "0,rope,12\n" * 300 + "1,anvil,90\n", ",name,price\n"),
        ("a.md", "# Setup\n```sh\n# a comment\nmake\n```\nThen the anvil.\n", "# Setup\n"),
    ],
    ids=["untitled-first-column", "comment-in-code"],
)
async def test_a_passage_starts_with_its_real_heading(name, text, lead, tmp_path):
    retinue("knowledge", "add", "shop", write(tmp_path, {name: text}) / name)
    async with Runtime() as runtime:
        [passage] = await (await runtime.knowledge("shop")).search("anvil")
    assert passage.text.startswith(lead)


def parrot(name="parrot", **fields):
    return Agent(name, model=ScriptedModel(lambda request: "Done."), **fields)


async def test_a_runtime_must_be_open_and_can_be_opened_again(database):
    runtime = Runtime(definitions=[parrot()])
    with pytest.raises(StoreError, match="async with"):
        await runtime.run("parrot", "Go.")
    for _ in range(2):
        async with runtime:
            assert (await runtime.run("parrot", "Go.")).output == "Done."


async def test_one_item_needs_no_brackets():
    def look() -> str:
        """Look."""

    model = ScriptedModel(["Done."])
    lead = Agent("lead", model=model, tools=look, delegates=parrot())
    await lead.run("Go.")
    assert {"look", "spawn_parrot"} <= {each.name for each in model.requests[0].tools}
    with pytest.raises(Refused, match="cannot read the image no.png"):
        await lead.run("Go.", images="no.png")


async def test_a_wrong_python_argument_is_explained():
    result = await parrot().run("Go.")
    for name, value, message in [
        ("id", 42, "id= takes text"),
        ("session", result, "its session_id"),
        ("timeout", "5", "number of seconds"),
    ]:
        with pytest.raises(TypeError, match=message):
            await parrot().run("Go.", **{name: value})
    with pytest.raises(TypeError, match="name="):
        tool("look")
    with pytest.raises(DefinitionError, match="system_prompt"):
        Agent("lead", instructions="Lead.")


async def test_a_workflow_that_forgets_await_is_told():
    @workflow
    async def forgetful(ctx, task):
        return ctx.run(parrot(), task)

    with pytest.raises(TurnFailed, match="never awaited"):
        await forgetful.run("Go.")


def test_the_encoding_of_a_page_is_never_guessed(tmp_path):
    page = "<p>Café crème</p>".encode("cp1252")
    (tmp_path / "bare.html").write_bytes(page)
    (tmp_path / "named.html").write_bytes(b'<meta charset="windows-1252">' + page)
    assert "bare.html: not UTF-8" in retinue("knowledge", "add", "shop", tmp_path, code=1).stderr
    assert "Café crème" in retinue("knowledge", "search", "shop", "cafe").stdout
