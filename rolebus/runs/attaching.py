"""Joins the files that a caller gives to the run's idea or follow-up."""

from collections.abc import Sequence

from rolebus.errors import UsageError
from rolebus.events import FileAttached
from rolebus.files.attachments import Attachment, digests
from rolebus.runtime.options import RunOptions
from rolebus.runtime.run import Run
from rolebus.runtime.state import RunState
from rolebus.tools.attachments.describing import described

NO_MESSAGE = "Attachments come with an idea or a follow-up. Give one, to say what to do with them."


async def read_files(files: Sequence[Attachment], state: RunState) -> list[FileAttached]:
    """One that the run has already is not read again."""
    known = {file.name: old for file in files if (old := state.attachments.get(file.name)) and old.data == file.data}
    return [known.get(file.name) or await described(file) for file in files]


async def with_files_read(run: Run, options: RunOptions) -> RunOptions:
    """The options with `attached`, unless their files only repeat those that the run began with."""
    started = run.state.started
    if not options.attachments or (started and options.follow_up is None):
        return options
    # A script that is run again gives its idea with its files, and perhaps a follow-up too.
    if started and options.idea and digests(options.attachments) == started.attachments:
        return options
    state = run.context.root.state
    attached = await read_files(options.attachments, state)
    for file in attached if run.context.parent else ():
        if state.attachments.get(file.name, file).data != file.data:
            raise UsageError(f"The run around this one has another attachment named {file.name}. Rename this one.")
    return options.replace(attached=attached)
