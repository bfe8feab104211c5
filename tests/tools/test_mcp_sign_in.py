import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from support.paths import SUPPORT
from support.programs import eventually, retinue, retinue_json, spawn
from support.scripts import attempt, scripted

from retinue import McpServer, Runtime, TurnFailed
from retinue.testing import call


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SUPPORT / "oauth_server.py", str(port)]) as process:
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def log_in(url, *options):
    """As a person would, with a browser that follows the redirect. Gives the exit code and text."""
    process = spawn("vault", "login", "work", url, *options)
    line = process.stderr.readline()
    assert line.startswith("Sign in at: "), line + process.stderr.read()
    back = httpx.get(line.split()[-1], trust_env=False).headers["location"]
    assert httpx.get(f"{back.partition('?')[0]}?code=x&state=y", trust_env=False).status_code == 400
    httpx.get(back, trust_env=False)
    said = process.communicate()[1]
    return process.returncode, said


async def test_a_sign_in_is_kept_in_a_vault_renewed_and_never_shown(url, home):
    fields = {"mcp_servers": [McpServer(name="guarded", url=url)], "vaults": ["work"]}
    assert log_in(url)[0] == 0
    assert retinue_json("vault", "list")[0]["sign_ins"] == [url]
    found, _ = await attempt(call("token"), call("expire"), call("token"), **fields)
    assert found == ["You sent [secret]", "Expired.", "You sent [secret]"]

    Path("valid").write_text("")
    async with Runtime() as runtime:
        agent = scripted("worker", call("token"), **fields)
        results = await asyncio.gather(*(runtime.run(agent, "Go.") for _ in range(3)))
    assert [result.output for result in results] == ["You sent [secret]"] * 3
    kept = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert all(Path(name).read_bytes() not in kept for name in ("valid", "renewable"))

    with pytest.raises(TurnFailed, match=f"vaults: .* retinue vault login guarded {url}"):
        await attempt(mcp_servers=fields["mcp_servers"])
    for name in ("valid", "renewable"):
        Path(name).write_text("")
    with pytest.raises(TurnFailed, match=f"Sign in again: retinue vault login work {url}"):
        await attempt(**fields)
    retinue("vault", "remove", "work", url)
    assert "sign_ins" not in retinue_json("vault", "list")[0]


async def test_a_registered_client_signs_in_and_a_refusal_stores_nothing(url):
    port = str(free_port())
    Path("deny").touch()
    code, said = log_in(url)
    assert code and "access_denied" in said and "Traceback" not in said
    assert retinue_json("vault", "list") == []
    Path("deny").unlink()
    assert log_in(url, "--client-id", f"known-{port}", "--port", port)[0] == 0
    server = McpServer(name="guarded", url=url)
    found, _ = await attempt(call("expire"), call("token"), mcp_servers=[server], vaults=["work"])
    assert found[1] == "You sent [secret]"
