"""What applies of the user's and the repository's Claude Code settings.

Restrictions and preferences do. Hooks, grants and variables would act without approval, so a file
is loaded whole only if `setting_sources` names it.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retinue.engines.coding.setup import Setup
from retinue.errors import Refused

PREFERENCES = (
    *("model", "effortLevel", "alwaysThinkingEnabled", "outputStyle", "language"),
    *("attribution", "includeCoAuthoredBy", "includeGitInstructions", "respectGitignore"),
)
RESTRICTIONS = ("deny", "ask")


def inherited(setup: Setup) -> dict[str, Any]:
    """As one settings.json. The nearest file's preference stands, and every restriction."""
    found: dict[str, Any] = {"permissions": {kind: [] for kind in RESTRICTIONS}}
    for file, anchors in _files(setup):
        settings = _read(file)
        found |= {name: settings[name] for name in PREFERENCES if name in settings}
        for kind in RESTRICTIONS:
            for rule in settings.get("permissions", {}).get(kind, ()):
                found["permissions"][kind] += dict.fromkeys(_moved(rule, at) for at in anchors)
    return found


def _files(setup: Setup) -> Iterator[tuple[Path, list[Path]]]:
    """Each, with the folders from which its rules' paths that start with one slash are meant."""
    assert setup.vendor
    scope, usual = setup.turn.scope, setup.vendor.usual_home(setup.turn.plan.environ)
    for home in dict.fromkeys((usual, setup.env.get(setup.vendor.home_variable, usual))):
        yield Path(home, "settings.json"), [Path(home)]
    workspace = Path(scope.workspace)
    top = next((f for f in (workspace, *workspace.parents) if (f / ".git").exists()), workspace)
    projects = dict.fromkeys((top, workspace))
    # A worktree lacks the files that are not committed, such as settings.local.json.
    checkout = Path(scope.git_folder).parent if scope.git_folder else top
    for project in projects:
        places = list(dict.fromkeys((checkout / project.relative_to(top), project)))
        for name in ("settings.json", "settings.local.json"):
            yield from ((place / ".claude" / name, places) for place in places)


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        settings = json.loads(file.read_bytes().strip() or "{}")
        rules = settings.get("permissions", {})
        for kind in RESTRICTIONS:
            listed = rules.get(kind, [])
            if not isinstance(listed, list) or not all(isinstance(rule, str) for rule in listed):
                raise ValueError(f"permissions.{kind} is not a list of rules")
    except (OSError, ValueError, AttributeError) as error:
        raise Refused(f"cannot read the restrictions in {file}: {error}. Mend it.") from None
    return dict(settings)


def _moved(rule: str, anchor: Path) -> str:
    """The rule with the same meaning in a file elsewhere."""
    match = re.fullmatch(r"(Read|Edit|Write)\(/(?!/)(.*)\)", rule)
    return f"{match[1]}(/{os.path.join(anchor, match[2])})" if match else rule
