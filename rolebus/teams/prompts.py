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

LATER = "Later, the user added this. It may speak of a list of ideas that is not shown here:"

FRAME = """Topic: {{ topic }}

You prepare a brainstorm on this, among these viewpoints:
{% for name, about in viewpoints.items() %}
- {{ name }}{{ ": " ~ about if about else "" }}
{% endfor %}

Reply with JSON.
- "title": a heading for the report, of at most ten words.
- "standpoints": for each name, one sentence that fits that viewpoint to the topic, in the form "You are <a kind of \
person>, and look for ideas in <a wide area>." The areas must not overlap. Propose no idea yet.
- "criteria": those by which the topic says to rate the ideas, each in a word or two. If it names none, the three that \
matter most for it.
- "details": anything else that the topic asks to be told for each idea, each in a few of the topic's own words. Most \
topics ask for none: then []."""

BRIEF = """Topic: {{ topic }}
{% if earlier %}

The ideas so far:
{% for number, idea in earlier.items() %}
{{ number }}. {{ idea }}
{% endfor %}
{% endif %}

{{ follow_up or ("Build on these: combine them, or fill a gap." if earlier else "Propose your ideas.") }}"""

ASK_PERSON_FOR_IDEAS = 'Give each of your ideas on a line of its own, or say "pass".'

LIST_DIRECTIONS = """Topic: {{ topic }}

{% if standpoint %}
Your standpoint: {{ standpoint }}
{% endif %}
List {{ 2 * count }} rough ideas, in a few words each. Each must be of another kind than all before it, and the later \
ones must be some that few people would think of. Reply with JSON: {"directions": [...]}"""

PROPOSE = """Topic: {{ topic }}

{% if standpoint %}
Your standpoint: {{ standpoint }}
{% endif %}
Your rough ideas:
{% for direction in directions %}
- {{ direction }}
{% endfor %}

Pick the {{ count }} that are promising and differ most from each other, and make each bolder and more specific. Reply \
with JSON: "ideas", each with a short "title", and a "description" of one or two sentences that says concretely \
what it is. Do not restate the topic."""

BUILD_ON = """Topic: {{ topic }}

The ideas so far{{ ", the best first" if follow_up else "" }}:
{% for number, idea in earlier.items() %}
{{ number }}. {{ idea }}
{% endfor %}

{% if follow_up %}
The user now asks: {{ follow_up }}
Propose {{ count }} new {{ "idea" if count == 1 else "ideas" }} for that.
{% else %}
Your standpoint: {{ standpoint }}
Propose {{ count }} new {{ "idea" if count == 1 else "ideas" }} that others' ideas make you think of: join two into \
something that neither is, or fill a gap that all leave. Do not restate one.
{% endif %}
Reply with JSON: "ideas", each with the numbers that it "builds_on", a short new "title", and a "description" of one \
or two sentences that can be read without the list."""

FIND_TWINS = """Topic: {{ topic }}

{% for number, idea in ideas.items() %}
{{ number }}. {{ idea }}
{% endfor %}

Which of these are the same idea in other words? Ideas that only share a theme are not. Reply with JSON: "twins", a \
list with the numbers of each such group, or []."""

COMPARE = """Topic: {{ topic }}

A: {{ one }}
B: {{ other }}

Reply with JSON: the main "difference" in a few words, and then whether they are the "same" idea, so that one who \
carries out A has also done B."""

CRITIQUE = """Topic: {{ topic }}

An idea: {{ idea }}

What is most likely to go wrong with this very idea? Reply with JSON: your "objection", in one sentence of at most 30 \
words."""

ASK_FOR_OBJECTIONS = """{% for number, idea in ideas.items() %}
{{ number }}. {{ idea }}
{% endfor %}

What is likely to go wrong with these ideas? Give each objection on a line that starts with its idea's number."""

