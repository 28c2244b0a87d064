"""The `replay` fixture, which pytest finds wherever rolebus is installed."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rolebus.runtime.result import Result
    from rolebus.team import Team


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> Callable[[Team, str | os.PathLike[str]], Result]:
    """replay(team, "run.jsonl") fails at the first difference from an exported run, or returns the `Result`.

    A relative path is taken from the test's own folder.
    """

    def check(team: Team, exported: str | os.PathLike[str]) -> Result:
        replayed = team.replay_sync(Path(request.path.parent, exported))
        if replayed.difference is not None:
            pytest.fail(str(replayed.difference), pytrace=False)
        return replayed.result

    return check
