"""Recorded runs: reading one, going on with it, replaying it and forking it; and sessions."""

from typing import TYPE_CHECKING

from rolebus.importing import on_first_use
from rolebus.runs.browse import Runs

if TYPE_CHECKING:
    from rolebus.files.log import Undone
    from rolebus.runs.replay import Difference, Replay
    from rolebus.runs.summary import RunSummary
else:
    __getattr__ = on_first_use(__name__, "browse", "summary", "replay")

__all__ = ["Difference", "Replay", "RunSummary", "Runs", "Undone"]
