"""These tests run real coding agents, so they run in a second pytest that cannot reach far.

It has a network of its own with only loopback, none of our variables, and an empty home. We hand
it one test at a time, and pass its reports on as ours.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.programs import need
from support.programs_provider import ProgramsProvider

HERE = Path(__file__).parent
CHANNEL = os.environ.get("ISOLATED_CHANNEL")


class Isolated:
    def __init__(self, config):
        ours, theirs = socket.socketpair()
        self.config, self.channel = config, ours.makefile("rw")
        self.home = tempfile.TemporaryDirectory()
        env = {"HOME": self.home.name, "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        env |= {"CI": os.environ.get("CI", ""), "ISOLATED_CHANNEL": str(theirs.fileno())}
        inside = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
        self.process = subprocess.Popen(
            [*inside, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(HERE)],
            env=env,
            cwd=config.rootpath,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        ours.close()
        theirs.close()
        config.add_cleanup(self.close)

    def reports(self, item):
        print(item.nodeid, file=self.channel, flush=True)
        hook = self.config.hook
        for data in json.loads(self.channel.readline()):
            report = hook.pytest_report_from_serializable(config=self.config, data=data)
            if isinstance(report.longrepr, list):  # why it was skipped
                report.longrepr = tuple(report.longrepr)
            yield report

    def close(self):
        self.channel.close()
        self.process.wait()
        self.home.cleanup()


ISOLATED = pytest.StashKey[Isolated]()


def pytest_itemcollected(item):
    if not CHANNEL:  # the other pytest keeps the time
        item.add_marker(pytest.mark.timeout(0))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if CHANNEL or HERE not in item.path.parents or not shutil.which("bwrap"):
        return None
    if ISOLATED not in item.config.stash:
        item.config.stash[ISOLATED] = Isolated(item.config)
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in item.config.stash[ISOLATED].reports(item):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


class Reports(list):
    __hash__ = object.__hash__

    def pytest_runtest_logreport(self, report):
        self.append(report)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if not CHANNEL:
        return None
    config, items = session.config, {item.nodeid: item for item in session.items}
    config.pluginmanager.register(reports := Reports())
    line = socket.socket(fileno=int(CHANNEL))
    line.set_inheritable(False)
    with line, line.makefile("r") as wanted:
        for name in wanted:
            config.hook.pytest_runtest_protocol(item=items[name.rstrip("\n")], nextitem=None)
            data = [
                config.hook.pytest_report_to_serializable(config=config, report=r) for r in reports
            ]
            line.sendall(json.dumps(data).encode() + b"\n")
            reports.clear()
    return True


@pytest.fixture(autouse=True)
def models(home, monkeypatch):
    """A model server, which the programs' variables point at."""
    need(CHANNEL, "bubblewrap")
    need(all(map(find_spec, ("claude_agent_sdk", "codex_cli_bin", "acp"))), "a coding extra")
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with ProgramsProvider() as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["claude", "codex"])
def engine(request):
    return request.param
