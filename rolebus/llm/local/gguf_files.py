"""Choosing among GGUF files, and checking one before it is loaded."""

from __future__ import annotations

import re
from pathlib import Path

from rolebus.errors import UsageError

_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "IQ4_XS", "MXFP4", "F16", "BF16")
_SPLIT = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|(^|[._-])imatrix\.gguf", re.IGNORECASE)


def parts(name: str) -> list[str]:
    """All the files of the model that `name` is a file of. llama.cpp is given the first and finds the rest."""
    split = _SPLIT.fullmatch(name)
    if not split or not int(split["count"]):
        return [name]
    return [f"{split['stem']}-{n:05}-of-{split['count']}{split['suffix']}" for n in range(1, int(split["count"]) + 1)]


def choose(label: str, names: list[str], choice: str) -> list[str]:
    """The files of the GGUF model among `names` that fits `choice`, or none if there is no GGUF model at all."""
    found = {parts(name)[0] for name in names if name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(name)}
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
    files = parts((matches or models)[0])
    if missing := [name for name in files if name not in names]:
        raise UsageError(f"{label} lacks {missing[0]}, a part of a split model. Name another quantisation or model.")
    return files


def _fits(name: str, wanted: str) -> bool:
    # Q6_K must not match Q6_K_L, nor F16 match BF16.
    return re.search(rf"(^|[/._-]){re.escape(wanted)}($|[/.-])", name.upper()) is not None


def flat_name(name: str) -> str:
    """A repository's file name with its folders folded in, so that it cannot leave the folder that it is put in."""
    return re.sub(r"[/\\:]", "--", name)


def checked(path: Path) -> Path:
    """The file to give llama.cpp for `path`, once every part is seen to be a GGUF file."""
    files = [path.with_name(name) for name in parts(path.name)]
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
