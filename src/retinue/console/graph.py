"""A team laid out as a graph, from its entry agent on the left."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from retinue.definitions.agents import Persona, Team
from retinue.definitions.bundle import KIND_OF, noun
from retinue.definitions.checks import unknown_tools
from retinue.errors import RetinueError
from retinue.host.plan import Plan
from retinue.tools.selection import outline_tools
from retinue.tools.tool import Tool

WIDTH, HEIGHT, ACROSS, DOWN = 184, 52, 256, 68


@dataclass
class Member:
    name: str
    kind: str
    note: str = ""
    description: str = ""
    enabled: bool = True
    tools: list[Tool] = field(default_factory=list)
    unknown_tools: list[str] = field(default_factory=list)
    fault: str = ""
    is_reached: bool = False
    """Whether relations that are in force lead to it from the entry agent."""
    x: float = 0
    y: float = 0


@dataclass
class Graph:
    members: list[Member]
    edges: list[tuple[str, bool, bool]]
    """An SVG path for each relation, whether it is in force, and whether it is a handoff."""
    width: float
    height: float


def graph(plan: Plan, team: Team, *, detailed: bool) -> Graph:
    """Without `detailed`, it shows no more than the team's own definition does."""
    parents: dict[str, list[str]] = {team.entry_agent: []}
    for relation in team.relations:
        parents.setdefault(relation.source, [])
        parents.setdefault(relation.target, [])
        if not relation.handoff:
            parents[relation.target].append(relation.source)
    _place_holders(team, parents)
    members = {name: _member(plan, team, name, detailed) for name in parents}
    _mark_reached(team, members)
    depths: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
    columns = [[n for n in members if depths[n] == d] for d in range(max(depths.values()) + 1)]
    tallest = max(map(len, columns))
    for depth, column in enumerate(columns):
        column.sort(key=lambda name: min((members[p].y for p in parents[name]), default=0))
        for row, name in enumerate(column):
            members[name].x = depth * ACROSS + 2
            members[name].y = (row + (tallest - len(column)) / 2) * DOWN + 2
    edges = [
        (
            _curve(members[r.source], members[r.target]),
            (r.handoff or team.delegation)
            and members[r.source].is_reached
            and members[r.target].enabled,
            r.handoff,
        )
        for r in team.relations
    ]
    width, height = (len(columns) - 1) * ACROSS + WIDTH, (tallest - 1) * DOWN + HEIGHT
    return Graph([members[name] for c in columns for name in c], edges, width + 4, height + 4)


def _mark_reached(team: Team, members: dict[str, Member]) -> None:
    pending = [team.entry_agent]
    while pending:
        member = members[pending.pop()]
        if member.enabled and not member.is_reached:
            member.is_reached = True
            own = (each for each in team.relations if each.source == member.name)
            pending += [each.target for each in own if each.handoff or team.delegation]


def _place_holders(team: Team, parents: dict[str, list[str]]) -> None:
    """Handoffs may form cycles, so only those that lead to no earlier member shape the layout."""
    for relation in team.relations:
        if not relation.handoff or relation.target == team.entry_agent:
            continue
        earlier, pending = set[str](), [relation.source]
        while pending:
            earlier.add(name := pending.pop())
            pending += set(parents[name]) - earlier
        if not parents[relation.target] and relation.target not in earlier:
            parents[relation.target].append(relation.source)


def _member(plan: Plan, team: Team, name: str, detailed: bool) -> Member:
    found = plan.definitions.index.get(("targets", name))
    kind = KIND_OF[type(found)] if found else "agents"
    member = Member(name, kind, noun(kind))
    if not (found and detailed):
        return member
    member.description = found.description
    try:
        target = plan.definitions.target(name, team)
        if kind == "agents" and (agent := target.agent):
            member.enabled = agent.enabled
            member.note = (
                (agent.model or "inherited model") if agent.engine == "loop" else agent.engine
            )
            member.tools = outline_tools(plan, target)
            persona = plan.definitions.find(Persona, agent.persona)
            for owner in filter(None, (agent, persona)):
                member.unknown_tools += unknown_tools(owner, plan.definitions)
    except RetinueError as error:
        member.fault = str(error)
    return member


def _curve(source: Member, target: Member) -> str:
    x, y, to_x, to_y = source.x + WIDTH, source.y + HEIGHT / 2, target.x - 2, target.y + HEIGHT / 2
    if target.x == source.x:  # a handoff within a column loops out to its left
        y, to_y, out = y + 14, to_y + 14, to_x - 40
        return f"M{source.x} {y}C{out} {y} {out} {to_y} {to_x} {to_y}"
    if target.x < source.x:  # and one that leads back runs below the way there
        x, y, to_x, to_y = source.x, y + 14, target.x + WIDTH + 2, to_y + 14
    middle = (x + to_x) / 2
    return f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}"
