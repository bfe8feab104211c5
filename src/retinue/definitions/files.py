"""Reading definitions from files, so that every error names its file and line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from retinue.definitions.agent_files import AgentFile, markdown_files, read_agent_file
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KINDS, Definitions
from retinue.definitions.checks import check
from retinue.definitions.mcp_files import (
    is_mcp_file,
    listed_servers,
    mcp_servers,
    read_json,
    read_mcp_file,
)
from retinue.definitions.resources import McpServer
from retinue.definitions.yaml_text import MAX_BYTES, Document, read_yaml
from retinue.errors import DefinitionError, Problem

Locate = Callable[[tuple[str | int, ...]], str]


@dataclass
class Loaded:
    """Definitions as they were read. They are not yet checked against each other."""

    definitions: Definitions = field(default_factory=Definitions)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The fault of each Markdown file that a folder was loaded without. Each is a warning too."""
    _places: dict[tuple[str | int, ...], Locate] = field(default_factory=dict)
    _dispensable: set[str] = field(default_factory=set)
    """The agents that came from a folder's Markdown files."""

    def leave_out(self, error: DefinitionError) -> None:
        self.left_out.append(f"{error} The file is left out.")
        self.warnings.append(self.left_out[-1])

    def usable(self, saved: Definitions) -> "Loaded":
        """Without a folder's Markdown agents that name what does not exist, such as a model."""
        try:
            if self._dispensable:
                check(self.definitions, saved)
            return self
        except DefinitionError as error:
            problems = [each for each in error.problems if each.path[:1] == ("agents",)]
        usable = replace(self, warnings=[*self.warnings], left_out=[*self.left_out])
        usable._places = {key: at for key, at in self._places.items() if key[0] != "agents"}
        agents: list[Definition] = []
        for position, agent in enumerate(self.definitions.agents):
            own = [self._locate(each) for each in problems if each.path[1] == position]
            if own and agent.name in self._dispensable:
                usable.leave_out(DefinitionError(own))
            else:
                usable._places["agents", len(agents)] = self._places["agents", position]
                agents.append(agent)
        others = Definitions.of(self.definitions.each()).model_copy(update={"agents": []})
        usable.definitions = Definitions.of([*others.each(), *agents])
        return usable

    @contextmanager
    def located(self) -> Iterator[None]:
        """Give the problems raised inside their file and line."""
        try:
            yield
        except DefinitionError as error:
            raise type(error)([self._locate(problem) for problem in error.problems]) from None

    def _locate(self, problem: Problem) -> Problem:
        locate = self._places.get(problem.path[:2])
        return replace(problem, place=locate(problem.path[2:])) if locate else problem


def read_path(path: str | Path) -> Loaded:
    """Read a YAML, JSON or Markdown file, or a folder's YAML and all Markdown agents below it."""
    path, reader = Path(path), _Reader()
    if not path.is_dir():
        reader.add_file(path)
        return reader.loaded()
    for file in sorted(path.iterdir()):
        if file.suffix.lower() in (".yaml", ".yml"):
            reader.add_file(file)
    for file in markdown_files(path):
        reader.add_if_agent(file)
    loaded = reader.loaded()
    loaded.warnings += _unread_settings(path)
    if loaded.left_out and not loaded.definitions.index:
        raise DefinitionError("\n".join(loaded.left_out))
    return loaded


def _unread_settings(folder: Path) -> Iterator[str]:
    """Claude Code applies these to the agents beside them."""
    place = folder.resolve()
    project = next((each.parent for each in (place, place.parent) if each.name == ".claude"), place)
    for file in sorted(project.glob(".claude/settings*.json")):
        yield f"{file} gives only its deny and ask rules. Its allow rules and hooks do not apply."
    if (servers := project / ".mcp.json").is_file():
        yield f"{servers} is not read with a folder. To use its servers: retinue apply {servers}"


def read_start(file: Path) -> bytes:
    """Enough of a file to read it, or to tell that it is too large."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise DefinitionError([Problem((), f"{error.strerror}.", str(file))]) from None


def read_text(text: bytes | str, source: str = "body") -> Loaded:
    """Read YAML that has no file, such as a request's body."""
    reader = _Reader()
    reader.add_yaml(read_yaml(text, source), None)
    return reader.loaded()


