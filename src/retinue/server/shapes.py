"""The bodies of answers about sessions, for validation and the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from retinue.journal.events import OutcomeKind
from retinue.journal.records import State


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    requests: int
    usd: float | None


class Question(BaseModel):
    id: str
    label: str
    type: Literal["text", "select", "multiselect"]
    options: list[str]
    required: bool


class Interaction(BaseModel):
    interaction_id: str
    kind: Literal["approval", "form"]
    session_id: str
    root_id: str
    path: list[str] = Field(description="The agents from the root down to the one that asks.")
    prompt: str
    tool: str | None
    call_id: str | None
    arguments: dict[str, Any] | None
    questions: list[Question]
    created: float
    deadline: float | None


class SessionSummary(BaseModel):
    session_id: str
    id: str
    parent_id: str | None
    root_id: str
    depth: int
    target: str
    agent: str
    kind: str
    engine: str
    title: str
    user: str | None
    state: State
    turns: int
    started_at: float
    ended_at: float | None
    outcome: OutcomeKind | None
    error: str | None
    summary: str
    usage: Usage
    total: Usage = Field(description="With all its child runs.")


class Session(SessionSummary):
    pending_interactions: list[Interaction]


class ChildRun(BaseModel):
    child_run_id: str
    parent_child_run_id: str | None
    depth: int
    agent: str
    engine: str
    status: State
    outcome: OutcomeKind | None
    error: str | None
    description: str
    summary: str
    usage: Usage
    operations: list[Literal["stop"]]
    started_at: float
    ended_at: float | None


class ChildRuns(BaseModel):
    session_id: str
    child_runs: list[ChildRun]


class ToolCall(BaseModel):
    call_id: str
    tool: str
    arguments: dict[str, Any]


class Message(BaseModel):
    seq: int
    turn: int
    time: float
    role: Literal["user", "assistant", "tool"]
    content: str
    images: list[str] = []
    source: str | None = Field(None, description="Of input: user, parent, child, room or runtime.")
    sender: str | None = None
    reasoning: str = ""
    model: str = ""
    tool_calls: list[ToolCall] = []
    call_id: str | None = None
    tool: str | None = None
    error: bool = False
    data: Any = None


class Accepted(BaseModel):
    status: Literal["accepted"]


ACCEPTED = Accepted(status="accepted")
