"""The Jinja2 templates of the code actions. Each action's `prompt` field replaces its own."""

WRITE_CODE = """{{ task }}

Write this as complete Python code that needs no input from a person. Reply with one ```python block."""
