"""From a name to a GGUF file on disk. A model that is ready costs no network and no heavy import."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rolebus.errors import ModelError, UsageError
from rolebus.llm.local.cache import Entry, cache_root, digest, publish
from rolebus.llm.local.gguf_files import checked, choose, flat_name
from rolebus.llm.local.names import Folder, GgufFile, Name, Repo
from rolebus.llm.local.sources import FolderSource, Source


def gguf_for(name: Name) -> Path:
    try:
        match name:
            case GgufFile(path):
                return checked(path)
            case Folder(path):
                return checked(_from_folder(path))
            case Repo():
                entry = Entry(name.id.replace("/", "--"), name.choice)
                return checked(_once(entry, lambda: _from_hub(name, entry)))
    except OSError as error:
        raise ModelError(
            f"Could not prepare the model: {error}. Check the permissions and the free space in {cache_root()}, "
            "or set ROLEBUS_CACHE to another folder."
        ) from error


def _once(entry: Entry, prepare: Callable[[], list[Path]]) -> Path:
    if path := entry.ready():
        return path
    with entry.locked():
        if path := entry.ready():
            return path
        files = prepare()
        entry.record(files)
        shutil.rmtree(entry.downloads, ignore_errors=True)
        return files[0]


def _from_folder(path: Path) -> Path:
    source = FolderSource(path, str(path))
    if names := choose(source.label, source.names, ""):
        return path / names[0]
    # A model that is trained again into the same folder must be converted again.
    inputs = [file for file in source.fetch(source.names) if file.suffix in (".safetensors", ".json", ".jinja")]
    state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    entry = Entry(f"folder-{digest(str(path))}", repr(state))

    def replace_conversion() -> list[Path]:
        entry.forget_all()
        return _gather(source, "", entry)

    return _once(entry, replace_conversion)


def _from_hub(repo: Repo, entry: Entry) -> list[Path]:
    from rolebus.llm.local.hub import HubSource, cached_snapshot

    try:
        source = HubSource(repo.id, entry.downloads)
    except ModelError:
        if snapshot := cached_snapshot(repo.id):
            # If the snapshot lacks something, the cause to report is still the network.
            with suppress(UsageError):
                return _gather(snapshot, repo.choice, entry)
        raise
    return _gather(source, repo.choice, entry)


def _gather(source: Source, choice: str, entry: Entry) -> list[Path]:
    names = choose(source.label, source.names, choice)
    if not names:
        from rolebus.llm.local.convert import convert, converted_name

        return entry.find(converted_name(choice)) or [convert(source, choice, entry.folder)]
    if files := entry.find(flat_name(names[0])):
        return files
    files = source.fetch(names)
    if len(files) == 1 and files[0].parent != entry.downloads:
        return files
    # llama.cpp looks for the parts of a split model side by side, under their own names.
    return [_adopt(file, entry.folder / flat_name(name), entry) for file, name in zip(files, names, strict=True)]


def _adopt(file: Path, target: Path, entry: Entry) -> Path:
    if file.parent == entry.downloads:
        return file.replace(target)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(file.resolve())
    except OSError:
        publish(shutil.copyfile(file, target.with_suffix(".part")), target)
    return target
