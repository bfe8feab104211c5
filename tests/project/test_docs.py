"""Every Python and YAML example in the docs is run. Fragments are fenced as `py` and `yml`."""

import ast
import asyncio
import inspect
import re
import shutil
import sys
import types
from collections import defaultdict

import pytest
from support.paths import ROOT

from retinue.definitions.checks import check
from retinue.definitions.files import read_text

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name
    )


@pages_with("python")
def test_python_examples_run(page, provider, monkeypatch):
    provider.script = defaultdict(lambda: lambda _: "An answer.")
    monkeypatch.setenv("RETINUE_MODEL", "openai:gpt-5")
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
