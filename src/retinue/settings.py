"""Settings that come from the environment. Imported by every command, so it stays light."""

import os


def home() -> str:
    """The folder that holds the store, the encryption key and the daemon's socket."""
    if chosen := os.environ.get("RETINUE_HOME"):
        return os.path.abspath(os.path.expanduser(chosen))
    from platformdirs import user_data_dir

    return user_data_dir("retinue")


def app() -> str:
    return os.environ.get("RETINUE_APP") or "default"


def takeover_seconds() -> float:
    """How long a worker may be silent before its turns go to others."""
    return _seconds("RETINUE_TAKEOVER_SECONDS", default=10, least=1)


def drain_seconds() -> float:
    """How long a server or a worker that is told to end waits for its tool calls."""
    return _seconds("RETINUE_DRAIN_SECONDS", default=5, least=0)


def _seconds(name: str, *, default: int, least: int) -> float:
    given = os.environ.get(name) or str(default)
    if not given.isdecimal() or not least <= int(given) <= 3600:
        raise ValueError(f'{name} must be from {least} to 3600, not "{given}".')
    return float(given)


def database_url() -> str:
    return os.environ.get("RETINUE_DATABASE_URL") or f"sqlite:///{home()}/retinue.db"
