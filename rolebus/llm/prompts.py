"""What the client itself says to a model."""

SCHEMA = """Reply with one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}"""

AGAIN = """That reply cannot be used: {{ problem }}.
Reply again, in full and corrected.
{% if schema %}
Give one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}
{% endif %}"""

GO_ON = "Go on with the task. If it is done, give your answer."
# Stands between a tool's result and the user's words, for a server that takes nothing else there.
BETWEEN = "(The results have been read.)"
IMAGE_LEFT_OUT = "[An image, which this model cannot see.]"
IMAGE_REFUSED = "[An image that the server refused.]"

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

# A small model copies its own earlier turns, so the embedded one gets the whole state as a single question.
STATE = """Task: {{ task }}

Done so far:
{% for line in done %}
- {{ line }}
{% else %}
nothing
{% endfor %}

{% if closing %}
{{ closing }}
{% else %}
What is the next step?
{% endif %}"""

ANSWER_NOW = "Answer the task from these results."

# Worked examples for it, with tools of their own: a task, what is done, and the reply.
_CARS = "What do Mia and Tom drive?"
_MIA, _TOM = 'look_up {"name": "Mia"} gave: a van', 'look_up {"name": "Tom"} gave: '
EXAMPLES = [
    (_CARS, [_MIA], '{"thought": "I have Mia, but not yet Tom.", "tool": "look_up", "arguments": {"name": "Tom"}}'),
    (
        _CARS,
        [_MIA, _TOM + "see record R7"],
        '{"thought": "R7 is only named, so I must open it.", "tool": "open", "arguments": {"id": "R7"}}',
    ),
    (
        _CARS,
        [_MIA, _TOM + "see record R7", 'open {"id": "R7"} gave: a taxi'],
        '{"thought": "I have all that was asked.", "answer": "Mia drives a van, and Tom a taxi."}',
    ),
]

GUIDANCE = """The user has added this guidance:
{{ texts | join("\\n") }}"""
