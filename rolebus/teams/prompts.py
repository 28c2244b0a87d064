"""The Jinja2 templates of the ready-made teams. Each is the default of an action's `prompt` field."""

FIX_CODE = """This code was written for the task below.
```python
{{ code }}
```
Running it gave:
```
{{ output }}
```

The task: {{ task }}

Find the cause, and write the whole corrected code. Reply with one ```python block."""

TRY_AGAIN = """{{ task }}

An earlier try went wrong. {{ output }}

Write it anew, as complete Python code for the task in general. Do not special-case an example. Reply with one \
```python block."""

ANOTHER_SAMPLE = """{{ task }}
{% if signatures %}

Define {{ signatures | join(" and ") }}.
{% endif %}"""

WRITE_TESTS = """{{ task }}

Do not solve this. Write five tests of {{ signatures | join(" and ") }}, each a one-line assert with small, valid \
arguments that differ from those above. Reply with one ```python block."""

DISAGREE = "The code and an example in the request disagree, so one of them is wrong. The output is the best try."

PROPOSE = """Topic: {{ topic }}
{% if feedback %}

{{ feedback }}
{% endif %}

{% if viewpoint %}
Your viewpoint: {{ viewpoint }}
{% endif %}
Propose your one best idea for the topic. Reply with JSON: a short "title", and a "description" of two sentences \
that says concretely what to do."""

CRITIQUE = """Topic: {{ topic }}

{% for author, idea in ideas.items() %}
{{ author }}'s idea: {{ idea }}
{% endfor %}

What is most likely to go wrong with each idea? Reply with JSON that gives, under each author's name, one sentence \
on the main risk of that idea."""

REFINE = """These ideas are on the table:
{{ ideas }}

The critic's objections:
{{ critique }}

Meet the objection to your idea, or replace the idea with a better one."""

RANK = """Topic: {{ topic }}

{% for author, idea in ideas.items() %}
{{ author }}'s idea: {{ idea }}
{% endfor %}

The critic's objections:
{{ critique }}

Weigh each idea's value against its risk. Reply with JSON: under "assessments", one sentence for each author's idea; \
under "ranking", every author's name once, the best idea first."""

ARGUE = """The motion: {{ motion }}
{% if speeches %}

{% for speech in speeches %}
{{ speech.sent_from }} said: {{ speech.content }}

{% endfor %}
{% endif %}

You argue that the motion is {{ "right" if in_favour else "wrong" }}. \
{% if speeches %}Rebut your opponent's last point, and give a new reason of your own.\
{% else %}Give your strongest reason.{% endif %} Speak for at most four sentences."""

JUDGE = """The motion: {{ motion }}

{% for speech in speeches %}
{{ speech.sent_from }} said: {{ speech.content }}

{% endfor %}
{{ pro }} argued for the motion, and {{ con }} against it. Who argued better? Reply with JSON: your "reason" in two \
sentences, then the "winner"."""
