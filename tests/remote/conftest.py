import asyncio
import contextlib

import pytest

from rolebus import join


@pytest.fixture
async def bring(room):
    """Joins roles to the room from this process, for the length of the test. It returns their task."""
    tasks = []

    def start(*roles, broker=room, **options):
        tasks.append(asyncio.create_task(join(roles, broker, **options)))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    for task in tasks:
        with contextlib.suppress(BaseException):
            await task
