import os

import pytest
from hypothesis import HealthCheck, settings

from tests import loopback_only
from tests.servers import Model, Server, Shop

loopback_only.enforce()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with no settings, keys or proxies from outside."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("REPLAY_") or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def model():
    with Model() as running:
        yield running


@pytest.fixture
def shop():
    with Shop() as running:
        yield running
