"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re
from typing import get_args

from support.paths import ROOT

from retinue.core.records import State

SOURCE = ROOT / "src" / "retinue"
SQL = re.compile(
    r"\b(SELECT .+ FROM|INSERT INTO|UPDATE \w+ SET|DELETE FROM|WHERE \w+ (=|IN))", re.S
)
RAW_ACCESS = {"execute", "all", "one", "value", "column", "session_rows", "turn_rows", "connection"}


def nodes(wanted):
    """Each syntax node, and its place, in the packages for which `wanted` is true."""
    for file in sorted(SOURCE.rglob("*.py")):
        path = file.relative_to(SOURCE)
        if wanted(path.parts[0]):
            for node in ast.walk(ast.parse(file.read_text())):
                yield node, f"{path}:{getattr(node, 'lineno', 0)}"


def reaches(node, owner, names):
    if not isinstance(node, ast.Attribute) or node.attr not in names:
        return False
    return ast.unparse(node.value).rpartition(".")[2].lstrip("_") == owner


def sql_in(wanted):
    return [
        place
        for node, place in nodes(wanted)
        if (isinstance(node, ast.Constant) and SQL.search(str(node.value)))
        or reaches(node, "tx", RAW_ACCESS)
    ]


def test_all_sql_is_in_the_journal():
    assert sql_in(lambda package: package == "journal")
    assert sql_in(lambda package: package != "journal") == []


def test_engines_and_tools_get_what_they_need_from_the_turn():
    found = nodes(lambda package: package in ("engines", "tools"))
    assert [
        place for node, place in found if reaches(node, "turn", {"shared", "tree", "host"})
    ] == []


def test_interfaces_change_the_store_only_through_the_service():
    found = nodes(lambda package: package in ("cli", "console", "server", "library", "daemon"))
    assert [place for node, place in found if reaches(node, "journal", {"write"})] == []


def test_every_table_and_state_is_documented():
    statements = "\n".join(file.read_text() for file in SOURCE.glob("journal/migrations/*/*.sql"))
    tables = set(re.findall(r"CREATE TABLE (\w+)", statements))
    tables -= set(re.findall(r"DROP TABLE (\w+)", statements))
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert [name for name in (*tables, *get_args(State)) if f"`{name}`" not in page] == []
