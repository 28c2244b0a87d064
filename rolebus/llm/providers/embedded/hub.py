"""A Hugging Face repository as a source of files, with downloads that resume and are verified."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import httpx2
import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers  # type: ignore[attr-defined]

from rolebus.errors import ModelError, UsageError
from rolebus.llm.providers.embedded.cache import Source, digest, folder_source, progress, publish
from rolebus.llm.providers.failures import MAX_RETRY_AFTER_SECONDS, retry_after
from rolebus.logs import logger

T = TypeVar("T")

_QUIET_BELOW = 10_000_000
# Seconds between tries that bring nothing new. A try that brings something starts the count again.
_PAUSES = (0.2, 0.5, 1.0)
_RATE_LIMIT_WAITS = 5


def hub_source(repo: str, downloads: Path) -> Source:
    """One commit of a repository. Files that the Hugging Face cache lacks are downloaded into `downloads`."""
    with _explained(repo):
        info = _within_rate_limit(lambda: hf.HfApi().model_info(repo, timeout=constants.HF_HUB_ETAG_TIMEOUT))
    names = sorted(file.rfilename for file in info.siblings or ())
    return Source(repo, names, lambda name: _fetch(repo, info.sha, downloads, name))


def _fetch(repo: str, commit: str | None, downloads: Path, name: str) -> Path:
    cached = hf.try_to_load_from_cache(repo, name, revision=commit)
    if isinstance(cached, str):
        return Path(cached)
    url = hf.hf_hub_url(repo, name, revision=commit)
    with _explained(repo):
        metadata = _within_rate_limit(lambda: hf.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT))
    if (size := metadata.size) is None:
        raise ModelError(f"{constants.ENDPOINT} gave no size for {name}, so it cannot be verified. Try again later.")
    etag = metadata.etag or ""
    sha256 = etag if re.fullmatch("[0-9a-f]{64}", etag) else None
    # A commit that changed only the README still has the weights that were cached under an earlier one.
    if sha256 and (blob := _hub_folder(repo) / "blobs" / sha256).is_file():
        return blob
    # The name changes with the content, so that two versions of a file are never spliced.
    target = downloads / digest(f"{name} {etag or commit}")
    if not target.exists():
        downloads.mkdir(exist_ok=True)
        partial = target.with_suffix(".part")
        with progress(f"Downloading {repo}/{name}", size) as report:
            _download(name, url, size, partial, report if size >= _QUIET_BELOW else lambda _: None)
        _verify(name, size, sha256, partial)
        publish(partial, target)
    return target


def cached_snapshot(repo: str) -> Source | None:
    """What the Hugging Face cache holds of `repo`, for when the hub is out of reach."""
    folder = _hub_folder(repo)
    try:
        return folder_source(folder / "snapshots" / (folder / "refs" / "main").read_text("utf-8").strip(), repo)
    except OSError:
        return None


def _hub_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).absolute() / f"models--{repo.replace('/', '--')}"


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise UsageError(f'"{repo}" is not a repository name. {error}') from error
    except errors.GatedRepoError as error:
        raise UsageError(f"{repo} is gated. Accept its terms on Hugging Face, then set HF_TOKEN.") from error
    except (errors.HfHubHTTPError, httpx2.HTTPStatusError) as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise UsageError(
                f'{constants.ENDPOINT} has no model "{repo}" that you may read (HTTP {status}). '
                "Check the spelling, or set HF_TOKEN if it is private."
            ) from error
        raise ModelError(f"{constants.ENDPOINT} answered HTTP {status} for {repo}. Try again later.") from error
    except (httpx2.HTTPError, OSError, ValueError) as error:
        raise ModelError(
            f"Could not fetch {repo} from {constants.ENDPOINT}: {error}. "
            "The first use of a model needs the network; without it, name a .gguf file."
        ) from error


def _within_rate_limit(request: Callable[[], T]) -> T:
    """After a 429, waits as long as the hub says and asks again. Its own library does so only for some requests."""
    waits = 0
    while True:
        try:
            return request()
        except (errors.HfHubHTTPError, httpx2.HTTPStatusError) as error:
            if error.response.status_code != 429:
                raise
            headers = error.response.headers
        quota = parse_ratelimit_headers(headers)
        asked = quota.reset_in_seconds if quota and not quota.remaining else retry_after(headers)
        wait = asked if asked is not None and asked >= 0 else 2**waits
        refusal = f"{constants.ENDPOINT} limits the rate of requests (HTTP 429)"
        if waits == _RATE_LIMIT_WAITS or wait > MAX_RETRY_AFTER_SECONDS:
            raise ModelError(f"{refusal}. Run again in {wait:.0f} seconds, or set HF_TOKEN for a higher limit.")
        logger.warning("{}. Trying again in {:.0f} seconds.", refusal, wait)
        # The hub rounds down to whole seconds.
        time.sleep(wait + 1)
        waits += 1


def _download(name: str, url: str, size: int, partial: Path, report: Callable[[int], None]) -> None:
    """Continues where `partial` ends. huggingface_hub's own download starts again after its process was killed."""
    partial.touch()
    pauses = iter(_PAUSES)
    furthest = partial.stat().st_size
    while partial.stat().st_size < size:
        problem = "the reply ended early"
        try:
            _within_rate_limit(lambda: _append(url, size, partial, report))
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
                f"The download of {name} stopped at {held:,} of {size:,} bytes: {problem}. "
                "Check the connection and run again; it continues from there."
            )


def _append(url: str, size: int, partial: Path, report: Callable[[int], None]) -> None:
    held = partial.stat().st_size
    # Offsets count the bytes of the file, so it must not be compressed on the way.
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if held:
        headers["Range"] = f"bytes={held}-"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with hf.get_session().stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        response.raise_for_status()
        # A mirror may ignore the range and send the whole file.
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                file.flush()
                if file.tell() > size:
                    return
                report(file.tell())


def _verify(name: str, size: int, sha256: str | None, partial: Path) -> None:
    with partial.open("rb") as file:
        damaged = sha256 is not None and hashlib.file_digest(file, "sha256").hexdigest() != sha256
    if damaged or partial.stat().st_size != size:
        partial.unlink()
        raise ModelError(
            f"{name} arrived damaged: its size or checksum is not the one that the hub gives. "
            "It was deleted; run again to download it afresh."
        )
