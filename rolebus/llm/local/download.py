"""A download that continues where it stopped, even in another process, and is verified before it gets its name.

huggingface_hub's own starts again from the first byte after its process was killed.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from rolebus.errors import ModelError
from rolebus.llm.local.cache import publish

_PAUSES = (0.2, 0.5, 1.0)
"""Seconds between tries that bring nothing new. A try that brings something starts the count again."""


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    size: int
    sha256: str | None


def download(remote: Remote, target: Path, report: Callable[[int], None]) -> None:
    """Fetch `remote` to `target`, whose name must change with the content. `report` gets the bytes held so far."""
    partial = target.with_suffix(".part")
    partial.touch()
    pauses = iter(_PAUSES)
    furthest = partial.stat().st_size
    while partial.stat().st_size < remote.size:
        problem = "the reply ended early"
        try:
            _append(remote, partial, report)
        except httpx2.HTTPStatusError as error:
            problem = f"HTTP {error.response.status_code}"
        except httpx2.HTTPError as error:
            problem = str(error) or type(error).__name__
        if (held := partial.stat().st_size) > furthest:
            furthest, pauses = held, iter(_PAUSES)
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise ModelError(
                f"The download of {remote.name} stopped at {held:,} of {remote.size:,} bytes: {problem}. "
                "Check the connection and run again; it continues from there."
            )
    if not _intact(remote, partial):
        partial.unlink()
        raise ModelError(
            f"{remote.name} arrived damaged: its size or checksum is not the one that the hub gives. "
            "It was deleted; run again to download it afresh."
        )
    publish(partial, target)


def _append(remote: Remote, partial: Path, report: Callable[[int], None]) -> None:
    held = partial.stat().st_size
    # Offsets count the bytes of the file, so it must not be compressed on the way.
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if held:
        headers["Range"] = f"bytes={held}-"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", remote.url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        response.raise_for_status()
        # A mirror may ignore the range and send the whole file.
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                file.flush()
                if file.tell() > remote.size:
                    return
                report(file.tell())


def _intact(remote: Remote, path: Path) -> bool:
    if path.stat().st_size != remote.size:
        return False
    with path.open("rb") as file:
        return remote.sha256 is None or hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256
