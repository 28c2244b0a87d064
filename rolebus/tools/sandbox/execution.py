"""The outcome of one sandboxed command."""

from __future__ import annotations

import signal

from pydantic import BaseModel

from rolebus.text import listing

# As in a shell, and the only form in which bubblewrap reports a signal.
SIGNALLED = 128
_NOTHING_RAN = -1


class Execution(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a command printed and how it ended. Death by signal N is exit status 128 + N.

    `files` are those in the workspace that it made or changed.

    It holds no duration and no random path, because it goes into prompts that must replay exactly.
    """

    stdout: str = ""
    stderr: str = ""
    exit_status: int = 0
    timed_out: bool = False
    truncated: bool = False
    files: list[str] = []

    @property
    def ok(self) -> bool:
        """Whether the command ended in time with exit status 0."""
        return self.exit_status == 0 and not self.timed_out

    def __str__(self) -> str:
        wrote = f"[Wrote {listing(self.files)}]" if self.files else ""
        if self.ok and not wrote:
            return self.stdout
        parts = (self.stdout, wrote) if self.ok else (self.stdout, self.stderr, wrote, self._why())
        return "\n".join(text.removesuffix("\n") for text in parts if text)

    def code_failure(self) -> str | None:
        """What a run that ends on this result has failed with."""
        return None if self.ok or self.exit_status == _NOTHING_RAN else str(self)

    def _why(self) -> str:
        if self.exit_status == _NOTHING_RAN:
            return "There is no code to run."
        if self.timed_out:
            return "Stopped at the time limit."
        try:
            name = signal.Signals(self.exit_status - SIGNALLED).name
        except ValueError:
            return f"Failed with exit status {self.exit_status}."
        return f"Killed by signal {name} (exit status {self.exit_status})."


def no_code() -> Execution:
    return Execution(exit_status=_NOTHING_RAN)
