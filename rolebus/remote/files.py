"""The host and each guest have a copy of the run's files, and send each other what has changed."""

import secrets
from collections.abc import Mapping

from rolebus.files.change import Change, File
from rolebus.files.recorded import inside, is_stub, packed, unpacked
from rolebus.files.rules import Kind
from rolebus.ledger.packing import digest
from rolebus.runtime.context import RunContext


def receive_files(run: RunContext, files: Mapping[str, str | None], base: Mapping[str, str] | None) -> None:
    """Writes the other side's files, so that `undo` can take them back.

    `base` is what the other side took them to be. A file that has changed here too stays, with theirs beside it.
    """
    rules = run.file_rules()
    after: dict[str, File | None] = {}
    for name, content in files.items():
        path = inside(run.workspace, name)
        is_free = not path.exists() or (path.is_file() and rules.kind(name) is Kind.VISIBLE)
        own = packed(path) if is_free and path.exists() and not is_stub(content) else None
        if is_stub(content):
            if not path.exists():
                run.warn(f"{name} is too large to send to another process. Share a --workspace.")
        elif is_free and (own == content or base is None or own == base.get(name)):
            after |= {} if own == content else {name: unpacked(content) if content else None}
        elif content is not None:
            after[beside := f"{name}.conflict-{digest(content, 3)}"] = unpacked(content)
            run.warn(f"Two processes changed {name} at once. The other version is {beside}.")
    if after:
        before = {name: File.at(run.workspace / name) for name in after}
        run.change_log().apply(Change.between(before, after), secrets.token_hex(8))
