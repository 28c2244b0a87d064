"""A project's files on disk: which of them a run may see, what it changed, and how to undo that."""
