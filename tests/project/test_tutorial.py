"""The tutorial and the manual's web application, followed as a reader would."""

import subprocess
import sys
from pathlib import Path

from fastapi.testclient import TestClient
from support.manual import blocks
from support.paths import ROOT
from support.programs import retinue, retinue_json

from retinue.testing import call


def desk(seen):
    if "find_order" in seen.tools:
        return seen.results[0] if seen.steps else call("find_order", order="A-1001")
    if not seen.steps:
        return call("spawn_clerk", task="A-1001?")
    if "refund" not in seen.tools:
        return seen.results[0]
    if seen.steps == 1:
        return call("refund", order="A-1001", amount=49)
    return f'{{"message": "{seen.results[-1]}", "refunded": 49}}'


def test_the_tutorial(provider, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")
    provider.script["m"] = desk
    *program, test = blocks(ROOT / "docs/tutorial.md", "python")
    Path("desk.py").write_text("\n\n".join(program))
    Path("test_desk.py").write_text(f"from desk import desk\n{test}")

    assert "kettle" in retinue("run", "desk.py:lead", "Where is A-1001?", "--id", "first").stdout
    assert "clerk" in retinue("tree", "first").stdout
    retinue("run", "desk.py:desk", "It is broken.", "--id", "kettle", code=124)
    retinue("approve", retinue_json("pending")[0]["interaction_id"])
    assert "Refunded $49.00" in retinue("resume", "kettle").stdout
    printed = subprocess.check_output([sys.executable, "desk.py"], input="y\n", text=True)
    assert "[y/n] 49.0 " in printed and printed.endswith("Refunded $49.00 for A-1001.\n")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_desk.py"], check=True)


def test_the_approve_recipe_gives_the_typed_answer_after_a_restart(provider, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "openai:m")
    provider.script["m"] = [call("manage_tasks", action="list"), "[1, 2]"]
    fields = 'tools=["manage_tasks"], confirm_before=["manage_tasks"], output_type=list[int]'
    recipe = blocks(ROOT / "docs/applications.md", "python")[0]

    def started():
        exec(recipe.replace('Agent("lead")', f'Agent("lead", {fields})'), names := {})
        return TestClient(names["app"], headers={"user": "ada"})

    with started() as client:
        [asked] = client.post("/ask?question=Tasks").json()["interactions"]
    with started() as client:
        address = f"/approve/{asked['interaction_id']}"
        assert client.post(address, headers={"user": "bo"}).status_code == 404
        assert client.post(address).json()["output"] == [1, 2]
