"""Recorded runs: reading one, going on with it, replaying, forking and comparing it; and sessions."""

from typing import TYPE_CHECKING

from rolebus.importing import on_first_use
from rolebus.runs.browse import Runs

if TYPE_CHECKING:
    from rolebus.files.log import Undone
    from rolebus.runs.compare import Comparison
    from rolebus.runs.differences import Difference
    from rolebus.runs.replay import Replay
    from rolebus.runs.summary import RunSummary
else:
    __getattr__ = on_first_use(__name__, "browse", "summary", "compare", "replay")

__all__ = ["Comparison", "Difference", "Replay", "RunSummary", "Runs", "Undone"]
