"""The Jinja2 templates of the ready-made flows, and the descriptions of their tools."""

REVISE_PLAN = "Replaces the tasks after the present one, if they no longer fit."
STOP_PLAN = "Gives up the remaining tasks, if they are needless or impossible."

CLOSE = """Your work on this gave:
{% for finding in findings %}
{{ finding }}
{% endfor %}

From that, answer: {{ task }}"""

SPLIT = """Split what was asked into as few tasks as it takes.
{% if tools %}
A task can use these tools:
{% for tool in tools %}
- {{ tool.name }}: {{ tool.description }}
{% endfor %}
{% endif %}

Reply with JSON that has a list of "tasks". Each has an "id" (from 1), an "instruction" with every detail that the \
task needs, and "depends_on": the ids of earlier tasks whose results it uses. If one would do, give no tasks."""

INTRO = """{% if whole != brief %}
This is one part of the request: {{ whole }}
Do only this part: {% endif %}{{ brief }}"""

SUMMARISE = """The task: {{ task }}

The outcome:
{{ outcome }}

Summarise the outcome in a few sentences. Keep every name and number that later work may need."""
