import pytest
from support.daemons import stop_daemons
from support.homes import use_scratch_home
from support.postgres import Postgres
from support.provider import Provider
from support.server import Server

from retinue import Runtime


@pytest.fixture(autouse=True)
def home(tmp_path, tmp_path_factory, monkeypatch):
    user = tmp_path_factory.mktemp("h")
    use_scratch_home(monkeypatch, user, tmp_path)
    yield user / "retinue"
    stop_daemons(user)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch):
    """Runs the test once on each database."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("RETINUE_DATABASE_URL", url)
    return request.param


@pytest.fixture
async def runtime(database):
    async with Runtime() as runtime:
        yield runtime


@pytest.fixture
def provider(monkeypatch):
    """A model server on loopback, which the OpenAI and Anthropic variables point at."""
    with Provider() as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def server(request, provider):
    """On SQLite, or on both databases in a test that also uses `database`."""
    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    with Server() as running:
        yield running
