"""The host and each guest have a copy of the run's files, and send each other what has changed."""

import secrets
from collections.abc import Mapping

from rolebus.files.change import Change, File
from rolebus.files.recorded import inside, packed, unpacked
from rolebus.files.rules import Kind
from rolebus.runtime.context import RunContext
from rolebus.text import listing


def receive_files(run: RunContext, files: Mapping[str, str | None], base: Mapping[str, str] | None) -> None:
    """Writes the other side's files, so that `undo` can take them back.

    `base` is what the other side took them to be. A file that has changed here too stays as it is.
    """
    rules, after, kept = run.file_rules(), {}, []
    for name, content in files.items():
        path = inside(run.workspace, name)
        if (own := packed(path) if path.is_file() else None) == content:
            continue
        hidden = own is not None and rules.kind(name) is not Kind.VISIBLE
        if hidden or path.is_dir() or (base is not None and own != base.get(name)):
            kept.append(name)
        else:
            after[name] = None if content is None else unpacked(content)
    if after:
        run.change_log().apply(
            Change.between({name: File.at(run.workspace / name) for name in after}, after), secrets.token_hex(8)
        )
    if kept:
        run.warn(f"Two processes changed {listing(kept)} at once. Each keeps its own until the host's is sent again.")
