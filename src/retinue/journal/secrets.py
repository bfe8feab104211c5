"""Secrets at rest. A literal one is stored encrypted; a `${VAR}` one is stored as its name."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from retinue import settings
from retinue.definitions.base import VARIABLE
from retinue.errors import DefinitionError, StoreError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

SEALED = "sealed:"
MASK = "***"
"""Stands for a secret that is not shown. It is stored as it is when the value was never given."""


def seal(text: str) -> str:
    """Encrypt text. It is later revealed exactly, with no variable expanded."""
    return SEALED + _cipher().encrypt(text.encode()).decode()


def protect(text: str) -> str:
    """The storable form of a secret field's value."""
    is_no_secret = text == MASK or VARIABLE.search(text)
    return text if is_no_secret or text.startswith(SEALED) else seal(text)


def reveal(text: str, environ: Mapping[str, str], needed_by: str) -> str:
    """The value to use for a key, address, header or variable."""
    if text.startswith(SEALED):
        return unseal(text)
    if text == MASK:
        raise DefinitionError(f"{needed_by} was imported without one of its secrets. Set it.")

    def expand(match: re.Match[str]) -> str:
        value = environ.get(match[1]) or match[2]
        if value is None:
            raise DefinitionError(f"{needed_by} needs the variable {match[1]}. Set it.")
        return value

    return VARIABLE.sub(expand, text)


def unseal(text: str) -> str:
    from cryptography.fernet import InvalidToken

    try:
        return _cipher().decrypt(text.removeprefix(SEALED)).decode()
    except InvalidToken:
        raise StoreError(
            "a stored secret was encrypted with another key. Set RETINUE_ENCRYPTION_KEY to the "
            "contents of encryption.key in the home that stored it."
        ) from None


def _cipher() -> "Fernet":
    from cryptography.fernet import Fernet

    try:
        return Fernet(os.environ.get("RETINUE_ENCRYPTION_KEY") or _key_file().read_bytes())
    except ValueError:
        raise StoreError(
            "the encryption key is not 32 bytes in URL-safe base64. Check RETINUE_ENCRYPTION_KEY."
        ) from None


def _key_file() -> Path:
    from cryptography.fernet import Fernet

    path = Path(settings.home(), "encryption.key")
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(Fernet.generate_key())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)  # appears whole, and the first of two racers wins
    return path
