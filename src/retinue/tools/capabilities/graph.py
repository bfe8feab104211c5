"""The tools that read a knowledge graph."""

from collections.abc import Callable
from typing import Any

from pydantic import Field, JsonValue

from retinue.core.values import to_json
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.graphs import Entity, Graph, GraphConfig, Key
from retinue.errors import suggestion
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in

PAGE = 25
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "contains": lambda have, want: str(want).casefold() in str(have).casefold(),
    "gt": lambda have, want: have > want,
    "gte": lambda have, want: have >= want,
    "lt": lambda have, want: have < want,
    "lte": lambda have, want: have <= want,
}


class _List(Arguments):
    """List the entities of one type in your knowledge graph. With no type, list the types."""

    type: str = ""
    filter: dict[str, JsonValue] = Field(
        {}, description='Field to value, or to {"contains"|"gt"|"gte"|"lt"|"lte": value}.'
    )
    offset: int = Field(0, ge=0)


class _Get(Arguments):
    """Get one entity of your knowledge graph."""

    type: str
    id: str | int


class _Follow(_Get):
    """Get the entities that one entity refers to, and those that refer to it."""

    field: str = Field("", description="Only the links through this field.")
    offset: int = Field(0, ge=0)


def graph_tools(agent: AgentDefinition, config: GraphConfig) -> list[Tool]:
    name = config.graph or agent.name
    loaded = [Graph(config)] if config.entity_types else []

    async def load(ctx: ToolContext) -> Graph:
        if not loaded:  # once for each tree
            stored = await ctx.turn.read(lambda tx: tx.graphs.find(ctx.turn.session.app, name))
            if not stored:
                raise ToolError(
                    f'No graph "{name}" is stored. Load one: retinue knowledge graph {name} FILE'
                )
            loaded.append(Graph(stored))
        return loaded[0]

    async def listing(ctx: ToolContext, arguments: _List) -> Output:
        graph = await load(ctx)
        if not arguments.type:
            counted = {
                k: {"count": len(graph.entities.get(k, ())), "schema": s}
                for k, s in graph.types.items()
            }
            return Output(to_json(counted))
        _require_fields(graph, arguments.type, list(arguments.filter))
        entities = graph.entities.get(arguments.type, [])
        wanted = arguments.filter.items()
        return _page(
            [e for e in entities if all(_fits(e.get(f), v) for f, v in wanted)], arguments.offset
        )

    async def get(ctx: ToolContext, arguments: _Get) -> Output:
        return Output(to_json(_entity(await load(ctx), (arguments.type, str(arguments.id)))))

    async def follow(ctx: ToolContext, arguments: _Follow) -> Output:
        graph, key = await load(ctx), (arguments.type, str(arguments.id))
        links = [("out", *link) for link in graph.links(key[0], _entity(graph, key))]
        links += [("in", *link) for link in graph.referrers.get(key, ())]
        found = [
            {
                "direction": direction,
                "field": field,
                "type": other[0],
                "entity": graph.by_key[other],
            }
            for direction, field, other in links
            if arguments.field in ("", field)
        ]
        return _page(found, arguments.offset)

    calls: dict[str, Any] = {
        "list": (_List, listing),
        "get": (_Get, get),
        "follow": (_Follow, follow),
    }
    tools = [
        built_in(f"graph_{verb}", *call, idempotent=True, read_only=True)
        for verb, call in calls.items()
    ]
    for tool in tools:
        tool.origin = f"{tool.name} of {name}"
    return tools


def _require_fields(graph: Graph, kind: str, names: list[str]) -> None:
    if kind not in graph.types:
        raise ToolError(f'No entity type "{kind}".{suggestion(kind, graph.types)}')
    known = (
        {*graph.fields(kind), *(key for e in graph.entities.get(kind, ()) for key in e)}
        if names
        else ()
    )
    for name in names:
        if name not in known:
            raise ToolError(f'{kind} has no field "{name}".{suggestion(name, known)}')


def _entity(graph: Graph, key: Key) -> Entity:
    _require_fields(graph, key[0], [])
    if key not in graph.by_key:
        raise ToolError(f'No {key[0]} has the id "{key[1]}". Find it with graph_list.')
    return graph.by_key[key]


def _fits(have: Any, want: Any) -> bool:
    if not isinstance(want, dict):
        return bool(have == want or (isinstance(have, list) and want in have))
    for name in want.keys() - _COMPARISONS.keys():
        raise ToolError(f'No comparison "{name}".{suggestion(name, _COMPARISONS)}')
    try:
        return have is not None and all(
            _COMPARISONS[name](have, value) for name, value in want.items()
        )
    except TypeError:
        raise ToolError(f"Cannot compare {have!r} by {to_json(want)}.") from None


def _page(items: list[Any], offset: int) -> Output:
    more = {"next_offset": offset + PAGE} if offset + PAGE < len(items) else {}
    return Output(to_json({"total": len(items), "items": items[offset : offset + PAGE]} | more))
