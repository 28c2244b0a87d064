"""`Attachment`: a file that comes with an idea or a follow-up, and the forms that a run has it in."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from rolebus.errors import UsageError
from rolebus.events import FileAttached
from rolebus.files.rules import is_closed
from rolebus.ledger.base import OPENED
from rolebus.schema import Message

MAX_BYTES, MAX_FILES = 200_000_000, 100
# In a posted message, between the user's words and what a model is shown of the files. Ledgers hold it.
HEADING = "\n\nAttached files (read-only; code finds them by name in its working folder):\n\n"


class Attachment:
    """A file for a run: `Attachment("data/sales.csv")`, or `Attachment("sales.csv", data)`.

    Args:
        name: The path of a file, which is read now and keeps only its own name. With `data`, that name.
        data: The file's bytes.
    """

    name: str
    data: bytes

    def __init__(self, name: str | os.PathLike[str], data: bytes | None = None) -> None:
        if not isinstance(name, str | os.PathLike) or not isinstance(data, bytes | None):
            raise UsageError('An attachment is a path, or a name with bytes, as in Attachment("a.csv", b"...").')
        given = os.fspath(name)
        # A model writes an accent as one character, and some systems save it as two.
        self.name = plain = unicodedata.normalize("NFC", Path(given).name if data is None else given)
        self.data = _read(given) if data is None else data
        odd = any(letter in "/\\" or unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in plain)
        if odd or not plain.strip(". ") or is_closed(plain) or len(plain.encode()) > 255:
            raise UsageError(f"{plain[:80]!r} cannot name an attachment. Use a file's name, without a folder.")

    def __repr__(self) -> str:
        return f"<Attachment {self.name!r}, {len(self.data):,} bytes>"


Attachments: TypeAlias = Iterable[Attachment | str | os.PathLike[str]] | Attachment | str | os.PathLike[str] | None


def _read(given: str) -> bytes:
    try:
        path = Path(given).expanduser()
        # Closing any other handle on a ledger would drop this process's locks on it.
        if any(Path(ledger).exists() and path.samefile(ledger) for ledger in list(OPENED)):
            raise ValueError("it is a ledger in use")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot attach {given}: {getattr(error, 'strerror', error)}.") from None


def as_attachments(given: Attachments) -> list[Attachment]:
    """What a caller gave as `attachments`, read and checked."""
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    files: list[Attachment] = []
    for each in given if several else [] if given is None else [given]:  # type: ignore[union-attr]
        files.append(each if isinstance(each, Attachment) else Attachment(each))  # type: ignore[arg-type]
        if len(files) > MAX_FILES or sum(len(file.data) for file in files) > MAX_BYTES:
            most = f"{MAX_FILES} files of {MAX_BYTES:,} bytes in all"
            raise UsageError(f"Cannot attach {files[-1].name}: a message takes at most {most}.")
    for name, count in Counter(file.name for file in files).items():
        if count > 1:
            raise UsageError(f"Two attachments are named {name}. Rename one, as with Attachment(name, data).")
    return files


def digests(files: Iterable[Attachment | FileAttached]) -> dict[str, str]:
    return {file.name: hashlib.sha256(file.data).hexdigest() for file in files}


def with_files(message: Message, files: Sequence[FileAttached]) -> Message:
    """The message with what a model is shown of the files after its words."""
    shown = "\n\n".join(file.shown for file in files)
    return message.model_copy(update={"content": message.content + HEADING + shown}) if files else message


def own_words(content: str) -> str:
    """A posted message's content, without what `with_files` has added."""
    return content.partition(HEADING)[0]


class AttachedFiles:
    """A run's attachments as read-only temporary files, for the sandbox and the tools."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[FileAttached, Path, int]] = {}
        self._folders = contextlib.ExitStack()

    def path(self, file: FileAttached) -> Path:
        source, path, changed = self._made.get(file.name, (None, Path(), 0))
        # Code that runs without isolation can change it all the same.
        if source is not file or not path.exists() or path.stat().st_ctime_ns != changed:
            path = Path(tempfile.mkdtemp(prefix="rolebus-"), file.name).resolve()
            self._folders.callback(shutil.rmtree, path.parent, ignore_errors=True)
            path.write_bytes(file.data)
            path.chmod(0o444)
            self._made[file.name] = file, path, path.stat().st_ctime_ns
        return path

    def close(self) -> None:
        self._folders.close()
