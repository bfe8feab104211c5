"""Retinue runs trees of AI agents: durable, visible and bounded.

The names are imported on first use, so that a command which needs none of them starts quickly.
"""

import sys

if sys.platform == "win32":
    raise ImportError(
        "Retinue does not run on Windows itself. Install it inside WSL: `wsl --install`."
    )

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from retinue.core.attachments import File as File
    from retinue.core.events import Reply as Reply
    from retinue.core.interactions import Approve as Approve
    from retinue.core.interactions import Deny as Deny
    from retinue.core.interactions import Interaction as Interaction
    from retinue.core.interactions import Question as Question
    from retinue.core.outcomes import Usage as Usage
    from retinue.core.results import RunResult as RunResult
    from retinue.core.results import TurnFailed as TurnFailed
    from retinue.definitions.agents import Persona as Persona
    from retinue.definitions.agents import Team as Team
    from retinue.definitions.limits import Limits as Limits
    from retinue.definitions.models import ModelDefinition as ModelDefinition
    from retinue.definitions.models import ModelSettings as ModelSettings
    from retinue.definitions.resources import Environment as Environment
    from retinue.definitions.resources import HttpTool as HttpTool
    from retinue.definitions.resources import McpServer as McpServer
    from retinue.definitions.resources import Vault as Vault
    from retinue.engines.workflow.context import WorkflowContext as WorkflowContext
    from retinue.errors import Blocked as Blocked
    from retinue.errors import DefinitionError as DefinitionError
    from retinue.errors import Refused as Refused
    from retinue.errors import RetinueError as RetinueError
    from retinue.errors import Retry as Retry
    from retinue.host.middleware import Middleware as Middleware
    from retinue.host.middleware import RunContext as RunContext
    from retinue.host.middleware import ToolCall as ToolCall
    from retinue.host.middleware import ToolOutput as ToolOutput
    from retinue.library.agent import Agent as Agent
    from retinue.library.orchestration import Orchestration as Orchestration
    from retinue.library.results import RunEvent as RunEvent
    from retinue.library.runtime import Runtime as Runtime
    from retinue.library.session import Session as Session
    from retinue.library.workflow import workflow as workflow
    from retinue.models.protocol import Request as Request
    from retinue.tools.functions import tool as tool
    from retinue.tools.tool import ToolContext as ToolContext
    from retinue.tools.tool import ToolError as ToolError

_MODULES = {
    "Agent": "library.agent",
    "Approve": "core.interactions",
    "Blocked": "errors",
    "DefinitionError": "errors",
    "Deny": "core.interactions",
    "Environment": "definitions.resources",
    "File": "core.attachments",
    "HttpTool": "definitions.resources",
    "Interaction": "core.interactions",
    "Limits": "definitions.limits",
    "McpServer": "definitions.resources",
    "Middleware": "host.middleware",
    "ModelDefinition": "definitions.models",
    "ModelSettings": "definitions.models",
    "Orchestration": "library.orchestration",
    "Persona": "definitions.agents",
    "Question": "core.interactions",
    "Refused": "errors",
    "Reply": "core.events",
    "Request": "models.protocol",
    "RetinueError": "errors",
    "Retry": "errors",
    "RunContext": "host.middleware",
    "RunEvent": "library.results",
    "RunResult": "core.results",
    "Runtime": "library.runtime",
    "Session": "library.session",
    "Team": "definitions.agents",
    "ToolCall": "host.middleware",
    "ToolContext": "tools.tool",
    "ToolError": "tools.tool",
    "ToolOutput": "host.middleware",
    "TurnFailed": "core.results",
    "Usage": "core.outcomes",
    "Vault": "definitions.resources",
    "WorkflowContext": "engines.workflow.context",
    "tool": "tools.functions",
    "workflow": "library.workflow",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module 'retinue' has no attribute {name!r}")
    return getattr(import_module(f"retinue.{_MODULES[name]}"), name)
