import os
import secrets
import signal

import pytest
import services
from hypothesis import HealthCheck, settings
from loopback import Server
from services import MCP_SUMS, Service, free_port

from rolebus.logs import logger

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would the processes that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _apart_from_the_user(monkeypatch, tmp_path):
    """No test sees the developer's keys or writes into the checkout, and one that names no model reaches none."""
    for name in [
        name
        for name in os.environ
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_", "OLLAMA_", "ROLEBUS_", "TEMPORAL_", "OTEL_"))
        or name.endswith("_API_KEY")
        if name != "ROLEBUS_CACHE"
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ROLEBUS_MODEL", "no-model-was-scripted")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture(scope="session")
def mcp_url():
    with Service([*MCP_SUMS, port := free_port()], port):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="session")
def broker():
    with services.mosquitto() as started:
        yield started


@pytest.fixture
def room(broker):
    return f"mqtt://127.0.0.1:{broker.port}/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def postgres():
    with services.postgres() as started:
        yield started


@pytest.fixture(scope="session")
def temporal():
    with services.temporal() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgres"])
def each_ledger(request, monkeypatch, _apart_from_the_user):
    """Runs a test on each database. `parts.ledger()` and the command line find the ledger."""
    where = "runs.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_ledger()
    monkeypatch.setenv("ROLEBUS_LEDGER", where)


@pytest.fixture
def logged():
    lines = []
    sink = logger.add(lambda line: lines.append(line.record["message"]))
    yield lines
    logger.remove(sink)


@pytest.fixture
def served(server, monkeypatch):
    """The loopback server, as the model of any process that the test starts."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ROLEBUS_MODEL", "gpt-4o")
    return server
