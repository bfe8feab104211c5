"""YAML 1.2 text, with the line of every value and limits on what it may expand to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import Reader

from retinue.errors import DefinitionError, Problem

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 40
MAX_VALUES = 200_000
MAX_EXPANDED_CHARACTERS = 10 * MAX_BYTES

_SPELLINGS = {
    "teams": "schemas",
    "model": "model_name",
    "system_prompt": "system",
    "source": "from",
    "target": "to",
}


class _Constructor(SafeConstructor):
    """No field holds a date, so `api_version: 2024-10-21` stays the text that was typed."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


@dataclass(frozen=True)
class Document:
    source: str
    data: Any
    node: Node | None
    first_line: int = 1

    def place(self, path: Sequence[str | int]) -> str:
        """`file:line` of the value at `path`, or of the nearest enclosing one."""
        node = self.node
        line = node.start_mark.line if node else 0
        for step in path:
            if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
                marked = node = node.value[step]
            elif isinstance(node, MappingNode):
                names = (step, _SPELLINGS.get(str(step)))
                pairs = [pair for pair in node.value if pair[0].value in names]
                if not pairs:
                    break
                marked, node = pairs[-1]
            else:
                break
            line = marked.start_mark.line
        return f"{self.source}:{line + self.first_line}"


def read_yaml(text: bytes | str, source: str, first_line: int = 1) -> Document:
    def refusal(message: str, line: int | None = None) -> DefinitionError:
        place = source if line is None else f"{source}:{line + first_line}"
        return DefinitionError([Problem((), message, place)])

    if len(text) > MAX_BYTES:
        raise refusal(f"larger than the limit of {MAX_BYTES // 2**20} MB. Split it into files.")
    # Parsing is slow, so a text that is plainly too dense is refused by its punctuation.
    raw = text if isinstance(text, bytes) else text.encode(errors="replace")
    if sum(map(raw.count, (b",", b": ", b"- ", b"-\n", b":\n"))) > MAX_VALUES:
        raise refusal(f"it passes the limit of {MAX_VALUES:,} values. Split it into files.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        node = yaml.compose(text)
        if node and (excess := _excess(node)):
            raise refusal(excess)
        data = yaml.constructor.construct_document(node) if node else None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise refusal(_explain(error), mark.line if mark else None) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise refusal(_unreadable(error)) from None
    return Document(source, data, node, first_line)


def decoded(content: bytes, source: str) -> str:
    """A file's text as `read_yaml` takes it, whether or not that is valid YAML."""
    try:
        return content.decode(Reader(content).encoding or "utf-8").removeprefix("\ufeff")
    except YAMLError as error:
        raise DefinitionError([Problem((), _unreadable(error), source)]) from None


def _unreadable(error: Exception) -> str:
    return f"not readable as YAML: {str(error).splitlines()[0]}. Save it as UTF-8 text."


def _explain(error: MarkedYAMLError) -> str:
    """The parser's complaint without the quoted lines and values, which may hold a key."""
    cause = str(error.problem).partition(" with value")[0]
    if "max_depth" in cause:
        return f"nested deeper than the limit of {MAX_DEPTH} levels."
    hints = {
        "\\t": "Indent with spaces, not tabs.",
        "mapping values": 'Check the indentation, and quote text that contains ": ".',
        "duplicate key": "Keep one of them.",
        "another document": 'Remove the "---" between the parts.',
    }
    hint = next(
        (hint for clue, hint in hints.items() if clue in cause), "Check the line above too."
    )
    return f"not valid YAML: {cause}. {hint}"


def _excess(root: Node) -> str | None:
    """Aliases share nodes, so a small text can stand for a huge or endless document."""
    pending, values, characters = [(root, 0)], 0, 0
    while pending:
        node, depth = pending.pop()
        values += 1
        if depth > MAX_DEPTH:
            return f"nested deeper than the limit of {MAX_DEPTH} levels."
        if values > MAX_VALUES or characters > MAX_EXPANDED_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or 20 MB"
            return f"with its aliases expanded, it passes the limit of {limit}."
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif isinstance(node, MappingNode):
            pending += [(part, depth + 1) for pair in node.value for part in pair]
        else:
            pending += [(item, depth + 1) for item in node.value]
    return None
