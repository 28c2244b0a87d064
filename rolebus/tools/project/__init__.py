"""Runs a project's own commands, such as its tests, on a throwaway copy of it."""
