import pytest
from support.batch_provider import BatchProvider

from retinue.host import batch_following, batches


@pytest.fixture
def provider(monkeypatch):
    """It also has the batch APIs, which this process asks without long pauses."""
    monkeypatch.setattr(batches, "QUIET_SECONDS", 0.4)
    monkeypatch.setattr(batch_following, "FIRST_POLL_SECONDS", 0.02)
    monkeypatch.setattr(batch_following, "LAST_POLL_SECONDS", 0.1)
    monkeypatch.setattr(batch_following, "ARRIVAL_SECONDS", 0.1)
    with BatchProvider() as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        yield server
