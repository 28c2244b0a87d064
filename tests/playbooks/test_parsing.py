import codecs
import random
import re
from pathlib import Path

import pytest

from rolebus import UsageError
from rolebus.playbooks import parse

SHOP = """\
#!/usr/bin/env rolebus run
---
title: A tea shop
tools:
  - read_file
---
# Tea Seller:AI
You sell thé.
mood: calm

```python
# Not an agent
@playbook(public=True, triggers=["When asked for the time"])
def Clock(zone: str = "UTC") -> str:
    return "noon"
```

<!--
# Not one either
-->
## Take Order($tea, $cups=2)
public: true
Take an order for {$tea}.
<output_format>
# Receipt
## Lines
</output_format>
<unclosed>

### Triggers
- At the beginning
- When the user wants tea

### Steps
- Ask for a $name
- If the tea is green
  - Say "Steep it briefly"
    - Twice
- Return $name

### Notes
- Be polite

## Advise
Recommend a tea.

# MCP
remote:
  type: mcp
  url: http://127.0.0.1:1/mcp

# Guest:Human
"""


def parsed(text, name="shop.pb"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse(name)


def test_a_file_is_read_whole():
    program = parsed(SHOP)
    assert program.metadata == {"title": "A tea shop", "tools": ["read_file"]} and not program.warnings
    assert [(agent.name, agent.kind) for agent in program.agents] == [
        ("Tea Seller", "ai"),
        ("MCP", "mcp"),
        ("Guest", "human"),
    ]
    seller = program.agents[0]
    assert seller.description == "You sell thé.\nmood: calm" and seller.metadata == {"mood": "calm"}
    assert [(each.name, each.triggers) for each in seller.functions] == [("Clock", ["When asked for the time"])]
    order, advise = seller.playbooks
    assert (order.name, order.parameters, order.defaults) == ("Take Order", ["tea", "cups"], {"cups": 2})
    assert (order.kind, advise.kind, order.metadata) == ("steps", "react", {"public": True})
    assert "# Receipt\n## Lines" in order.description and "public" not in order.description
    assert order.triggers == ["At the beginning", "When the user wants tea"] and order.notes == "- Be polite"
    assert order.steps == [
        "Ask for a $name",
        'If the tea is green\n  - Say "Steep it briefly"\n    - Twice',
        "Return $name",
    ]


def in_the_lists(pattern, replacement):
    head, start, rest = SHOP.partition("### Triggers")
    lists, end, tail = rest.partition("### Notes")
    return head + start + re.sub(pattern, replacement, lists, flags=re.M) + end + tail


SAVED = {
    "crlf": SHOP.replace("\n", "\r\n"),
    "cr": SHOP.replace("\n", "\r"),
    "bom": codecs.BOM_UTF8 + SHOP.encode(),
    "utf-16": SHOP.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + SHOP.encode("utf-16-be"),
    "windows-1252": SHOP.encode("cp1252"),
    "tabs": re.sub(r"(?m)^(  )+(?=[-tu])", lambda found: "\t" * (len(found[0]) // 2), SHOP),
    "four spaces": in_the_lists(r"^( +)", r"\1\1"),
    "stars": in_the_lists(r"^( *)-", r"\1*"),
    "numbers": in_the_lists(r"^( *)-", r"\1\1 1."),
    "loose": in_the_lists(r"^( *)-", r"\n\1-"),
    "upper": re.sub(r"### \w+", lambda found: found[0].upper(), SHOP),
    "lower": re.sub(r"### \w+|:AI|:Human", lambda found: found[0].lower(), SHOP),
    "singular": SHOP.replace("### Triggers", "### Trigger:"),
    "no-break spaces": re.sub(r"(?m)^(#+(?= (?!Not a|Rec|Lin))| *-(?= [AWIRST])) ", "\\1\u00a0", SHOP),
    "no dollars": SHOP.replace("($tea, $cups=2)", "(tea, cups = 2)"),
    "trailing spaces": re.sub(r"(?m)^(#+ [A-Z]\w+|- .*)$", r"\1  ", SHOP).replace("Not an agent  ", "Not an agent"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_means_the_same_however_it_is_saved(form):
    assert SAVED[form] != SHOP and parsed(SAVED[form]) == parsed(SHOP)


def test_playbooks_above_any_agent_belong_to_one_named_after_the_file():
    assert [agent.name for agent in parsed("## Main\nHelp.\n# Bo\n", "helper.md").agents] == ["helper", "Bo"]


def test_an_import_is_pasted_in_at_its_indent():
    Path("parts").mkdir()
    Path("parts/inner.txt").write_text("- Deep")
    Path("parts/steps.md").write_bytes("- Two\r\n  !import inner.txt\r\n".encode("utf-16"))
    (agent,) = parsed("# A\n## Main\n### Steps\n- One\n!import parts/steps.md\n").agents
    assert agent.playbooks[0].steps == ["One", "Two\n  - Deep"]


def test_parsing_runs_no_code():
    parsed("# A\n```python\nopen('ran', 'w')\n@playbook\ndef F(): pass\n```")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("# A\n## Go\n\n## go", 4, 'already has a playbook named "Go", at shop.pb, line 2'),
        ("# A\n# a", 2, "already an agent"),
        ("# A\n!import gone.md", 2, "no such file"),
        ("# A\n!import shop.pb", 2, "circular: shop.pb -> shop.pb"),
        ("# A\n!import .env", 2, ".pb, .md or .txt"),
        ("# A\n!import https://example.invalid/a.md", 2, "not supported"),
        ("---\ntitle: x\n  a: [\n---\n# A", 3, "not valid YAML"),
        ("---\ntitle: x\n# A", 1, "no closing ---"),
        ("---\na: &a [1]\nb: *a\n---\n# A", 2, "alias"),
        ("# A\n```python\n@playbook\ndef f(:\n```", 4, "Python is not valid"),
        ("# A\n```python\nx = 1", 2, "no closing ```"),
        ("# A\n<!-- oh", 2, "no closing -->"),
        ("# A\n## Go($a, $a)", 2, "parameter list"),
        ("# A\n## Go\n{$a.b(1 + )}", 3, "cannot be filled in"),
        ("# A\n## Go\npublic: maybe", 3, "true or false"),
        ("# A\n## Go\n### Steps\nGreet", 3, "no steps"),
        ("# A\n### Steps\n- Greet", 2, "belongs to no playbook"),
        ("# A:Human\n## Go", 2, "cannot have playbooks"),
        ("Just prose.", 1, "no agent"),
        ("# A\n## Go\n### Steps\n" + "".join(f"{'  ' * n}- x\n" for n in range(21)), 24, "more than 20 deep"),
        ("# A\n" + "x" * 2_000_000, 1, "larger than 2,000,000 bytes"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_an_error_gives_the_file_the_line_and_the_cause(text, line, cause):
    with pytest.raises(UsageError, match=rf"^shop\.pb, line {line}: .*{re.escape(cause)}"):
        parsed(text)


def test_imports_are_limited_in_depth_and_number():
    for number in range(20):
        Path(f"deep{number}.md").write_text(f"!import deep{number + 1}.md")
        Path(f"wide{number}.md").write_text(f"!import wide{number + 1}.md\n" * 10 if number < 9 else "")
    with pytest.raises(UsageError, match=r"deep15\.md, line 1: Imports nest more than 16"):
        parsed("!import deep0.md")
    with pytest.raises(UsageError, match="more than 500 imports"):
        parsed("!import wide0.md")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("# A\n## Go\n### Stpes\n- x", 'line 3: "Stpes" is read as part of the description. Did you mean "Steps"?'),
        ("# A\n## Go\npublik: true", 'line 3: "publik" has no effect'),
        ("# A\n## Go\n### Steps\n- Wait 10 seconds", "line 4: There are no timers."),
        ("---\nmodel: x\n---\n# A", '"model" in the front matter has no effect'),
    ],
)
def test_what_has_no_effect_is_said(text, warning):
    (said,) = parsed(text).warnings
    assert warning in said


PIECES = [
    *"\n\n\n#-*<>{}()[]$:`\"'\t \\\0\u2028=,",
    "## ",
    "### Steps\n",
    "```python\n",
    "<!--",
    "-->",
    "---\n",
    "!import ",
]


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_file_gives_a_program_or_a_clear_error(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(150):
        text = SHOP
        for _ in range(rng.randint(1, 8)):
            at, source = rng.randrange(len(text) + 1), rng.randrange(len(SHOP))
            new = rng.choice([rng.choice(PIECES) * rng.choice([1, 1, 3, 300]), SHOP[source : source + 40], ""])
            text = text[:at] + new + text[at + rng.choice([0, 1, 20]) :]
        try:
            outcomes.add(bool(parsed(text).agents))
        except UsageError as error:
            assert re.match(r"shop\.pb, line \d+: |Cannot read shop\.pb", str(error))
            outcomes.add("error")
    assert outcomes == {True, "error"}
