"""The outcome of one sandboxed command."""

from __future__ import annotations

import signal

from pydantic import BaseModel

# As in a shell, and the only form in which bubblewrap reports a signal.
SIGNALLED = 128


class Execution(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a command printed and how it ended. Death by signal N is exit status 128 + N.

    It holds no duration and no random path, because it goes into prompts that must replay exactly.
    """

    stdout: str = ""
    stderr: str = ""
    exit_status: int = 0
    timed_out: bool = False
    truncated: bool = False

    @property
    def ok(self) -> bool:
        """Whether the command ended in time with exit status 0."""
        return self.exit_status == 0 and not self.timed_out

    def __str__(self) -> str:
        if self.ok:
            return self.stdout
        streams = (text.removesuffix("\n") for text in (self.stdout, self.stderr) if text)
        return "\n".join([*streams, self._why()])

    def _why(self) -> str:
        if self.timed_out:
            return "Stopped at the time limit."
        try:
            name = signal.Signals(self.exit_status - SIGNALLED).name
        except ValueError:
            return f"Failed with exit status {self.exit_status}."
        return f"Killed by signal {name} (exit status {self.exit_status})."
