import pytest
from support.provider import KEY

from retinue.models.providers import PROVIDERS


@pytest.fixture
def provider(provider, monkeypatch):
    """Stands in for every provider. No cloud library may look for a machine's own credentials."""
    for each in PROVIDERS.values():
        if each.url_variable not in provider.environ:
            monkeypatch.setenv(each.url_variable, provider.url)
            monkeypatch.setenv(each.key_variables[0], KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    return provider
