"""A run from a file, which a test replays."""

import os
from pathlib import Path

from retinue.errors import DefinitionError


class Recording:
    """A file that `retinue record` wrote. Give it to a run as `reuse=`.

    The run then takes every reply, tool result and step from it, with no network and no key, and
    fails at the first difference.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from retinue.engines.reuse.file_text import MAX_BYTES
        from retinue.engines.reuse.files import read_recording

        self.path = Path(path)
        try:
            with self.path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise DefinitionError(f"cannot read the recording {path}: {error.strerror}.") from None
        self.content = read_recording(text, str(path))

    @property
    def task(self) -> str:
        """What the recorded run was first asked."""
        return self.content.sessions[0].first_task

    @property
    def output(self) -> str:
        """What it last answered, as text."""
        outcome = self.content.sessions[0].turns[-1].outcome
        return outcome.output if outcome else ""

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r})"
