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

Write it anew, as complete Python code. Reply with one ```python block."""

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

SPEC = """The request: {{ idea }}
{% if existing %}
It adds to a project that has these files:
{{ existing }}
{% endif %}

List what the Python code must do, as few short requirements as cover the request. Keep its names exactly, and add no \
features that it does not ask for. Reply with JSON that has a list of "requirements"."""

DESIGN = """{{ spec }}

The request: {{ idea }}
{% if existing %}
It adds to a project that has these files. Name one of them to change it.
{{ existing }}
{% endif %}

Choose the Python files to write, without tests, each after those that it imports. Use as few as will do: one function \
or class needs one file. Reply with JSON that has a list of "files". Each has a "path" that ends in .py, and under \
"defines" the signatures of its public functions and classes."""

WRITE_FILE = """{% if others %}
Other files of the project, which you can import:
{{ others }}

{% endif %}
{% if old %}
{{ path }} is now as follows. Keep all that it does.
```python
{{ old }}
```

{% endif %}
{% if spec %}
{{ spec }}

{% endif %}
{% if design %}
{{ design }}

{% endif %}
The request, which comes before any note above: {{ idea }}

Write the whole of {{ path }}{% if defines %}, with {{ defines | join(", ") }}{% endif %}. \
Use the standard library unless the request names a package, and write no tests or examples. \
Reply with one ```python block."""

FIX_FILE = """{% if others %}
Other files of the project:
{{ others }}

{% endif %}
{{ path }} is now:
```python
{{ old }}
```

{{ failure }}

The request: {{ idea }}

Write the whole of {{ path }} again, so that it does what the request says. Reply with one ```python block."""

WRITE_AFRESH = """{% if others %}
Other files of the project, which you can import:
{{ others }}

{% endif %}
{{ idea }}

Write the whole of {{ path }}{% if names %}, with {{ names | join(", ") }}{% endif %}, and no tests or examples. \
Reply with one ```python block."""

WRITE_TESTS = """{{ code }}
{% if spec %}

{{ spec }}
{% endif %}

The request: {{ idea }}

Write about three short pytest functions for each thing that the request asks for. Use tiny, ordinary inputs whose \
result is certain, and plain asserts. Test nothing that the request leaves open. Import the code; do not repeat it. \
Reply with one ```python block."""

DIAGNOSE = """{{ code }}

The request: {{ idea }}

{{ failures }}

{% if rewritten %}
The engineer has gone over the code, and these tests still fail. That often means that the test expects a wrong value.
{% endif %}
Either the test or the code can be wrong: judge both by the request. Reply with JSON: your "reason" in a sentence or \
two, what is "wrong" ("test" or "code"), and the code "files" that would have to change."""

FIX_TEST = """The request: {{ idea }}

This test expects something that the request does not say:
```python
{{ test }}
```
It failed with:
{{ error }}
{% if reason %}
{{ reason }}
{% endif %}

Write the test {{ name }} again, with the result that the request calls for. Reply with one ```python block."""