class _Reader:
    def __init__(self) -> None:
        self._kinds: dict[str, list[Definition]] = {kind: [] for kind in KINDS}
        self._loaded = Loaded()
        self._server_files: dict[Path, list[str]] = {}

    def loaded(self) -> Loaded:
        definitions = Definitions.of(each for kind in self._kinds.values() for each in kind)
        return replace(self._loaded, definitions=definitions)

    def add_file(self, file: Path) -> None:
        if file.suffix.lower() == ".json" and self._add_if_servers(file):
            return
        if file.suffix.lower() != ".md":
            self.add_yaml(read_yaml(read_start(file), str(file)), file.resolve().parent)
        elif read := read_agent_file(read_start(file), str(file), optional=False):
            self._add_agent(read, file)

    def add_if_agent(self, file: Path) -> None:
        """One bad file does not take its folder with it."""
        try:
            if read := read_agent_file(read_start(file), str(file), optional=True):
                self._add_agent(read, file)
                self._loaded._dispensable.add(read.agent.name)
        except DefinitionError as error:
            self._loaded.leave_out(error)

    def add_yaml(self, document: Document, folder: Path | None) -> None:
        data = {} if document.data is None else document.data
        if isinstance(data, dict):  # x- keys are the customary home of anchors
            data = {key: value for key, value in data.items() if not str(key).startswith("x-")}
            self._drop_can_spawn(data.get("agents"), document)
            self._take_servers(data, document, folder)
        try:
            definitions = Definitions.parse(data)
        except DefinitionError as error:
            problems = [replace(p, place=document.place(p.path)) for p in error.problems]
            raise DefinitionError(problems) from None
        for kind in KINDS:
            for position, definition in enumerate(getattr(definitions, kind)):
                self._add(kind, definition, folder, document, (kind, position))

    def _add_if_servers(self, file: Path) -> bool:
        """Read an `mcpServers` file, whose other keys are another program's."""
        data = read_json(file)
        if found := listed_servers(data) is not None and data.keys().isdisjoint(KINDS):
            self._servers_in(file)
        return found

    def _servers_in(self, file: Path) -> list[str]:
        if (key := file.resolve()) not in self._server_files:
            servers = read_mcp_file(file, self._loaded.warnings)
            self._server_files[key] = [server.name for server in servers]
            self._add_servers(servers, str(file))
        return self._server_files[key]

    def _add_servers(self, servers: list[McpServer], place: str) -> None:
        for server in servers:
            self._loaded._places["mcp_servers", len(self._kinds["mcp_servers"])] = lambda _: place
            self._kinds["mcp_servers"].append(server)

    def _take_servers(self, data: dict[str, Any], document: Document, folder: Path | None) -> None:
        """Replace an `mcpServers` key, and the paths of such files, with their servers."""
        if "mcpServers" in data:
            place, warnings = document.place(("mcpServers",)), self._loaded.warnings
            self._add_servers(mcp_servers(data.pop("mcpServers"), place, folder, warnings), place)
        agents = data.get("agents")
        for owner in (data, *(agents if isinstance(agents, list) else ())) if folder else ():
            listed = owner.get("mcp_servers") if isinstance(owner, dict) else None
            if isinstance(listed := [listed] if is_mcp_file(listed) else listed, list):
                owner["mcp_servers"] = [each for each in listed if not is_mcp_file(each)]
                for path in filter(is_mcp_file, listed):
                    names = self._servers_in(Path(folder or "", Path(path).expanduser()))
                    owner["mcp_servers"] += [] if owner is data else names

    def _add_agent(self, read: AgentFile, file: Path) -> None:
        servers = [server for server in read.servers if server not in self._kinds["mcp_servers"]]
        for kind, new in (("agents", [read.agent]), ("mcp_servers", servers)):
            names = {each.name for each in new}
            for position, other in enumerate(self._kinds[kind]):
                if other.name in names:
                    first = self._loaded._places[kind, position](())
                    message = f'"{other.name}" is already defined at {first}. Rename one.'
                    raise DefinitionError([Problem((), message, str(file))])
        self._loaded.warnings += read.warnings
        if read.delegates:
            self._loaded.warnings.append(
                f"{read.document.place(('tools',))}: left out Task and Agent. Here an agent "
                "delegates by the relations of a team."
            )
        self._add_servers(servers, str(file))
        self._add("agents", read.agent, file.resolve().parent, read.document, ())

    def _add(
        self,
        kind: str,
        definition: Definition,
        folder: Path | None,
        document: Document,
        prefix: tuple[str | int, ...],
    ) -> None:
        if folder and "folder" in type(definition).model_fields and _names_paths(definition):
            chosen = folder / (getattr(definition, "folder", None) or "")
            definition = definition.model_copy(update={"folder": str(chosen)})
        position = len(self._kinds[kind])
        self._loaded._places[kind, position] = lambda path: document.place((*prefix, *path))
        self._kinds[kind].append(definition)

    def _drop_can_spawn(self, agents: Any, document: Document) -> None:
        for position, agent in enumerate(agents if isinstance(agents, list) else ()):
            if isinstance(agent, dict) and "can_spawn" in agent:
                del agent["can_spawn"]
                self._loaded.warnings.append(
                    f"{document.place(('agents', position, 'can_spawn'))}: can_spawn is read-only "
                    "and was ignored. Only a team's relations allow delegation."
                )


def _names_paths(definition: Definition) -> bool:
    """Whether a definition has anything that resolves from its file's folder."""
    fields: tuple[str, ...] = (
        "command",
        "function",
        "output_type",
        "skills",
        "plugins",
        "repository",
        "workspace",
    )
    fields += ("readable", "capabilities", "middleware", "prompt_functions", "output_validator")
    return any(getattr(definition, name, None) for name in fields) or any(
        ":" in tool for tool in getattr(definition, "tools", ())
    )
