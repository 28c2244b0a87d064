"""The Jinja2 templates of playbooks."""

TASK = """{{ description }}
{% if notes %}

Keep to these notes:
{{ notes }}
{% endif %}
{% if variables %}

Known values:
{% for name, value in variables.items() %}
${{ name }} = {{ value }}
{% endfor %}
{% endif %}
{% if log %}

So far:
{% for entry in log %}
- {{ entry }}
{% endfor %}
{% endif %}
{% if step %}

Your step now: {{ step }}
{{ how }}
{% endif %}"""

# How to carry out a step, by its form.
HOW = {
    "any": "Do this step only. When it is done, reply with its result.",
    "say": "Write what you say. Reply with those words alone.",
    "ask": "Write the question that you ask. Reply with the question alone.",
    "value": "Reply with the value alone.",
}

RESPOND = "{{ sender }} says to you: {{ text }}\n\nGive your answer."

MINUTES = """Meanwhile in the meeting:
{% for remark in remarks %}
{{ remark.sender }}: {{ remark.text }}
{% endfor %}"""

JUDGE = """{% for line in news %}
New message from {{ line }}
{% endfor %}
{% for name, value in variables.items() %}
${{ name }} = {{ value }}
{% endfor %}

Conditions:
{% for trigger in triggers %}
{{ loop.index }}. {{ trigger }}
{% endfor %}

Which of the conditions are true now? Reply with JSON: "matches", the list of their numbers, which may be empty."""
