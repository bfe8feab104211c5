"""Skills, read from folders in Claude Code's layout."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from retinue.definitions.files import read_start
from retinue.definitions.front_matter import split_front_matter
from retinue.errors import DefinitionError, Problem

_COLLECTIONS = (".", "skills", ".claude/skills", ".agents/skills")
_NOT_HONOURED = ("hooks", "model", "agent", "context", "disallowed-tools")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: str
    root: str
    """How far its links may lead: its plugin's folder, or else its own."""
    only_on_request: bool
    """A person starts it with /NAME, and the model may not choose it."""
    instructions: str = field(repr=False)


def read_skills(path: Path, warnings: list[str]) -> list[Skill]:
    """One skill's folder or SKILL.md, or a folder of skills."""
    folder = path.parent if path.name == "SKILL.md" else path
    if (folder / "SKILL.md").is_file():
        return [_skill(folder / "SKILL.md", None, warnings)]
    faults: list[str] = []
    skills = skills_in([folder / each for each in _COLLECTIONS], None, faults)
    if not skills:
        cause = (
            "no SKILL.md here, or in the folders just below" if path.exists() else "no such skill"
        )
        raise DefinitionError("\n".join(faults)) if faults else refusal(f"{cause}.", path)
    warnings += faults
    return skills


def skills_in(folders: Iterable[Path], plugin: Path | None, warnings: list[str]) -> list[Skill]:
    """Each folder is a skill or holds skills. One that cannot be read spares the rest."""
    skills = []
    for folder in folders:
        own = folder / "SKILL.md"
        for file in [own] if own.is_file() else sorted(folder.glob("*/SKILL.md")):
            try:
                skills.append(_skill(file, plugin, warnings))
            except DefinitionError as error:
                warnings.append(f"{error} The skill is left out.")
    return list(dict.fromkeys(skills))


def _skill(file: Path, plugin: Path | None, warnings: list[str]) -> Skill:
    folder = file.parent.resolve()
    root = plugin if plugin and folder.is_relative_to(plugin) else folder
    document, body = split_front_matter(content_within(file, root), str(file))
    head = document.data if document and isinstance(document.data, dict) else {}
    description = head.get("description") or body.partition("\n\n")[0].lstrip("# ")[:1000]
    if not description:
        raise refusal('a skill starts with "description: ..." between two "---" lines.', file)
    for key in _NOT_HONOURED:
        if document and head.get(key):
            warnings.append(f'{document.place((key,))}: "{key}" is not supported and was ignored.')
    return Skill(
        str(head.get("name") or file.parent.name),
        " ".join(f"{description} {head.get('when_to_use') or ''}".split()),
        str(folder),
        str(root),
        str(head.get("disable-model-invocation")).lower() in ("true", "yes", "on", "1"),
        filled(body, CLAUDE_SKILL_DIR=folder, CLAUDE_PLUGIN_ROOT=plugin),
    )


def filled(text: str, **folders: Path | None) -> str:
    """The text with these variables filled in, and every other left as it is."""
    return re.sub(r"\$\{(\w+)\}", lambda match: str(folders.get(match[1]) or match[0]), text)


def content_within(file: Path, root: Path) -> bytes:
    if not file.resolve().is_relative_to(root):
        raise refusal("it is a link that leaves its folder.", file)
    return read_start(file)


def refusal(message: str, path: Path) -> DefinitionError:
    return DefinitionError([Problem((), message, str(path))])
