import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field

from rolebus import Message, UsageError
from rolebus.actions import extract_code
from rolebus.llm.output import parse
from rolebus.llm.providers.http import APIS
from rolebus.llm.providers.wire import ServerError, Unusable
from rolebus.llm.window import conversation, tokens

CODE = "def f():\n    return 1"
FENCED_STRING = 'DOC = """\n```python\nprint(1)\n```\n"""\nprint(DOC)'
REPLIES = {
    "plain": (f"Sure:\n```python\n{CODE}\n```\nDone.", CODE),
    "py": (f"```py\n{CODE}\n```", CODE),
    "capital, CRLF and BOM": ("\ufeff" + f"```Python\n{CODE}\n```".replace("\n", "\r\n"), CODE),
    "bare": (f"Here:\n```\n{CODE}\n```", CODE),
    "tildes": (f"~~~python\n{CODE}\n~~~", CODE),
    "unclosed": (f"Here:\n```python\n{CODE}", CODE),
    "unopened": (f"{CODE}\n```\nThat is all.", CODE),
    "closed on the last line": (f"```python\n{CODE}```", CODE),
    "opened after prose": (f"Here it is: ```python\n{CODE}\n```", CODE),
    "indented in a list": ("1. Write:\n   ```python\n   def f():\n       return 1\n   ```", CODE),
    "no fence": (CODE, CODE),
    "no fence, with prose": (f"Here is the code:\n\n{CODE}\n\nIt returns one.", CODE),
    "a fence in a string": (f"```python\n{FENCED_STRING}\n```\nIt prints.", FENCED_STRING),
    "a fence in a string, unfenced": (FENCED_STRING, FENCED_STRING),
    "a fence in a line": ('```python\nprint("```")\n```', 'print("```")'),
    "two blocks": (f"```python\n{CODE}\n```\nUse it so:\n```python\nprint(f())\n```", f"{CODE}\n\nprint(f())"),
    "a draft and its fix": (f"```python\ndef f():\n    return 0\n```\nOops:\n```python\n{CODE}\n```", CODE),
    "shell and output": (f"```bash\npip install x\n```\n```python\n{CODE}\n```\nOutput:\n```\n1\n```", CODE),
    "bare output": (f"```\n{CODE}\n```\nOutput:\n```\n[1, 2]\n```", CODE),
    "a session": (f"```python\n{CODE}\n```\n```python\n>>> f()\n1\n```", CODE),
    "a draft in thoughts": (f"<think>\n```python\nwrong()\n```\n</think>\n```python\n{CODE}\n```", CODE),
    "thoughts opened by the template": (f"Try\n```python\nwrong()\n```\n</think>\n```python\n{CODE}\n```", CODE),
    "a tag in the code": ('```python\nTAG = """\n</think>\n"""\n```', 'TAG = """\n</think>\n"""'),
    "broken code stays broken": ("```python\ndef f(:\n```\nText\n```\n1\n```", "def f(:"),
    "closed by a tag": (f"```python\n{CODE}\n</code>\nThat is all.", CODE),
    "closed by a tag on the last line": (f"```py\n{CODE}<end_code>", CODE),
    "closed by a fence and a tag": (f"```py\n{CODE}\n```<end_code>", CODE),
    "closed twice": (f"```py\n{CODE}\n</code>\n```\nThen:\n```py\nf()\n```", f"{CODE}\n\nf()"),
    "between tags": (f"Thought: easy.\n<code>\n{CODE}\n</code>", CODE),
    "opened by a tag": (f"<code>\n{CODE}\n```\nDone.", CODE),
    "a fence between tags": (f"<code>\n```python\n{CODE}\n```\n</code>", CODE),
    "a closing tag in a string": ('```python\nA = """\n</code>\n"""\n```', 'A = """\n</code>\n"""'),
    "a closing tag in a comment": ("```python\nf()  # adds </code>\ng()\n```", "f()  # adds </code>\ng()"),
    "a draft in other thoughts": (f"<reasoning>\n```python\nwrong()\n```\n</reasoning>\n```python\n{CODE}\n```", CODE),
    "another language": ("```bash\nrm x\n```", ""),
}


@pytest.mark.parametrize("case", REPLIES)
def test_the_intended_code_is_extracted(case):
    reply, code = REPLIES[case]
    assert extract_code(reply) == code


