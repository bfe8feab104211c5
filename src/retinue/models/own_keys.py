"""A tree's own provider keys. They travel among its variables, with one more that names them."""

from collections.abc import Mapping

from retinue.models.providers import KEY_VARIABLES

NAMES = "RETINUE_OWN_KEYS"
_CREDENTIALS = KEY_VARIABLES | {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
    "GOOGLE_APPLICATION_CREDENTIALS",
}


def with_own_keys(environ: Mapping[str, str], keys: Mapping[str, str]) -> dict[str, str]:
    """The variables, with these keys in place of all of their own."""
    kept = {name: value for name, value in environ.items() if name not in _CREDENTIALS}
    return {**kept, **keys, NAMES: " ".join(keys)}


def own_keys(environ: Mapping[str, str]) -> dict[str, str] | None:
    """None unless the variables are those of a tree with its own keys."""
    if NAMES not in environ:
        return None
    return {name: environ[name] for name in environ[NAMES].split() if name in environ}
