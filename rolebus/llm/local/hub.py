"""A Hugging Face repository as a source of files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from rolebus.errors import ModelError, UsageError
from rolebus.llm.local.cache import digest
from rolebus.llm.local.download import Remote, download
from rolebus.llm.local.progress import Progress
from rolebus.llm.local.sources import FolderSource

_QUIET_BELOW = 10_000_000


class HubSource:
    """One commit of a repository. Files that the Hugging Face cache lacks are downloaded into `downloads`."""

    def __init__(self, repo: str, downloads: Path) -> None:
        self.label = repo
        self._downloads = downloads
        with _explained(repo):
            info = HfApi().model_info(repo, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        self._commit = info.sha
        self.names = sorted(file.rfilename for file in info.siblings or ())

    def fetch(self, names: list[str]) -> list[Path]:
        return [self._fetch(name) for name in names]

    def _fetch(self, name: str) -> Path:
        cached = try_to_load_from_cache(self.label, name, revision=self._commit)
        if isinstance(cached, str):
            return Path(cached)
        url = hf_hub_url(self.label, name, revision=self._commit)
        with _explained(self.label):
            metadata = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if metadata.size is None:
            raise ModelError(
                f"{constants.ENDPOINT} gave no size for {name}, so it cannot be verified. Try again later."
            )
        etag = metadata.etag or ""
        sha256 = etag if re.fullmatch("[0-9a-f]{64}", etag) else None
        # A commit that changed only the README still has the weights that were cached under an earlier one.
        if sha256 and (blob := _hub_folder(self.label) / "blobs" / sha256).is_file():
            return blob
        target = self._downloads / digest(f"{name} {etag or self._commit}")
        if not target.exists():
            self._downloads.mkdir(exist_ok=True)
            with Progress(f"Downloading {self.label}/{name}", metadata.size) as progress:
                report = progress.update if metadata.size >= _QUIET_BELOW else lambda _: None
                download(Remote(name, url, metadata.size, sha256), target, report)
        return target


def cached_snapshot(repo: str) -> FolderSource | None:
    """What the Hugging Face cache holds of `repo`, for when the hub is out of reach."""
    folder = _hub_folder(repo)
    try:
        return FolderSource(folder / "snapshots" / (folder / "refs" / "main").read_text("utf-8").strip(), repo)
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
