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
    from retinue.core.results import NeedsInput as NeedsInput
    from retinue.core.results import RunResult as RunResult
    from retinue.core.results import TurnFailed as TurnFailed
    from retinue.core.views import AssistantMessage as AssistantMessage
    from retinue.core.views import ToolMessage as ToolMessage
    from retinue.core.views import UserMessage as UserMessage
    from retinue.definitions.agents import Persona as Persona
    from retinue.definitions.agents import Team as Team
    from retinue.definitions.limits import BudgetDefinition as BudgetDefinition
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
    from retinue.library.blocking import BlockingRuntime as BlockingRuntime
    from retinue.library.blocking import BlockingSession as BlockingSession
    from retinue.library.events import Finished as Finished
    from retinue.library.events import HandedOff as HandedOff
    from retinue.library.events import InputNeeded as InputNeeded
    from retinue.library.events import PartialOutput as PartialOutput
    from retinue.library.events import RunEvent as RunEvent
    from retinue.library.events import TextDelta as TextDelta
    from retinue.library.events import TextWithdrawn as TextWithdrawn
    from retinue.library.events import ToolCalled as ToolCalled
    from retinue.library.events import ToolReturned as ToolReturned
    from retinue.library.orchestration import Orchestration as Orchestration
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
    "AssistantMessage": "core.views",
    "Blocked": "errors",
    "BlockingRuntime": "library.blocking",
    "BlockingSession": "library.blocking",
    "BudgetDefinition": "definitions.limits",
    "DefinitionError": "errors",
    "Deny": "core.interactions",
    "Environment": "definitions.resources",
    "File": "core.attachments",
    "Finished": "library.events",
    "HandedOff": "library.events",
    "HttpTool": "definitions.resources",
    "InputNeeded": "library.events",
    "Interaction": "core.interactions",
    "Limits": "definitions.limits",
    "McpServer": "definitions.resources",
    "Middleware": "host.middleware",
    "ModelDefinition": "definitions.models",
    "ModelSettings": "definitions.models",
    "NeedsInput": "core.results",
    "Orchestration": "library.orchestration",
    "PartialOutput": "library.events",
    "Persona": "definitions.agents",
    "Question": "core.interactions",
    "Refused": "errors",
    "Reply": "core.events",
    "Request": "models.protocol",
    "RetinueError": "errors",
    "Retry": "errors",
    "RunContext": "host.middleware",
    "RunEvent": "library.events",
    "RunResult": "core.results",
    "Runtime": "library.runtime",
    "Session": "library.session",
    "Team": "definitions.agents",
    "TextDelta": "library.events",
    "TextWithdrawn": "library.events",
    "ToolCall": "host.middleware",
    "ToolCalled": "library.events",
    "ToolContext": "tools.tool",
    "ToolError": "tools.tool",
    "ToolMessage": "core.views",
    "ToolOutput": "host.middleware",
    "ToolReturned": "library.events",
    "TurnFailed": "core.results",
    "Usage": "core.outcomes",
    "UserMessage": "core.views",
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
    if (module := f"retinue.{_MODULES[name]}") not in sys.modules:
        from retinue.host.garbage import collecting_once

        with collecting_once():
            import_module(module)
    return getattr(import_module(module), name)
