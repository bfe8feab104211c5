"""The errors that Retinue raises on purpose. Each says what is wrong and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class RetinueError(Exception):
    """`code` is stable, and is what the HTTP API reports."""

    code = "ERROR"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


@dataclass(frozen=True)
class Problem:
    """One fault in a definition. `path` leads to the field and `place` is its file and line."""

    path: tuple[str | int, ...]
    message: str
    place: str = ""

    def __str__(self) -> str:
        where = self.place or ".".join(map(str, self.path))
        if not self.place and self.path:  # the path already ends with the field's name
            return f"{where}: {self.message.removeprefix(f'{self.path[-1]}: ')}"
        return f"{where}: {self.message}" if where else self.message


class DefinitionError(RetinueError):
    """Something declared or configured cannot be run as it stands."""

    code = "INVALID_DEFINITION"

    def __init__(self, problems: str | Iterable[Problem], *, code: str | None = None) -> None:
        self.problems = [Problem((), problems)] if isinstance(problems, str) else list(problems)
        lines = [str(problem) for problem in self.problems[:20]]
        if len(self.problems) > len(lines):
            lines.append(f"and {len(self.problems) - len(lines)} more")
        super().__init__("\n".join(lines), code=code)


class MissingCode(DefinitionError):
    """A definition names Python code that this process does not have."""

    code = "MISSING_CODE"


class Refused(RetinueError):
    """A dispatch, message or answer was not accepted, and nothing changed."""

    code = "REFUSED"


class NotFound(Refused):
    code = "NOT_FOUND"


class Unauthorized(Refused):
    code = "UNAUTHORIZED"


class Forbidden(Refused):
    code = "FORBIDDEN"


class Conflict(Refused):
    code = "CONFLICT"


class Blocked(RetinueError):
    """Raised by middleware. The turn fails with this reason, or else the tool does not run."""

    code = "BLOCKED"


class Retry(RetinueError):
    """Raised by an output validator or a tool. The model is told why, and tries again."""

    code = "RETRY"


class StoreError(RetinueError):
    """The database could not be opened or written. What it acknowledged earlier is intact."""

    code = "STORE_UNAVAILABLE"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest valid name, or else the valid names."""
    names = sorted(known)
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 30 else ""
    return near_miss(word, names) or choices


def near_miss(word: str, known: Iterable[str]) -> str:
    """The same, but only if some name is close."""
    nearest = get_close_matches(word[:200], sorted(known), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def install_command(extra: str) -> str:
    """What adds an extra from where this copy came from. It works in any folder."""
    import json
    from importlib.metadata import distributions
    from urllib.parse import unquote

    recorded = (each.read_text("direct_url.json") for each in distributions(name="retinue"))
    if not (origin := json.loads(next(recorded, None) or "{}")):
        return f'pip install "PATH_TO_CLONE[{extra}]"'
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return f'pip install -e "{unquote(url.removeprefix("file://"))}[{extra}]"'
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f'pip install "retinue[{extra}] @ {url}"'
