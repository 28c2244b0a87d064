import pytest


@pytest.fixture
def served(server, monkeypatch):
    """The loopback server, as the command's model."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ROLEBUS_MODEL", "gpt-4o")
    return server
