"""Generated requests: none fails, and each answer is as the document says.

Generated definitions name arbitrary programs and addresses, so no test here runs one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.server import ok, team

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "2")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def fuzz(server, tags, fixed, *more):
    lines = (f"{json.dumps(name)} = {json.dumps(value)}" for name, value in fixed.items())
    Path("schemathesis.toml").write_text("[parameters]\n" + "\n".join(lines))
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/api/v1/openapi.json",
    ]
    command += ["--header", f"Authorization: Bearer {server.admin_token}", "--checks", CHECKS]
    command += ["--phases", "fuzzing", "--max-examples", EXAMPLES, "--seed", "1", "--no-shrink"]
    command += ["--suppress-health-check", "all", *(f"--include-tag={tag}" for tag in tags), *more]
    done = subprocess.run(
        command, env=os.environ | {"no_proxy": "*"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-9000:]


def test_generated_definitions_break_nothing(server):
    team(server, "lead")
    fuzz(server, ["Definitions", "Monitoring", "Tokens"], {}, "--exclude-path-regex=/verify$")
    ok(server.api.post("/config/import", content=server.api.get("/config/export").text))


def test_generated_messages_break_nothing(server, provider):
    team(server, "lead")
    provider.script["lead"] = "Hi."
    id = ok(server.api.post("/teams/team/chat", json={"message": "Hi", "stream": False}))[
        "session_id"
    ]
    fixed = {"path.id": id, "path.name": "team", "query.until": "now"}
    fuzz(server, ["Sessions", "Chat", "Orchestrations"], fixed, "--exclude-method=DELETE")
