"""The round loop, a turn, and the gate that every call passes. docs/internals.md walks through it."""
