"""From a name to a GGUF file on disk. A model that is ready costs no network and no heavy import."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rolebus.errors import ModelError, UsageError
from rolebus.llm.providers.embedded.cache import Entry, Source, cache_root, digest, folder_source, publish

_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "IQ4_XS", "MXFP4", "F16", "BF16")
_SPLIT = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|(^|[._-])imatrix\.gguf", re.IGNORECASE)
_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<choice>[\w./-]+))?", re.ASCII)


@dataclass(frozen=True)
class Repo:
    id: str
    choice: str = ""
    """A quantisation or a file name, in upper case; empty for the default."""


DEFAULT = Repo("ibm-granite/granite-3.3-2b-instruct", "Q4_0")


def parse(model: str) -> Path | Repo:
    """The folder, the GGUF file or the Hugging Face repository that a model's name refers to."""
    if model.lower() == "local":
        return DEFAULT
    target = model[len("local:") :] if model.lower().startswith("local:") else model
    # Unlike Path's, these functions do not raise on an unknown ~user or an impossibly long name.
    path = Path(os.path.abspath(os.path.expanduser(target)))  # noqa: PTH100, PTH111
    if target and os.path.isdir(path):  # noqa: PTH112
        return path
    match = _REPO.fullmatch(target)
    if match and not match["repo"].lower().endswith(".gguf"):
        return Repo(match["repo"], (match["choice"] or "").upper())
    if target.lower().endswith(".gguf"):
        return path
    raise UsageError(
        f'"{model}" names neither a Hugging Face repository nor a folder that exists. '
        "Use local, local:owner/repo, local:owner/repo:Q8_0, local:/path/to/folder or the path of a .gguf file."
    )


def gguf_for(name: Path | Repo) -> Path:
    try:
        if isinstance(name, Path):
            return _checked(_from_folder(name) if os.path.isdir(name) else name)  # noqa: PTH112
        entry = Entry(name.id.replace("/", "--"), name.choice)
        return _checked(_once(entry, lambda: _from_hub(name, entry)))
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
    source = folder_source(path, str(path))
    if names := choose(source.label, source.names, ""):
        return path / names[0]
    # A model that is trained again into the same folder must be converted again.
    inputs = [file for file in map(source.fetch, source.names) if file.suffix in (".safetensors", ".json", ".jinja")]
    state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    entry = Entry(f"folder-{digest(str(path))}", repr(state))

    def replace_conversion() -> list[Path]:
        entry.forget_all()
        return _gather(source, "", entry)

    return _once(entry, replace_conversion)


def _from_hub(repo: Repo, entry: Entry) -> list[Path]:
    from rolebus.llm.providers.embedded.hub import cached_snapshot, hub_source

    try:
        source = hub_source(repo.id, entry.downloads)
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
        from rolebus.llm.providers.embedded.convert import convert, converted_name

        return entry.find(converted_name(choice)) or [convert(source, choice, entry.folder)]
    if files := entry.find(_flat_name(names[0])):
        return files
    files = [source.fetch(name) for name in names]
    if len(files) == 1 and files[0].parent != entry.downloads:
        return files
    # llama.cpp looks for the parts of a split model side by side, under their own names.
    return [_adopt(file, entry.folder / _flat_name(name), entry) for file, name in zip(files, names, strict=True)]


def _adopt(file: Path, target: Path, entry: Entry) -> Path:
    if file.parent == entry.downloads:
        return file.replace(target)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(file.resolve())
    except OSError:
        publish(shutil.copyfile(file, target.with_suffix(".part")), target)
    return target


def _parts(name: str) -> list[str]:
    """All the files of the model that `name` is a file of. llama.cpp is given the first and finds the rest."""
    split = _SPLIT.fullmatch(name)
    if not split or not int(split["count"]):
        return [name]
    return [f"{split['stem']}-{n:05}-of-{split['count']}{split['suffix']}" for n in range(1, int(split["count"]) + 1)]


def choose(label: str, names: list[str], choice: str) -> list[str]:
    """The files of the GGUF model among `names` that fits `choice`, or none if there is no GGUF model at all."""
    found = {_parts(name)[0] for name in names if name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(name)}
    # Shortest first, so that a whole file beats its split copy.
    models = sorted(found, key=lambda name: (len(name), name))
    if not models:
        return []
    matches = [name for wanted in ([choice] if choice else _PREFERRED) for name in models if _fits(name, wanted)]
    if not matches and (choice or len(models) > 1):
        raise UsageError(
            f"{label} has no GGUF file for {choice or 'any of the usual quantisations'}. It has: {', '.join(models)}. "
            "Name one, as local:owner/repo:QUANTISATION, local:owner/repo:FILE or the file's path."
        )
    files = _parts((matches or models)[0])
    if missing := [name for name in files if name not in names]:
        raise UsageError(f"{label} lacks {missing[0]}, a part of a split model. Name another quantisation or model.")
    return files


def _fits(name: str, wanted: str) -> bool:
    # Q6_K must not match Q6_K_L, nor F16 match BF16.
    return re.search(rf"(^|[/._-]){re.escape(wanted)}($|[/.-])", name.upper()) is not None


def _flat_name(name: str) -> str:
    """A repository's file name with its folders folded in, so that it cannot leave the folder that it is put in."""
    return re.sub(r"[/\\:]", "--", name)


def _checked(path: Path) -> Path:
    """The file to give llama.cpp for `path`, once every part is seen to be a GGUF file."""
    files = [path.with_name(name) for name in _parts(path.name)]
    for file in files:
        try:
            with file.open("rb") as stream:
                magic = stream.read(4)
        except OSError as error:
            raise UsageError(f"Cannot read the model file {file}: {error.strerror}. Check the path.") from error
        if magic != b"GGUF":
            raise UsageError(
                f"{file} is not a GGUF file. If it is a Git LFS pointer or a saved web page, download the model itself."
            )
    return files[0]
