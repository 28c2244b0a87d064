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

Write it anew, as complete Python code for the task in general. Do not special-case an example, \
and leave tests out. Reply with one ```python block."""

SAMPLE = """{{ task }}
{% if signatures %}

Define {{ signatures | join(" and ") }}.
{% endif %}
{% if has_examples %}

The examples will be checked for you, so leave tests out.
{% endif %}
{{ approach }}"""

# Samples of one prompt tend to share their mistakes, and then their agreement says little.
APPROACHES = (
    "",
    "Use the simplest method, even if it is slow.",
    "Mind each word of the request, and unusual inputs.",
    "Use the standard library where it helps.",
)

WRITE_TESTS = """{{ task }}

Do not solve this. Write five tests of {{ signatures | join(" and ") }}, each a one-line assert with small, valid \
arguments that differ from those above. Test cases that a careless solution would get wrong. \
Reply with one ```python block."""

DISAGREE = "The code and an example in the request disagree, so one of them is wrong. The output is the best try."

ANALYST = """You work in a Python notebook, with pandas, scipy, scikit-learn and matplotlib, and no network. Variables \
are kept between cells. Every number that you state must come from a cell's output. Follow the request's own method \
and format. An answer has no code, and gives the result first. Add the method briefly, and any doubt that bears \
on it."""

PLAN_ANALYSIS = """{% if failed %}
That step kept failing. Find another way.
{% endif %}
The request is:
{{ request }}

Say what is still to be computed for it, with one step for each cell. One step is enough, unless a later one depends \
on seeing an output. Reply with JSON: {"steps": ["Compute ..."]}"""

WRITE_CELL = """Next step: {{ step }}
{% if is_last %}
No step comes after it, so go on to the final results that the request asks for.
{% endif %}
Write one cell for it, which prints its results with their names. Reply with one ```python block."""

REPAIR_CELL = "Find the cause, and write the whole cell again. Reply with one ```python block."

LAST_STEP = "Compute what is still lacking."

CHECK_OUTPUTS = """{% if numbers %}
No output has given {{ numbers | join(", ") }}.
{% endif %}
Do the outputs give all that the request asks for, and are they right? Reply with JSON: {"complete": true}, or \
{"complete": false, "next_step": "Compute ..."}"""

ANSWER = """{% if numbers %}
No output has given {{ numbers | join(", ") }}, so do not state that.
{% endif %}
The request is:
{{ request }}

Answer it from the outputs. If it states a format, write that format exactly, with the results filled in."""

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
