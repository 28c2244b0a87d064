"""The append-only record of runs."""

from __future__ import annotations

import os
from pathlib import Path

from rolebus.errors import UsageError
from rolebus.ledger.base import Ledger
from rolebus.ledger.memory import MemoryLedger


def open_ledger(where: str | os.PathLike[str] | None) -> Ledger:
    """The ledger that `ledger=` names. Nothing is read or created until a run needs it."""
    if where is None or where == ":memory:":
        return MemoryLedger()
    if not isinstance(where, str | os.PathLike) or not os.fspath(where) or "://" in os.fspath(where):
        raise UsageError('A ledger is the path of a SQLite file, such as "runs.db".')
    from rolebus.ledger.sqlite import SqliteLedger

    return SqliteLedger(Path(where).expanduser().absolute())
