"""Having an agent make given tool calls."""

import subprocess

from retinue import Agent
from retinue.testing import ScriptedModel
from support.trees import relay, results


def scripted(name, *calls, **fields):
    """An agent that makes these calls, and answers with their results."""
    return Agent(name, model=ScriptedModel(relay(*calls)), **fields)


async def attempt(*calls, run=None, **fields):
    """The result of each call, and the last request."""
    model = ScriptedModel(relay(*calls, "Done."))
    await Agent("worker", model=model, **fields).run("Go.", **run or {})
    return results(model.requests[-1]), model.requests[-1]


def tool_names(request):
    return {tool.name for tool in request.tools}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    argv = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def repository(folder, files):
    git(write(folder, files), "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")
    return folder
