"""The Jinja2 templates of the software team. Each is the default of a field of its action."""

_PROJECT = """{% if files %}
The project has these files:
{{ files }}

{% endif %}
"""

_GUIDES = """{% if guides %}
The project's rules for contributors:
{{ guides }}

{% endif %}
"""

SPEC = (
    _PROJECT
    + """The request: {{ request }}

List what the finished work must do, as few requirements as cover every part of the request, each of which someone \
could check. Keep its names and examples exactly, add nothing that it does not ask for, and write in its language. \
Reply with JSON: the "requirements"; your "assumptions", only where the request leaves a real choice open; and \
"is_bug", true only if it asks to mend behaviour of existing code that is wrong today."""
)

TRIAGE = """The request: {{ request }}

Does it report a bug, as opposed to asking for something new or different? Reply with JSON: "is_bug", true or false."""

DESIGN = (
    _PROJECT
    + _GUIDES
    + """The request: {{ request }}

{{ spec }}

{% if files %}
Plan this change. First look at the code that it touches, its callers, its tests and its docs, with several tool calls \
at a time. The plan should be the smallest that the project's owner would merge: in the project's own style, with \
tests added to its existing test files, and with its docs and changelog kept up where it keeps them.
{% else %}
Plan this new project, with as few files as a professional would use. It needs automated tests and a README.md. \
Use Python unless the request suggests another language. Use the \
language's standard library and its usual test runner (for Python, pytest) unless the request calls for more, and \
declare any dependency in the usual manifest. Each file is written by someone who sees only this plan and the files \
that it "needs", so settle every name, signature and format that two files share.
{% endif %}

Reply with one JSON object:
- "summary": one sentence for the user on what the change does.
- "notes": what the engineer has to know{% if files %}, such as where to edit and which conventions hold{% endif %}.
- "files": for each, its "path" and "purpose"; the signatures that it "defines" for others; the planned files that \
it "needs" to see first, if any; and "delete": true if it goes.
{% if files %}
- "test": a shell command that runs the project's test suite. \
{% if test_command %}Leave it empty for `{{ test_command }}`, unless the project's own way differs.{% endif %}

- "removes_tests": the existing tests that the request calls for deleting or renaming, if any, each by its name, a \
part of its name or its file.
{% else %}
- "install": the shell command that a user runs first, or "" if nothing has to be installed.
- "test": the shell command that runs all the tests.
{% endif %}
- "start": one short shell command that shows the program working. It is run in a fresh copy, with no input, and must \
succeed; a server must stay up on localhost. Leave it empty for a library.
- "examples": each example whose result the request itself gives, as a shell "command" for a fresh copy, and the whole \
lines that it "prints", quoted exactly from the request. There may be none."""
)

SHORT_DESIGN = """{% if shown %}
The project:
{{ shown }}

{% endif %}
The request: {{ request }}

Which files must be {{ "changed or added" if shown else "written" }}? Use as few as will do, the request's own file \
names, and no documents unless it asks for them. {{ "" if shown else "Use Python unless it names another language. " }}\
Reply with JSON: the paths of those "files"; the request's "examples" \
of a shell command with its output, if any, each with the "command" and what it "prints", copied exactly\
{% if shown %}; the files that it says to "delete", if any; and under "removes_tests" the tests that it says to rename \
or remove, if any{% endif %}."""

_OTHERS = """{% if others %}
Other files of the project:
{{ others }}

{% endif %}
{% if old %}
The file as it is now:
{{ old }}

{% endif %}
"""

_ONE_BLOCK = """Reply with the whole file as one fenced block, and nothing else.\
{% if path.endswith(".md") %} Use four backticks for that fence.{% endif %}"""

