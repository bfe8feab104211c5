"""mypy and pyright pass the manual's code and the examples, and catch a user's mistakes."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from support.manual import PAGES, blocks
from support.paths import ROOT
from support.programs import need

from retinue import Agent
from retinue.definitions.agents import AgentDefinition

PROGRAM = Path(__file__).with_name("typed_program.py")
# Set in the file, since other options would not share the cache of `make lint`.
LENIENT = (
    "# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, no-warn-return-any"
)


def as_module(page):
    """Its examples as one async function, each on the line that it has on the page."""
    lines, inside = [], False
    for line in page.read_text().splitlines():
        is_fence = line.startswith("```")
        inside = line == "```python" if is_fence else inside
        lines.append(f"    {line}" if inside and not is_fence else "")
    return "\n".join([LENIENT, "async def page() -> None:", *lines[2:], ""])


def mypy(files):
    done = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True)
    assert done.returncode == 1, done
    return re.findall(r"^(.+?):(\d+): error: (.*)", done.stdout.decode(), re.MULTILINE)


def pyright(files):
    need(shutil.which("node"), "node")
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks for a newer one
    done = subprocess.run([*command, *files], capture_output=True, env=offline)
    assert done.returncode == 1, done
    return [
        (each["file"], each["range"]["start"]["line"] + 1, each["message"])
        for each in json.loads(done.stdout)["generalDiagnostics"]
        if each["severity"] == "error"
    ]


def test_every_field_of_an_agent_is_a_typed_keyword():
    keywords = inspect.signature(Agent.__init__).parameters
    (more,) = get_args(keywords["more"].annotation)
    untyped = AgentDefinition.model_fields.keys() - keywords.keys() - more.__annotations__.keys()
    assert untyped == {"prompt_functions"}  # which go in system_prompt


@pytest.mark.timeout(400)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_only_the_mistakes_are_errors(checker, tmp_path):
    files = [Path(shutil.copy(PROGRAM, tmp_path))]
    for page in (page for page in PAGES if blocks(page, "python")):
        files.append(tmp_path / f"page_{page.stem.replace('-', '_')}.py")
        files[-1].write_text(as_module(page))
    for example in (ROOT / "examples").rglob("*.py"):
        files.append(tmp_path / example.name)
        assert not files[-1].exists()
        files[-1].write_text(f"{example.read_text()}{LENIENT}\n")

    found = {(Path(file).name, int(line)): message for file, line, message in checker(files)}
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    mistakes = {(PROGRAM.name, number) for number, line in lines if line.endswith("# wrong")}
    assert [f"{place}: {found[place]}" for place in sorted(found.keys() - mistakes)] == []
    assert mistakes - found.keys() == set()
