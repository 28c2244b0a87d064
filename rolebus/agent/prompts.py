"""The Jinja2 templates of the presets."""

CODEACT = "Solve the task by running Python. Do not guess what code can work out."

MEMORY = """{% for name, items in lists.items() if items %}
Your memory of {{ name }}:
{% for item in items %}
- {{ item }}
{% endfor %}
{% endfor %}"""

REMEMBER = """{{ memory }}

The user said: {{ task }}
You answered: {{ answer }}

Update your memory. Reply with JSON that has, under each of {{ names | join(", ") }}, a list of short new facts worth \
keeping, which is empty if there are none; and under "forget", the exact entries that are done or no longer true."""

HANDED_OVER = """I have passed this conversation to {{ to }}, who answers the user from here on. {{ note }}
{% for tool, arguments, result in results %}
My call of {{ tool }} {{ arguments }} gave: {{ result }}
{% endfor %}"""
