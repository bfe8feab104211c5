"""Reading definitions from files, so that every error names its file and line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from retinue.definitions.agent_files import read_agent_file
from retinue.definitions.base import Definition
from retinue.definitions.bundle import KINDS, Definitions
from retinue.definitions.mcp_files import is_mcp_file, mcp_servers, read_json, read_mcp_file
from retinue.definitions.resources import McpServer
from retinue.definitions.yaml_text import MAX_BYTES, Document, read_yaml
from retinue.errors import DefinitionError, Problem

Locate = Callable[[tuple[str | int, ...]], str]


@dataclass
class Loaded:
    """Definitions as they were read. They are not yet checked against each other."""

    definitions: Definitions = field(default_factory=Definitions)
    warnings: list[str] = field(default_factory=list)
    _places: dict[tuple[str | int, ...], Locate] = field(default_factory=dict)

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
    """Read a YAML or JSON file, a Markdown agent file, or every such file in a folder."""
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if f.suffix.lower() in (".yaml", ".yml", ".md"))
    reader = _Reader()
    for file in files:
        if file.suffix.lower() == ".json" and reader.add_if_servers(file):
            continue
        try:
            with file.open("rb") as stream:
                text = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise DefinitionError([Problem((), f"{error.strerror}.", str(file))]) from None
        if file.suffix.lower() != ".md":
            reader.add_yaml(read_yaml(text, str(file)), file.resolve().parent)
        elif agent := read_agent_file(text, str(file), optional=path.is_dir()):
            reader.add_agent(*agent, file.resolve().parent)
    return reader.loaded()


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

    def add_if_servers(self, file: Path) -> bool:
        """Read an `mcpServers` file, whose other keys are another program's."""
        data = read_json(file)
        keys = set(data) if isinstance(data, dict) else set()
        if found := bool(keys & {"mcpServers", "servers"}) and keys.isdisjoint(KINDS):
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

    def add_agent(
        self, agent: Definition, document: Document, warnings: list[str], folder: Path
    ) -> None:
        self._loaded.warnings += warnings
        self._add("agents", agent, folder, document, ())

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
    fields = ("command", "function", "output_type", "skills", "plugins", "repository", "workspace")
    return any(
        getattr(definition, name, None) for name in (*fields, "readable", "capabilities")
    ) or any(":" in tool for tool in getattr(definition, "tools", ()))
