import asyncio

import pytest


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between retries, recorded instead of waited for."""
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(
        asyncio, "sleep", lambda seconds, *more: (seconds and asked.append(seconds), sleep(0, *more))[1]
    )
    return asked