def test_other_languages_and_the_size_limit():
    assert extract_code("```python\nx = 1\n```\n```js\nlet x\n```", "javascript") == "let x"
    with pytest.raises(UsageError, match="at most 2,000,000"):
        extract_code("x" * 2_000_001)


PIECES = [
    "```",
    "```python",
    "~~~",
    "\n",
    "\n",
    '"""',
    "x = 1",
    "def f(",
    "<think>",
    "</think>",
    "<code>",
    "</code>",
    "'",
    "\\",
    " //",
    ":",
    ",",
    "{",
    "}",
    "[",
    '"',
    "\0",
]
JUNK = st.lists(st.one_of(st.sampled_from(PIECES), st.text(max_size=3)), max_size=30).map("".join)


@given(JUNK, st.text(st.characters(exclude_categories=["Cs"])))
def test_any_reply_gives_text_and_fenced_code_comes_back_whole(junk, text):
    assert isinstance(extract_code(junk), str)
    code = f"print({text!r})"
    assert extract_code(f"Here you are:\n```python\n{code}\n```\nEnjoy.") == code


class Colour(BaseModel):
    code: str
    tags: list[str] = []


@pytest.mark.parametrize(
    "reply",
    [
        'Sure! {"code": "#fff // white"} Anything [else]?',
        '```json\n{"code": "#fff // white"}\n```',
        '{\n  // the colour\n  "code": "#fff // white" # hex\n}',
        "{'code': '#fff // white',}",
        '<think>{"code": "a long and wrong draft"}</think>{"code": "#fff // white"}',
        'For {"type": "object", "properties": {"code": {}}} I say {"code": "#fff // white"}',
    ],
)
def test_json_is_found_and_repaired_and_strings_are_kept(reply):
    assert parse(reply, Colour) == Colour(code="#fff // white")


@pytest.mark.parametrize("reply", ['{"code": "#fff", "tags": ["cu', "no", "[" * 5000, '{"colour": "x"}'])
def test_what_is_cut_or_absent_is_not_made_up(reply):
    with pytest.raises(ValueError, match=r"JSON|keys"):
        parse(reply, Colour)


@given(JUNK, st.text(), st.lists(st.text()))
def test_any_reply_parses_or_is_refused_and_valid_json_comes_back_equal(junk, code, tags):
    try:
        assert isinstance(parse(junk, Colour), Colour)
    except ValueError as error:
        assert str(error)
    # The short forms of these three may be refused as LaTeX. The long ones always mean the character.
    long = {r"\b": r"\u0008", r"\f": r"\u000c", r"\r": r"\u000d"}
    written = re.sub(r"\\.", lambda escape: long.get(escape[0], escape[0]), json.dumps({"code": code, "tags": tags}))
    assert parse(f"Here: {written}.", Colour) == Colour(code=code, tags=tags)


KEYS = st.sampled_from(["choices", "delta", "message", "content", "usage", "prompt_tokens", "finish_reason", "text"])
JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=3), lambda x: st.lists(x, max_size=2) | st.dictionaries(KEYS, x)
)


@given(JSON, st.sampled_from(sorted(APIS)))
def test_any_body_is_a_reply_or_unusable(body, api):
    assembly = APIS[api].assembly()
    try:
        assembly.add(body)
        assert assembly.reply().text.strip()
    except (Unusable, ServerError) as error:
        assert str(error)


@given(st.lists(st.tuples(st.sampled_from(["", "Me", "Peer"]), st.integers(1, 3000))), st.integers(200, 2000))
def test_a_conversation_alternates_and_fits(said, room):
    chat = conversation([Message("x" * size, sent_from=name) for name, size in said], "Me", "Go.")(room)
    assert [turn["role"] for turn in chat] == ["user", "assistant"] * (len(chat) // 2) + ["user"]
    # The first and the newest message go whole.
    ends = [size for _, size in said[:1] + said[1:][-1:]]
    assert all("x" * size in str(chat) for size in ends)
    assert sum(tokens(turn["content"]) for turn in chat) <= max(room, tokens("x" * sum(ends)) + 40)
    assert chat[-1]["content"].endswith("Go.")


@pytest.mark.parametrize("alias", ["Title", AliasChoices("heading", "Title")])
def test_a_field_is_read_under_its_validation_alias(alias):
    class Book(BaseModel):
        title: str = Field(validation_alias=alias)

    assert parse('Here: {"Title": "Emma"}', Book).title == "Emma"
