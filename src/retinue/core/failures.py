"""An exception of a user's code, in words that may be stored and sent to a model."""

import re
import traceback

from retinue.core.values import storable

_CREDENTIALS = re.compile(
    r"""(?ix)
    ( ://[^\s:/@]{0,200}: ) [^\s]{1,500} (?=@[\w\[])
    | ( (?:password|passwd|pwd|secret|token|api[_-]?key|signature) (?:=|["']\s?[:=]\s?) ["']? )
      [^\s"'&;,)]+
    | ( \b(?:Bearer|Basic)[ ] ) (?=[\w.~+/=-]*[\d=]) [\w.~+/=-]{8,}
    """
)


def without_credentials(text: str) -> str:
    """Libraries quote the addresses, connection strings and headers that they failed with."""
    return _CREDENTIALS.sub(lambda found: f"{found[1] or found[2] or found[3]}[secret]", text)


def summary_of(error: BaseException) -> str:
    return without_credentials(storable(f"{type(error).__name__}: {error}"))


def traceback_of(error: BaseException) -> str:
    return without_credentials(storable("".join(traceback.format_exception(error)).rstrip()))
