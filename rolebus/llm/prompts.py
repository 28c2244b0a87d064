"""What the client itself says to a model."""

SCHEMA = """Reply with one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}"""

AGAIN = """That reply cannot be used: {{ problem }}.
Reply again, in full and corrected.
{% if schema %}
Give one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}
{% endif %}"""


TOOLS = """{% if code %}
To run Python, reply with one ```python block that prints what you need. You are then shown what it printed.
{% endif %}
{% if tools %}
You have these tools:
{% for tool in tools %}
- {{ tool }}
{% endfor %}

To use one, reply only with JSON: {"thought": "...", "tool": "<name>", "arguments": {...}}. You are then shown its \
result. Never guess what a tool can tell you.
{% endif %}
{% if not must_call %}
When the results give you the answer, reply with \
{{ 'it in plain words, and no code' if code else '{"thought": "...", "answer": "..."}' }}.
{% endif %}"""

# After the newest result. A small model otherwise answers from whatever it saw last.
NEXT_MOVE = "The task was: {{ task }}"

# Shown to the embedded model alone, with tools of its own, as a pattern of several steps.
EXAMPLE = [
    ("user", "An example with other tools: what do Mia and Tom drive?"),
    ("assistant", '{"thought": "I need Mia first.", "tool": "look_up", "arguments": {"name": "Mia"}}'),
    ("user", "Result of look_up:\nMia drives a van."),
    ("assistant", '{"thought": "I have Mia. I still need Tom.", "tool": "look_up", "arguments": {"name": "Tom"}}'),
    ("user", "Result of look_up:\nSee record R7."),
    ("assistant", '{"thought": "That only points to R7. I must open it.", "tool": "open", "arguments": {"id": "R7"}}'),
    ("user", "Result of open:\nA taxi."),
    ("assistant", '{"thought": "I have all that was asked.", "answer": "Mia drives a van, and Tom a taxi."}'),
]
