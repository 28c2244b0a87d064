"""What the client itself says to a model."""

SCHEMA = """Reply with one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}"""

AGAIN = """That reply cannot be used: {{ problem }}.
Reply again, in full and corrected.
{% if schema %}
Give one JSON object, and nothing else, that is valid under this JSON schema:
{{ schema }}
{% endif %}"""
