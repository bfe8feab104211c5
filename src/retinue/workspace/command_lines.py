"""What a shell would run for a command line, as far as that can be known without running it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser
MAX_CHARACTERS = 100_000
"""A longer line is not parsed, so nothing is known of it."""

_QUOTED = r"""\\[^\n]|'[^']*'|"(?:[^"\\$`]|\\[^\n$`])*\""""
_BARE = r"[^\s\x00-\x1f'\"\\$`<>(){};&|]"
_WORD = re.compile(rf"(?!#)(?:{_BARE}|{_QUOTED})+")
_GAP = re.compile(rb"[ \t]+(?:\\\n[ \t]*)*")
_HARMLESS_REDIRECT = re.compile(rb"[12]?>&[12]|(?:[12&]?>|<) ?/dev/null")
_STRUCTURE = ("program", "list", "pipeline", "redirected_statement", "&&", "||", "|", ";")


@dataclass(frozen=True)
class Word:
    text: str | None
    """Without its quotes. None if only the shell can tell, as for a variable."""
    is_glob: bool = False
    """The shell replaces it with names of files, or its ~ with a home."""


@dataclass
class CommandLine:
    commands: list[list[Word]] = field(default_factory=list)
    """At any depth, also inside substitutions and loops."""
    inputs: list[Word] = field(default_factory=list)
    outputs: list[Word] = field(default_factory=list)
    """The files that it redirects from and to."""
    is_plain: bool = True
    """It does nothing but run `commands`, in lists and pipelines, and all their words are known."""
    is_understood: bool = True
    """Otherwise it may run commands that are not listed."""


def parse(text: str) -> CommandLine:
    if len(text) > MAX_CHARACTERS:
        return CommandLine(is_plain=False, is_understood=False)
    source = text.encode(errors="replace")
    root = _parser().parse(source).root_node
    line = CommandLine(is_understood=not root.has_error)
    for node in _nodes(root):
        if node.type == "command":
            parts = [each for each in node.children if not each.type.endswith("_redirect")]
            line.commands.append(list(map(_word, parts)))
            line.is_understood &= _are_apart(node.children, source)
        elif node.type == "file_redirect" and not _HARMLESS_REDIRECT.fullmatch(node.text or b""):
            file, *rest = node.children_by_field_name("destination") or [node]
            is_input = any(each.type == "<" for each in node.children)
            (line.inputs if is_input else line.outputs).append(_word(file))
            line.is_understood &= not rest  # which are really the command's arguments
    known = all(word.text is not None for words in line.commands for word in words)
    line.is_plain = line.is_understood and known and _only_joins_commands(root, source)
    return line


def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _nodes(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def _word(node: "Node") -> Word:
    text = (node.text or b"").decode(errors="replace")
    if not _WORD.fullmatch(text):
        return Word(None)
    unquoted = re.sub(_QUOTED, "", text)
    return Word(shlex.split(text)[0], bool(re.search(r"[*?\[]|(?:^|[=:])~", unquoted)))


def _are_apart(words: list["Node"], source: bytes) -> bool:
    """The parser passes over some characters at which a shell joins words or ends a command."""
    return all(_GAP.fullmatch(source[a.end_byte : b.start_byte]) for a, b in pairwise(words))


def _only_joins_commands(root: "Node", source: bytes) -> bool:
    """Every byte must be accounted for: by a command, an operator between commands, or a blank."""
    pending, position, last = [root], 0, ";"
    while pending:
        node = pending.pop()
        if node.type in _STRUCTURE and node.children:
            pending += reversed(node.children)
            continue
        gap = source[position : node.start_byte]
        if node.type == "command":
            fits = not any(each.type.endswith("_redirect") for each in node.children)
            fits &= last in _STRUCTURE or b"\n" in gap
        elif node.type == "file_redirect":
            fits = bool(_HARMLESS_REDIRECT.fullmatch(node.text or b"") and _GAP.fullmatch(gap))
        else:
            fits = node.type in _STRUCTURE
        if not fits or gap.replace(b" \\\n", b"").strip(b" \t\n"):
            return False
        position, last = node.end_byte, node.type
    return not source[position:].strip(b" \t\n")
