"""Lines between two processes, once and in order, over packets that a broker may lose, repeat or limit in size."""

from __future__ import annotations

MAX_LINE_BYTES = 256_000_000

# How much may be on its way, which keeps a burst far below the broker's queue limit.
_WINDOW_PACKETS = 32
_FIRST_RESEND_SECONDS = 0.5
_LAST_RESEND_SECONDS = 4.0
_ACK_SECONDS = 0.05


class Channel:
    """Each direction is one stream of ASCII. A packet says where its text starts, and how much has been received."""

    def __init__(self) -> None:
        self._unacked = bytearray()
        self._acked = self._sent = self._furthest = 0
        self._received = self._told = 0
        self._partial: list[str] = []
        self._partial_size = 0
        self._resend_after = _FIRST_RESEND_SECONDS
        self._resend_at = 0.0
        self._ack_at: float | None = None

    @property
    def drained(self) -> bool:
        return not self._unacked

    def write(self, line: str) -> None:
        self._unacked += line.encode("ascii") + b"\n"

    def retry_now(self) -> None:
        self._sent, self._resend_after = self._acked, _FIRST_RESEND_SECONDS

    def packets(self, size: int, now: float, beat: bool = False) -> list[tuple[int, int, str]]:
        """What is due, each as `at`, `ack` and `text`. With `beat`, there is at least one."""
        if self._sent > self._acked and now >= self._resend_at:
            self._sent, self._resend_after = self._acked, min(self._resend_after * 2, _LAST_RESEND_SECONDS)
        if self._sent == self._acked:
            self._resend_at = now + self._resend_after
        end = min(len(self._unacked), size * _WINDOW_PACKETS)
        starts = range(self._sent - self._acked, end, size)
        due = [(self._acked + at, self._received, self._unacked[at : min(at + size, end)].decode()) for at in starts]
        self._sent = max(self._sent, self._acked + end)
        self._furthest = max(self._furthest, self._sent)
        owed = self._ack_at is not None and (now >= self._ack_at or self._received - self._told >= size * 4)
        if not due and (beat or owed):
            due = [(self._sent, self._received, "")]
        if due:
            self._told, self._ack_at = self._received, None
        return due

    def take(self, at: int, ack: int, text: str, now: float) -> list[str]:
        """The lines that a packet completes. Raises ValueError for one that cannot be from the other end."""
        if ack > self._furthest or at < 0 or not text.isascii() or self._partial_size > MAX_LINE_BYTES:
            raise ValueError("it does not fit its stream")
        if ack > self._acked:
            del self._unacked[: ack - self._acked]
            self._acked, self._sent = ack, max(self._sent, ack)
            self._resend_after = _FIRST_RESEND_SECONDS
            self._resend_at = now + self._resend_after
        if text and self._ack_at is None:
            self._ack_at = now + _ACK_SECONDS
        if not at <= self._received < at + len(text):
            return []
        *ends, rest = text[self._received - at :].split("\n")
        self._received = at + len(text)
        if ends:
            ends[0] = "".join([*self._partial, ends[0]])
            self._partial, self._partial_size = [], 0
        self._partial.append(rest)
        self._partial_size += len(rest)
        return ends