WRITE_FILE = (
    _GUIDES
    + _OTHERS
    + """{% if design.summary or design.notes %}
{{ spec }}

The plan:
{{ design }}

{% endif %}
The request: {{ request }}

{% if is_test and old %}
Add tests for the request to {{ path }}, in its style. Keep the tests that it has.
{% elif is_test %}
Write {{ path }}: short tests of what the request asks for, with any examples of it among them. Test the real code, \
expect only results that are certain, and have a test write any file that it needs, in a temporary folder.
{% elif old %}
Change {{ path }} as the request needs, and keep the rest of it as it is.
{% else %}
Write {{ path }}.
{% endif %}
{% if path.lower() == "readme.md" and not old and design.test %}
Say briefly what the project is and how to use it. Give the plan's install, test and start commands exactly as they are.
{% endif %}
"""
    + _ONE_BLOCK
)

DIAGNOSE = """{{ shown }}

The request: {{ request }}

{{ failure }}

Which of the files have to change? Reply with JSON that has a list of "files"."""

FIX_FILE = (
    _OTHERS
    + """The request: {{ request }}

{% if failure %}
The last try went wrong. {{ failure }}

{% endif %}
Write {{ path }} so that it {{ "tests" if is_test else "does" }} what the request says.\
{% if is_test and old %} Keep the tests that it has.{% endif %} """
    + _ONE_BLOCK
)

FIX_TEST = """The request: {{ request }}

A test failed on two versions of the code, so it may itself be wrong.
{{ test }}
{% if failure.is_mismatch %}
At the gap, both gave: {{ failure.error.partition("assert ")[2].partition(" ==")[0] }}
{% elif failure.error %}
Its error was: {{ failure.error }}
{% endif %}

Complete this one test in a few lines. It expects what the request says and no more. Reply with one fenced block."""

EDIT = (
    _PROJECT
    + _GUIDES
    + """The request: {{ request }}

{% if design %}
{{ spec }}

The architect's plan, which you may improve on:
{{ design }}

{% endif %}
{% if bug %}
{% if diff %}
The work so far, which is in the files:
{{ diff }}

{% endif %}
It has come back to you. {{ bug }}

Find the cause, wherever it is, and mend it.
{% else %}
Carry out every part of the request.
{% endif %}
- Make the smallest change that the project's owner would merge. Read a file before you edit it, and match its style.
- Add tests where the project keeps them, in the way that it writes them. For a bug, one must fail on the old code.
- Keep the docs, the changelog and the declared dependencies in step, where the project has them.
- You may correct a test that is wrong, and must then say so. Never delete, skip or rename a test to get past it. An \
example in the request is always right.
- Make several tool calls at a time where you can; they take effect in order.
- Use run_tests before you finish{% if test_command and not (design and design.test) %}, with \
`{{ test_command }}`{% endif %}. Then reply with a few sentences on what you did, and on anything that you \
could not do."""
)

REVIEW = (
    _GUIDES
    + """The request: {{ request }}

{% if whole %}
The work{% if not report %}, which may be only one part of that{% endif %}:
{% else %}
The change is too long to show, so read each of its files:
{% endif %}
{{ work }}

{% if report %}
The tester's report:
{{ report }}

{% for note in report.notes %}
Its author says: {{ note }}

{% endfor %}
{% for assumption in report.assumptions %}
It was assumed: {{ assumption }}
{% endfor %}
{% endif %}
{% if requirements %}
The requirements:
{% for text in requirements %}
{{ loop.index }}. {{ text }}
{% endfor %}

{% endif %}
Review it as the project's owner would{% if tools %}, and look at its files if that does not tell you enough{% \
endif %}. \
Reply with JSON:
{% if requirements %}
- "requirements": for each one in order, your "evidence" in a sentence, and its "status": "met", "unmet", or \
"unchecked" if you cannot tell.
{% endif %}
{% if "problems" in keys %}
- "problems": anything else that must be mended before it is merged, such as a bug, a part of the request that is \
missed, a broken convention, a stray file or a test that was weakened. Leave out matters of taste; often there are none.
{% endif %}"""
)
