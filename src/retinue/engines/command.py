"""Any program as an agent. It reads its prompt, and reports with `retinue session return`."""

import os
import shlex

from retinue.core.events import Log, Message, TurnStarted, printed
from retinue.core.outcomes import Outcome
from retinue.core.records import Scope
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.bundle import Target
from retinue.engines import programs
from retinue.errors import DefinitionError, Refused
from retinue.host.access import explicit_return
from retinue.host.plan import Plan
from retinue.host.turn import Turn
from retinue.journal.secrets import reveal

PARTIAL_CHARACTERS = 4000
_UNUSED = ("model", "system_prompt", "persona", "tools", "mcp_servers", "skills", "plugins")


def check(plan: Plan, target: Target, scope: Scope) -> None:
    agent = target.agent
    assert agent
    if not agent.command:
        raise DefinitionError('the command engine needs an agent with a "command". Save one.')
    if unused := [name for name in _UNUSED if getattr(agent, name)]:
        raise DefinitionError(f'"{agent.name}" runs a command, so it takes no {unused[0]}.')
    if agent.options not in ({}, {"idempotent": True}, {"idempotent": False}):
        raise DefinitionError(f'the only option of "{agent.name}" is idempotent: true or false.')
    _variables(plan, agent)


async def run(turn: Turn) -> Outcome:
    agent = turn.target.agent
    assert agent
    replays = bool(agent.options.get("idempotent"))
    if returned := explicit_return(turn):
        return returned
    if programs.was_started(turn):
        if not replays:
            return Outcome("hangup", _printed(turn), programs.VANISHED)
        turn.log(Log("warning", "its process ended when the runtime did, so it starts over."))
    if turn.row.spec.attachments:
        raise Refused(f'"{agent.name}" runs a command, so it takes no images or files.')

    files = _files_beside(agent)
    argv, prompt = [files.get(word, word) for word in agent.command], _prompt(turn)
    dispatcher = await programs.dispatcher_engine(turn)
    declared = turn.session.team or dispatcher in ("orchestration", "workflow")
    if dispatcher and not declared:
        await programs.gate(turn, dispatcher, {"command": shlex.join(argv), "input": prompt})
    elif dispatcher and turn.scope.permission_mode == "read-only" != agent.permission_mode:
        raise Refused("denied: the session that started it is read-only.")

    program = programs.Command(
        argv, prompt, _variables(turn.plan, agent), [*files.values()], replays
    )
    code = await programs.run_program(turn, program)
    if returned := explicit_return(turn):
        return returned
    if code:
        return programs.ending(code, _printed(turn))
    error = 'it exited without running: retinue session return --finish "RESULT"'
    return Outcome("failed-unreturned", _printed(turn), error)


def _prompt(turn: Turn) -> str:
    """The task and any mail. A retry gets what the attempt before it got."""
    texts: list[str] = []
    retry = False
    for event in reversed(turn.events):
        if isinstance(event, Message) and event.source == "runtime":
            retry = True
        elif isinstance(event, Message):
            texts.append(event.text)
        elif isinstance(event, TurnStarted):
            if not retry:
                break
            retry = False
    return "\n\n".join(reversed(texts))


def _printed(turn: Turn) -> str:
    return printed(turn.events[turn.start :])[-PARTIAL_CHARACTERS:]


def _files_beside(agent: AgentDefinition) -> dict[str, str]:
    """The words of the command that name a file beside its definition, and where each is."""
    if not agent.folder:
        return {}
    program, *arguments = agent.command
    words = [program, *arguments] if os.sep in program else arguments
    paths = {word: os.path.abspath(os.path.join(agent.folder, word)) for word in words}
    return {w: path for w, path in paths.items() if not os.path.isabs(w) and os.path.isfile(path)}


def _variables(plan: Plan, agent: AgentDefinition) -> dict[str, str]:
    return {name: reveal(text, plan.environ, f'"{agent.name}"') for name, text in agent.env.items()}
