"""The gate, limits and the round engine. Nothing here is public under this path."""