SCORE = """Topic: {{ topic }}

An idea: {{ idea }}
{% if objection %}
A critic says: {{ objection }}
{% endif %}

Judge the idea on: {{ criteria | join(", ") }}. Scores go from 1 to 10, and more is always better, so for a cost, an \
effort or a risk, 10 means very little of it. The usual idea on this topic gets 5, and only the best in twenty gets 9. \
Reply with JSON: your "assessment" in one sentence of at most 30 words, which says what speaks for the idea and does \
not repeat the critic; and then "scores", by criterion."""

PLAN_START = """Topic: {{ topic }}

An idea: {{ idea }}
{% if objection %}
A critic says: {{ objection }}
{% endif %}

Reply with JSON: the "first_step", one sentence on what someone can do this week to test the idea cheaply\
{% if details %}; and under "details", one short sentence for each of: {{ details | join("; ") }}{% endif %}. \
Do not make up facts."""

SUMMARISE_IDEAS = """Topic: {{ topic }}

Of {{ count }} ideas, these stand out, by rank:
{% for place, idea in top.items() %}
{{ place }}. {{ idea.idea }}
   Score: {{ "%.1f" | format(idea.score) }} of 10. For it: {{ idea.assessment }} Against it: {{ idea.objection }}
{% endfor %}

Write the opening of a report for someone who will read nothing else: which idea to start with and why, its main risk, \
and what to keep in reserve. {% if follow_up %}Also say what has come of their last request: {{ follow_up }}
{% endif %}Name ideas by their titles, and use at most four plain sentences. Reply with JSON: {"summary": "..."}"""

READ_FOLLOW_UP = """Topic: {{ topic }}

The criteria, with their weights: {{ criteria }}

The ideas so far, ranked on those:
{% for idea in ideas %}
{{ loop.index }}. {{ idea.title }}
{% endfor %}

The user now asks: {{ follow_up }}

Reply with JSON. "new_ideas": how many new ideas that calls for: 1 to combine or change ideas, 3 for "more" without a \
number, 0 for a question or a new ranking. "criteria": if the user wants other criteria or other weights, all those \
to rank by, each with its "name" and "weight"; else []."""

_DISCUSSION = """The topic: {{ topic }}

{% for speech in said %}
{{ speech.sent_from or "The user" }}: {{ speech.content }}

{% endfor %}
"""

CALL_ON = (
    "{% if said is not none %}\n"
    + _DISCUSSION
    + """{% endif %}
{{ name }}, you have the floor.{{ " " ~ question if question else "" }}"""
)

SPEAK = """Speak as yourself, in at most five sentences. Answer what the others have said, and add something new. Say \
so where you agree or have changed your mind, and do not agree just to be polite. Do not make up facts."""

ASK_PERSON_TO_SPEAK = "What do you say?"

CHOOSE_SPEAKER = (
    _DISCUSSION
    + """Who can best take the discussion further now?
{% for name, about in among.items() %}
- {{ name }}{{ ": " ~ about if about else "" }}
{% endfor %}
{% if may_end %}
- nobody: if all that matters has been said
{% endif %}

Hear everyone, and let one who was challenged answer. Reply with JSON: the "next" speaker, and one short "question" \
for them."""
)

CHECK_AGREEMENT = (
    _DISCUSSION
    + """Do all speakers now support the same answer to the topic, with no objection left unanswered? Reply with JSON: \
what is still "unsettled", in a few words, and then whether they have "agreed"."""
)

WRITE_MINUTES = (
    _DISCUSSION
    + """Write the minutes for someone who was not there. Use only what was said.\
{{ "" if ended_by == "agreement" else " The speakers may not have agreed, so say only what is so." }} \
Reply with JSON: a short "title"; a "summary" of at most three sentences, with the outcome first; "decisions", only \
what all accepted; "next_steps", each with who takes it if someone offered; "open_points"; and under "positions", one \
sentence on where each speaker stood in the end. A list may be empty, and no point belongs in two."""
)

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
