"""The one rule for which files a run may see. Tools, teams and the ledger all ask it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rolebus.files.change import blob_id
from rolebus.files.log import ChangeLog
from rolebus.ledger.base import APPLICATION_ID, OPENED
from rolebus.text import decode

CLOSED_FOLDERS = (".git", ".rolebus")
_KEY_FOLDERS = {".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"}
_KEY_FILE = re.compile(
    r"""(?!.*\.(example|sample|template|dist|pub)$)
    ( \.env(\..*|rc)? | .*\.(env|pem|key|p12|pfx|ppk|jks|keystore|kdbx|tfstate|tfvars)
    | \.(dev\.vars|netrc|npmrc|pypirc|pgpass|htpasswd) | id_(rsa|dsa|ecdsa|ed25519).* | config2\.yaml
    | ((.*[._-])?(secrets?|credentials?|api[_-]?keys?|service[_-]?account)([_-][^.]*|\.(local|dev|prod\w*))?|token)
      (\.(json|toml|ya?ml|ini|cfg|conf|txt|properties|xml))?
    )""",
    re.VERBOSE,
)
_IN_SECRETS = re.compile(r"(^|/)\.?secrets/[^/.]*(\.(json|toml|ya?ml|ini|cfg|conf|txt))?$")
_KEY_CONTENT = re.compile(rb'\s*(-----BEGIN [A-Z ]*PRIVATE KEY|\{\s*"type":\s*"service_account")')
# Other hidden files belong to one person's machine, unless the repository has committed them.
_SHARED_HIDDEN = {".gitignore", ".gitattributes", ".editorconfig", ".github", ".env.example"}


class Kind(Enum):
    """What a run may do with a file or a folder. Each value completes "It is ..."."""

    VISIBLE = "part of the project"
    # Code may use these two, but they are neither read into a prompt nor recorded.
    IGNORED = "hidden, or named by .gitignore"
    DEPENDENCIES = "part of the installed dependencies"
    CACHE = "part of a cache"
    PRIVATE = "private, as keys, ledgers and .git are"


class Entry(NamedTuple):
    name: str
    kind: Kind
    status: os.stat_result


@functools.lru_cache(maxsize=256)
def _matcher(patterns: bytes) -> Callable[[str], bool | None]:
    """Says if a path is ignored (True), taken back with "!" (False) or not mentioned. A folder's ends in a slash."""
    from pathspec import GitIgnoreSpec

    rules: list[Any] = []
    for line in reversed(decode(patterns).split("\n")):
        # Git passes over a line that is no valid pattern.
        with contextlib.suppress(ValueError, re.error):
            rules += [rule for rule in GitIgnoreSpec.from_lines([line]).patterns if rule.include is not None]

    @functools.lru_cache(maxsize=200_000)
    def matches(name: str) -> bool | None:
        # pathspec also matches a path by a folder above it, which would let "!folder/" take back all that is inside.
        own = (
            rule
            for rule in rules
            for found in rule.regex.finditer(name)
            if not found.lastgroup or found.end() == len(name)
        )
        return next((bool(rule.include) for rule in own), None)

    return matches


