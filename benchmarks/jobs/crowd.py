"""Seconds, and KiB of peak memory a role, to build and run many roles that each call a fake, slow model."""

import asyncio
import collections
import itertools
import resource
import sys
import time

from rolebus import Action, Role, Team
from rolebus.testing import ScriptedModel


class Ask(Action):
    async def run(self, text: str) -> str:
        return await self._aask(text)


def run(roles, seconds):
    model = ScriptedModel(itertools.repeat(lambda _: asyncio.sleep(seconds, "fine"), roles), usage=(1, 1))
    # A real model keeps no copy of its requests here.
    model.requests = collections.deque(maxlen=0)
    result = Team([Role(name=f"R{n}", actions=[Ask]) for n in range(roles)], llm=model).run_sync(idea="go")
    assert result.success and len(result.messages) - 1 == result.usage.output_tokens == roles


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    run(10, 0)
    before, began = peak(), time.perf_counter()
    run(count := int(sys.argv[1]), int(sys.argv[2]))
    print(time.perf_counter() - began, (peak() - before) / count)
