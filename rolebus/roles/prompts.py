"""The Jinja2 templates of a role. The class attributes of `Role` that hold them can be replaced in a subclass."""

PERSONA = """You are {{ name }}{% if profile and profile != name %}, the {{ profile }}{% endif %}.
{% if desc %}
{{ desc }}
{% endif %}
{% if goal %}
Your goal: {{ goal }}
{% endif %}
{% if constraints %}
Your constraints: {{ constraints }}
{% endif %}
{{ setting }}"""

THINK = """Choose your next action from these:
{% for name, purpose in actions.items() %}
- {{ name }}{% if purpose %}: {{ purpose }}{% endif %}

{% endfor %}
- {{ stop }}: nothing is left to do
{% if done %}
You have just done: {{ done | join(", ") }}.
{% endif %}
Reply with JSON: {"action": "<name>"}"""

PLAN = """Plan how to do what was asked, in as few tasks as it takes. Each task uses one of these actions:
{% for name, purpose in actions.items() %}
- {{ name }}{% if purpose %}: {{ purpose }}{% endif %}

{% endfor %}
{% if failed %}

The task "{{ failed.instruction }}" failed: {{ error }}
{% for task in done %}
Task {{ task.id }} is done, and new tasks can depend on it: {{ task.instruction }}
{% endfor %}
Plan only what is left. Mend that failure if your actions can. If it is for others to mend, plan one task that \
reports it to them.
{% endif %}

Reply with JSON that has a list of "tasks". Each has an "id" (from {{ first_id }}), an "action", an "instruction" \
with every detail that the task needs, and "depends_on": the ids of earlier tasks whose results it uses."""
