"""Stores a large commit as chunks that runs share, so that a file or a conversation that recurs is stored once.

Chunks are cut where their content says, so an insertion changes only the chunk that it falls in. A commit becomes "#"
and the digests of its chunks; if that list is long, it is cut in turn, and gets another "#".
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator

Fetch = Callable[[Collection[bytes]], dict[bytes, bytes]]

_LARGE_COMMIT, _LONG_LIST = 4000, 300
_MIN, _TYPICAL, _MAX = 250, 750, 16_000
# Up to a comma or an escape. So no digest in a list is cut in two.
_PIECE = re.compile(rb"[^,\\]{0,400}.", re.DOTALL)


def _cut(data: bytes) -> Iterator[bytes]:
    start = end = 0
    for piece in _PIECE.findall(data):
        end += len(piece)
        if end - start >= _MIN and (zlib.crc32(piece) % _TYPICAL < len(piece) or end - start >= _MAX):
            yield data[start:end]
            start = end
    if start < len(data):
        yield data[start:]


def split(data: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """What to store for a commit, and the chunks that this refers to, by digest."""
    chunks: dict[bytes, bytes] = {}
    depth = 0
    while len(data) > (_LONG_LIST if depth else _LARGE_COMMIT):
        level = [(hashlib.blake2b(chunk, digest_size=16).hexdigest().encode(), chunk) for chunk in _cut(data)]
        chunks.update(level)
        data, depth = b",".join(digest for digest, _ in level), depth + 1
    return b"#" * depth + data, chunks


def _parsed(stored: bytes) -> tuple[bytes, list[bytes]]:
    """The marks of the level below, and the digests of this one."""
    digests = stored.lstrip(b"#")
    return stored[1 : len(stored) - len(digests)], digests.rstrip(b",").split(b",")


def join(commits: list[bytes], fetch: Fetch) -> list[bytes]:
    """The commits as they were before `split`. One that lacks a chunk fails its checksum."""
    while lists := {place: _parsed(data) for place, data in enumerate(commits) if data.startswith(b"#")}:
        found = fetch({digest for _, digests in lists.values() for digest in digests})
        for place, (marks, digests) in lists.items():
            commits[place] = marks + b"".join(found.get(digest, b"") for digest in digests)
    return commits


def reachable(commits: Iterable[bytes], fetch: Fetch) -> set[bytes]:
    """The digests of all the chunks that these split commits use."""
    used: set[bytes] = set()
    level = set(commits)
    while level:
        entries = {(marks, digest) for marks, digests in map(_parsed, level) for digest in digests}
        used.update(digest for _, digest in entries)
        found = fetch({digest for marks, digest in entries if marks})
        level = {marks + found[digest] for marks, digest in entries if marks and digest in found}
    return used
