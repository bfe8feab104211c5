"""Secrets at rest. A literal one is stored encrypted; a `${VAR}` one is stored as its name."""

import logging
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
    return SEALED + _cipher(_key() or _new_key()).encrypt(text.encode()).decode()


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

    key = _key()
    with suppress(InvalidToken):
        if key:
            return _cipher(key).decrypt(text.removeprefix(SEALED)).decode()
    cause = "was encrypted with another key" if key else f"needs {_key_file()}, which is missing"
    raise DefinitionError(
        f"a stored secret {cause}. Put the old encryption.key back, or set RETINUE_ENCRYPTION_KEY "
        "to its contents. If it is lost, set the secret again. All else is intact.",
        code="SECRET_UNREADABLE",
    )


def copy_key(folder: Path) -> None:
    if key := _key():
        copy = folder / _key_file().name
        copy.touch(0o600)
        copy.write_bytes(key)


def _cipher(key: bytes) -> "Fernet":
    from cryptography.fernet import Fernet

    try:
        return Fernet(key)
    except ValueError:
        raise StoreError(
            "the encryption key is not 32 bytes in URL-safe base64. Check RETINUE_ENCRYPTION_KEY "
            f"and {_key_file()}."
        ) from None


def _key_file() -> Path:
    return Path(settings.home(), "encryption.key")


def _key() -> bytes | None:
    if given := os.environ.get("RETINUE_ENCRYPTION_KEY"):
        return given.encode()
    with suppress(FileNotFoundError):
        return _key_file().read_bytes()
    return None


def _new_key() -> bytes:
    """Only sealing makes one. A mark beside it shows later that there was one."""
    from cryptography.fernet import Fernet

    path = _key_file()
    mark = path.with_name(".had-a-key")
    if mark.exists() and not path.exists():
        logging.getLogger("retinue").warning(
            '%s is missing, so a new key is made. "retinue doctor" lists what the old one sealed.',
            path,
        )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(Fernet.generate_key())
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)  # appears whole, and the first of two racers wins
    mark.touch()
    return path.read_bytes()