@functools.lru_cache(maxsize=200_000)
def _content_of(path: str, version: tuple[int, int]) -> str | None:
    """Whether a file is a "ledger" or a "key", whatever its name."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - called for each file of a project
            head = file.read(100)
    except OSError:
        return None
    if head.startswith(b"SQLite format 3") and head[68:72] == APPLICATION_ID.to_bytes(4):
        return "ledger"
    return "key" if _KEY_CONTENT.match(head) else None


class Rules:
    """Sorts the files under `root` into kinds. Names are relative, with forward slashes.

    What the repository has committed is visible, whatever it is called, and so is what the run's `log` says it wrote.
    So is an ignored file that the run has `recorded` before, or that the `request` names. A key file is not:
    "load the settings from .env" does not offer the keys.

    `attached` has a read-only file for each attachment, which stands in place of whatever has its name under `root`.
    """

    def __init__(
        self,
        root: Path,
        log: ChangeLog | None = None,
        recorded: Collection[str] = (),
        request: str = "",
        attached: Mapping[str, Path] | None = None,
    ) -> None:
        self.root = root.resolve()
        self._log = log
        self.recorded = recorded
        self._request = request
        self.attached = attached or {}
        # What the walks so far have passed over, with a slash after a folder's name; and the empty folders.
        self.skipped: dict[str, Kind] = {}
        self.empty_folders: set[str] = set()
        self._folders: dict[str, Kind] = {"": Kind.VISIBLE}
        self._patterns: dict[str, list[tuple[str, int, Callable[[str], bool | None]]]] = {}

    def kind(self, name: str) -> Kind:
        """The kind of a file, which need not exist."""
        try:
            return self._file_kind(name, (self.root / name).lstat())
        except OSError:
            return self._file_kind(name, None)

    def is_attached(self, name: str) -> bool:
        """Whether an attachment stands in place of this path."""
        return name.partition("/")[0] in self.attached

    def walk(self, folder: str = "", everything: bool = False) -> Iterator[Entry]:
        """The visible files, in order. With `everything`, also links, ignored files and folders of dependencies."""
        try:
            with os.scandir(self.root / folder) as listing:
                found = sorted(listing, key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name))
        except OSError:
            self.skipped[f"{folder}/"] = Kind.PRIVATE
            return
        self.empty_folders |= set() if found else {folder}
        for entry in found:
            name = f"{folder}/{entry.name}" if folder else entry.name
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                kind = self.folder_kind(name)
                if everything and kind is Kind.DEPENDENCIES:
                    yield Entry(name, kind, status)
                elif kind is Kind.VISIBLE or (everything and kind is Kind.IGNORED) or self._has_exempt_files(name):
                    yield from self.walk(name, everything)
                else:
                    self.skipped[f"{name}/"] = kind
            elif stat.S_ISREG(status.st_mode) or (everything and stat.S_ISLNK(status.st_mode)):
                kind = self._file_kind(name, status)
                if kind is Kind.VISIBLE or (everything and kind is Kind.IGNORED):
                    yield Entry(name, kind, status)
                else:
                    self.skipped[name] = kind

    def _file_kind(self, name: str, status: os.stat_result | None) -> Kind:
        if is_closed(name) or (status is not None and (status.st_dev, status.st_ino) in self._open_ledgers):
            return Kind.PRIVATE
        folder, _, base = name.rpartition("/")
        kind = self.folder_kind(folder)
        content = self._content(name, status) if status is not None else None
        if content == "ledger":
            return Kind.PRIVATE
        if content == "key" or _KEY_FILE.fullmatch(base.lower()) or _IN_SECRETS.search(name.lower()):
            kind = Kind.PRIVATE
        elif kind is Kind.VISIBLE and self._is_ignored(name):
            kind = Kind.IGNORED
        return Kind.VISIBLE if kind is Kind.VISIBLE or self._is_exempt(name, kind) else kind

    def _is_exempt(self, name: str, kind: Kind) -> bool:
        # The user may have put real keys in place of committed ones.
        if name in self.committed and (kind is not Kind.PRIVATE or self._is_as_committed(name)):
            return True
        # The user may have put real keys into a file that the run made.
        written = self._log is not None and name in self.written and self._log.is_as_written(name)
        if written or kind is Kind.PRIVATE:
            return written
        named = name in self._request and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w/-])", self._request)
        return bool(named) or (name in self.recorded and name not in self.written)

    def _is_as_committed(self, name: str) -> bool:
        try:
            data = (self.root / name).read_bytes()
        except OSError:
            return False
        return self.committed[name] in (blob_id(data), blob_id(data.replace(b"\r\n", b"\n")))

    def _content(self, name: str, status: os.stat_result) -> str | None:
        if (database := re.sub("-(wal|shm|journal)$", "", name)) != name:
            return "ledger" if self.kind(database) is Kind.PRIVATE else None
        plain = stat.S_ISREG(status.st_mode)
        return _content_of(f"{self.root}/{name}", (status.st_ctime_ns, status.st_size)) if plain else None

    def folder_kind(self, name: str) -> Kind:
        if name not in self._folders:
            parent, _, base = name.rpartition("/")
            path, kind = f"{self.root}/{name}", self.folder_kind(parent)
            if kind is Kind.PRIVATE or base.lower() in (*CLOSED_FOLDERS, *_KEY_FOLDERS):
                kind = Kind.PRIVATE
            elif base in ("node_modules", "site-packages") or os.access(f"{path}/pyvenv.cfg", os.F_OK):
                kind = Kind.DEPENDENCIES
            elif base == "__pycache__" or base.endswith(".egg-info") or os.access(f"{path}/CACHEDIR.TAG", os.F_OK):
                kind = Kind.CACHE
            elif kind is Kind.VISIBLE and self._is_ignored(f"{name}/"):
                kind = Kind.IGNORED
            self._folders[name] = kind
        return self._folders[name]

    def _is_ignored(self, name: str) -> bool:
        folder, _, base = name.removesuffix("/").rpartition("/")
        if base.startswith(".") and base not in _SHARED_HIDDEN:
            return True
        answers = (matches(prefix + name[skip:]) for prefix, skip, matches in self._patterns_for(folder))
        return next((answer for answer in answers if answer is not None), False)

    def _patterns_for(self, folder: str) -> list[tuple[str, int, Callable[[str], bool | None]]]:
        """The ignore files over a folder, nearest first, each with what makes a name relative to it."""
        if folder not in self._patterns:
            sources = [(self.root / folder / ".gitignore", "", len(folder) + bool(folder))]
            if not folder and (top := self._repository) is not None:
                above = [(at / ".gitignore", at) for at in self.root.parents if at.is_relative_to(top)]
                for path, at in [*above, (top / ".git/info/exclude", top)]:
                    sources.append((path, "".join(f"{part}/" for part in self.root.relative_to(at).parts), 0))
            found = []
            # What was ignored stays so, whatever the run makes of the ignore file.
            own = f"{folder}/.gitignore".lstrip("/")
            if self._log is not None and own in self.written and (original := self._log.original(own)):
                found.append(("", sources[0][2], _matcher(original.data)))
            for path, prefix, skip in sources:
                with contextlib.suppress(OSError, ValueError):
                    matches = _matcher(path.read_bytes())
                    # A repository that ignores the whole workspace says nothing about its files.
                    found += [] if prefix and matches(prefix) else [(prefix, skip, matches)]
            self._patterns[folder] = found + (self._patterns_for(folder.rpartition("/")[0]) if folder else [])
        return self._patterns[folder]

    def _has_exempt_files(self, folder: str) -> bool:
        return not is_closed(folder) and (folder in self._exempt_folders or f"{folder}/" in self._request)

    @functools.cached_property
    def written(self) -> set[str]:
        return self._log.names() if self._log else set()

    @functools.cached_property
    def _exempt_folders(self) -> set[str]:
        folders = {name.rpartition("/")[0] for name in (*self.committed, *self.written, *self.recorded)}
        return folders | {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}

    @functools.cached_property
    def _repository(self) -> Path | None:
        return next((at for at in (self.root, *self.root.parents) if os.access(at / ".git", os.F_OK)), None)

    @functools.cached_property
    def committed(self) -> dict[str, str]:
        """The files of the latest commit, with their blobs' ids. Without git there are none, so less is visible."""
        if self._repository is not None:
            command = ["git", "ls-tree", "-r", "-z", "HEAD"]
            # Fetching on demand is the one way in which this command could start a program of the repository's.
            offline = {**os.environ, "GIT_ALLOW_PROTOCOL": "none"}
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                listed = subprocess.run(
                    command, cwd=self.root, env=offline, capture_output=True, check=True, timeout=60
                )
                rows = (row.partition("\t") for row in os.fsdecode(listed.stdout).split("\0")[:-1])
                return {name: about.rpartition(" ")[2] for about, _, name in rows}
        return {}

    @functools.cached_property
    def _open_ledgers(self) -> set[tuple[int, int]]:
        """Known without opening them, since closing any handle on one would drop this process's locks on it."""
        found = set()
        for path in [f"{path}{suffix}" for path in list(OPENED) for suffix in ("", "-wal", "-shm")]:
            with contextlib.suppress(OSError):
                status = Path(path).stat()
                found.add((status.st_dev, status.st_ino))
        return found


def is_closed(name: str) -> bool:
    """Whether a path leads through .git or .rolebus, which no run may read or write."""
    return any(part in CLOSED_FOLDERS for part in name.lower().split("/"))
