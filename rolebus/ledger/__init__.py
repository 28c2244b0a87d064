"""The append-only record of runs."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rolebus.errors import UsageError
from rolebus.importing import needing_extra
from rolebus.ledger.base import Ledger
from rolebus.ledger.memory import MemoryLedger

if TYPE_CHECKING:
    from rolebus.ledger.stored import StoredLedger


# Mistyped URLs, and libpq's other form, must not become the name of a file.
_NO_PATH = re.compile(r"(?i)^$|^:memory:$|://|(^|[/\\])postgres(ql)?:|\b(host|dbname|password)\s*=")


def open_ledger(where: str | os.PathLike[str] | None) -> Ledger:
    """The ledger that `ledger=` names. Nothing is read or created until a run needs it."""
    return MemoryLedger() if where is None or where == ":memory:" else open_stored(where)


def open_stored(where: str | os.PathLike[str] | Ledger) -> StoredLedger:
    from rolebus.ledger.stored import StoredLedger

    if isinstance(where, StoredLedger):
        return where
    if isinstance(where, str) and where.startswith(("postgresql://", "postgres://")):
        with needing_extra("cluster", "A ledger in Postgres"):
            from rolebus.ledger.postgres import PostgresLedger

        return PostgresLedger(where)
    if not isinstance(where, str | os.PathLike) or _NO_PATH.search(os.fspath(where)):
        raise UsageError('A ledger is the path of a SQLite file, such as "runs.db", or a postgresql:// URL.')
    from rolebus.ledger.sqlite import SqliteLedger

    return SqliteLedger(Path(where).expanduser().absolute())
