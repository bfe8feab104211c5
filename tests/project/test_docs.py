"""Every Python and YAML example in the docs is run. Fragments are fenced as `py` and `yml`."""

import ast
import asyncio
import inspect
import json
import re
import shutil
import sys
import types
from collections import defaultdict

import pytest
from support.manual import PAGES, blocks
from support.paths import ROOT

from retinue.definitions.checks import check
from retinue.definitions.files import read_text


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name
    )


def answer(seen):
    """Text, or the plainest value of the type that was asked for."""

    def value_of(schema):
        if "properties" in schema:
            return {name: value_of(each) for name, each in schema["properties"].items()}
        return {"string": "Text.", "boolean": False, "array": []}.get(schema["type"], 0)

    wanted = re.search(r"valid against this schema:\n(.*)", seen.system)
    return json.dumps(value_of(json.loads(wanted[1]))) if wanted else "An answer."


@pages_with("python")
def test_python_examples_run(page, provider, monkeypatch):
    provider.script = defaultdict(lambda: answer)
    monkeypatch.setenv("RETINUE_MODEL", "openai:gpt-5")
    monkeypatch.setattr("builtins.input", lambda _: "y")
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, vars(module))):
            asyncio.run(running)


@pages_with("yaml")
def test_yaml_examples_are_valid(page):
    earlier = None
    for block in blocks(page, "yaml"):
        definitions = read_text(block, page.name).definitions
        check(definitions, earlier)
        earlier = definitions.over(earlier) if earlier else definitions


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / (file or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
