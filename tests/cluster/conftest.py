import secrets

import pytest
from commands import background

from rolebus.cluster import Cluster


@pytest.fixture
def queue():
    return secrets.token_hex(4)


@pytest.fixture
def cluster(postgres, temporal, queue, monkeypatch):
    """Commands find the same ledger and Temporal."""
    monkeypatch.setenv("ROLEBUS_LEDGER", url := postgres.new_ledger())
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    return Cluster(url, queue=queue, heartbeat_seconds=3)


@pytest.fixture
def start():
    with background() as starting:
        yield starting
