"""What a transport has to do: carry JSON between the host of a team and its guests.

Each calls the other a peer, and knows it by an id that the transport makes up. The two ends need not agree on ids.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Any, Protocol

from rolebus.errors import RolebusError
from rolebus.logs import logger
from rolebus.text import printable

# A JSON object. A transport does not look inside. It can be as large as the run's files, up to 256 MB.
Envelope = dict[str, Any]


class Listener(Protocol):
    """The host or a guest. Call it on the event loop that connected. No method blocks or raises.

    A transport must call `connected`, `received` and `disconnected`, and may call the others.
    """

    def connected(self, peer: str) -> None:
        """A peer can be reached. Tell each guest this of each host, whichever came first."""

    def received(self, peer: str, envelope: Envelope) -> None:
        """The `peer` has sent this `envelope`."""

    def disconnected(self, peer: str) -> None:
        """The `peer` has gone. A host gives its unfinished turns to another guest."""

    def posted(self, post: Envelope) -> None:
        """Another program has sent this `post` to a team that listens."""

    def failed(self, error: RolebusError) -> None:
        """The connection cannot go on, because of this `error`."""


class Connection(ABC):
    """One process's end of a transport. Only `send` has to be written."""

    _dropped, _logged_at = 0, 0.0

    @abstractmethod
    def send(self, peer: str, envelope: Envelope) -> None:
        """Has the `peer` receive the `envelope`, once and in order. It never waits, and ignores a peer that is gone."""

    def is_present(self, peer: str) -> bool:
        """False while a `peer` that has not disconnected is silent. A host then looks for another guest."""
        return True

    def announce(self, topic: str, notice: Envelope) -> None:  # noqa: B027
        """Gives other programs a `notice` on the `topic` "messages", "status" or "posted". It may be lost."""

    def why_absent(self) -> str:
        """For the error about a role that has not joined: a sentence on what may be wrong."""
        return ""

    def log_dropped(self, what: str, why: object) -> None:
        """Logs `what` has been dropped as unreadable, and `why`, at most once a second."""
        self._dropped += 1
        if monotonic() - self._logged_at > 1:
            more = f" ({self._dropped} so far)" if self._dropped > 1 else ""
            logger.warning("Dropped {}{}: {}", what, more, printable(str(why)[:300]))
            self._logged_at = monotonic()


class Transport(ABC):
    """A way for one host at a time to meet its guests. Give it as `broker` to `Team` and to `join`.

    Attributes:
        name: What errors and logs call it. It must hold no password.
        wait_seconds: How long a host waits for a role to join.
    """

    name = "the transport"
    wait_seconds = 60.0

    @abstractmethod
    def connect(self, listener: Listener, roles: list[str] | None) -> AbstractAsyncContextManager[Connection]:
        """Joins as a guest that brings these `roles`, or with None as the host, for as long as the context lasts.

        A guest may come before a host, and outlasts it: it waits for each host. Before the context ends, send what
        is left. The `listener` may be called before the context begins. Raise TransportError if the transport cannot
        be used. It may refuse a second guest with the same `roles`, which otherwise stands by.
        """
