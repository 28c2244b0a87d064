"""One run as JSON Lines: a header, then each event as the ledger holds it."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import FORMAT, MALFORMED, Reader, damaged, too_new
from rolebus.ledger.packing import Packer
from rolebus.text import decode

MAX_BYTES = 1_000_000_000
_MARK = "rolebus_ledger"
_NOT_FINITE = "$float"


def as_lines(commits: Iterable[bytes]) -> str:
    texts = (data.decode(errors="surrogatepass") for data in commits)
    # Other languages' parsers refuse NaN and Infinity.
    rows = [row for text in texts for row in json.loads(text, parse_constant=lambda name: {_NOT_FINITE: name})]
    header = {_MARK: FORMAT, "events": len(rows)}
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (header, *rows))


def _with_floats(data: dict[str, Any]) -> Any:
    return float(data[_NOT_FINITE]) if data.keys() == {_NOT_FINITE} else data


def read_export(path: Path, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES:,} bytes, the most that an exported run may be.")
        first, *lines = [line for line in decode(path.read_bytes()).split("\n") if line.strip()]
        header = json.loads(first)
        version, count = operator.index(header[_MARK]), operator.index(header["events"])
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except MALFORMED:
        raise UsageError(f"{path} is not an exported run. Make one with: rolebus show RUN --jsonl") from None
    if version > FORMAT:
        raise too_new(path, version)
    if len(lines) != count or not lines:
        raise damaged(path, f"it has {len(lines)} of its {count} events")
    reader = Reader(Packer(), requests, Decoder(typed))
    for number, line in enumerate(lines, 1):
        try:
            event = reader.event(json.loads(line, object_hook=_with_floats))
        except MALFORMED as error:
            raise damaged(path, f"event {number} cannot be read: {error!r}") from error
        if (number == 1) != (type(event) is RunStarted):
            raise damaged(path, "it does not begin with the start of one run")
        yield event
