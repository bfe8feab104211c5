"""The real opencode, as an ACP agent on the tests' model server."""

import json
import sys
from pathlib import Path

from retinue import Agent
from support.programs import need

OPENCODE = Path(sys.prefix, "node_modules/opencode-linux-x64/bin/opencode")


def opencode(models, permission, **fields):
    need(OPENCODE.exists(), "opencode")
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{models.url}/v1", "apiKey": "made-up"},
        "models": {name: {"limit": {"context": 100_000, "output": 4000}} for name in "mn"},
    }
    config = {"model": "fake/m", "provider": {"fake": provider}, "permission": permission}
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS")
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
    env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    return Agent("open", engine="acp", command=[str(OPENCODE), "acp"], env=env, **fields)
