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
    given = os.environ.get("RETINUE_TAKEOVER_SECONDS") or "10"
    if not given.isdecimal() or not 1 <= int(given) <= 3600:
        raise ValueError(f'RETINUE_TAKEOVER_SECONDS must be from 1 to 3600, not "{given}".')
    return float(given)


def database_url() -> str:
    return os.environ.get("RETINUE_DATABASE_URL") or f"sqlite:///{home()}/retinue.db"
