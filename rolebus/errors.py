"""The errors that rolebus raises."""

from __future__ import annotations

from typing import Any

__all__ = [
    "LedgerError",
    "ModelError",
    "RolebusError",
    "RunFailed",
    "SandboxUnavailable",
    "TransportError",
    "UsageError",
]


class RolebusError(Exception):
    """The root of every rolebus error."""


class UsageError(RolebusError):
    """The caller's mistake: trying again without a change cannot help."""


class ModelError(RolebusError):
    """A model could not be loaded or reached, or gave no usable reply."""


class LedgerError(RolebusError):
    """The ledger cannot be written: the disk is full, say, or another writer has taken the run over."""


class TransportError(RolebusError):
    """A broker, a remote role or Temporal could not be reached, or refused."""


class SandboxUnavailable(UsageError):
    """Model-written code cannot be isolated here, and the user has not opted out of isolation."""


class RunFailed(RolebusError):
    """A role raised. `result` is the `Result` of the run so far, and `__cause__` is what was raised."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
