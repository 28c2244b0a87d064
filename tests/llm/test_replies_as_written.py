"""JSON, reasoning and calls in the forms that models really write."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel
from strict import calling

from rolebus import Agent
from rolebus.llm.calls import written_calls
from rolebus.llm.output import parse
from rolebus.llm.thoughts import without_thoughts


class Card(BaseModel):
    text: str
    more: list["Card"] = []


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ('{text: "a", more: [],}', "a"),
        ('{"text": "a"\n "more": []}', "a"),
        ('{/* one } card */ "text": "a"}', "a"),
        ("""{'text': 'it\\'s "}" here', 'seen': True, 'by': None}""", 'it\'s "}" here'),
        (r'{"text": "\d+ of \sigma in C:\Users"}', r"\d+ of \sigma in C:\Users"),
        (r'{"text": "\\frac{\\beta}{2}"}', r"\frac{\beta}{2}"),
        (
            r'{"text": "if x {\n\text := 1\n\to := 2\r\n}\neq = 3\nu = 4"}',
            "if x {\n\text := 1\n\to := 2\r\n}\neq = 3\nu = 4",
        ),
        ('As in {"text": ...}, then: {"text": "a"}', "a"),
        ('Sorry :-[ see [#3] and {"text": "a"}}', "a"),
        ('{"text": "a"} Once more: {"text": "a"}', "a"),
        ('{"text": "Stop.</think>Go."}', "Stop.</think>Go."),
    ],
)
def test_a_slip_with_one_meaning_costs_no_second_try(reply, text):
    assert parse(reply, Card).text == text


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"text": "a 7" and a 12", both vinyl"}', "not valid near"),
        ('{"text": "a 7" single"}', "never closes"),
        ('{"text": "end with "}" always"}', "after its last brace"),
        ('{"text": "a"}, "more": []}', "after its last brace"),
        ('{"text": "paint it " #fff" or so"\n}', "JSON"),
        ('{"more": [{"text": "inner"}], "text": "cu', "never closes"),
        ('Like {"text": "this"}. So: {"text": "the "real" one"}', "not valid"),
        ('Maybe {"text": "a long first guess"}. No: {"text": "b"}', "several different"),
        (r'{"text": "\frac{1}{2}"}', r"\\frac"),
        (r'{"text": "3 \times 4"}', r"\\times"),
        (r'{"text": "$\nu$"}', r"\\nu"),
        (r'{"text": "x \neq 0"}', r"\\neq"),
        (r'{"text": "\bcat\b"}', r"\\bcat"),
        (r'{"text": "in C:\temp"}', r"\\temp"),
        (r'{"text": "D:\notes"}', r"\\notes"),
        (r'{"text": "\alpha\nand on"}', "no escape"),
        ('<thinking>Perhaps {"text": "draft"}', "no complete JSON"),
    ],
)
def test_json_that_could_become_another_value_goes_back_with_the_reason(reply, reason):
    with pytest.raises(ValueError, match=reason):
        parse(reply, Card)


SLIPS = ['"', '", ', '"}', "}", "{", "]", "'", ": ", ",", " # ", " // ", "/*", "word", " ", "7"]
LATEX = [r"\frac{a}", r"\beta ", r"\alpha ", r"\times ", r"\rho ", r"\text{m}", r"\(", r"\underline ", "x ", "$"]


@given(st.one_of(st.lists(st.sampled_from(SLIPS)), st.lists(st.sampled_from(LATEX))).map("".join), st.booleans())
def test_text_that_was_not_escaped_comes_back_whole_or_not_at_all(text, on_lines):
    gap = "\n" * on_lines
    try:
        got = parse(f'{{{gap}"text": "{text}"{gap}}}', Card).text
    except ValueError:
        assert set(text) & {'"', "\\"}
    else:
        assert got == text


WORDS = st.text("ab '\"{}[]:,#/\n\\é")


@given(st.dictionaries(WORDS, st.recursive(st.none() | st.booleans() | st.integers() | WORDS, st.lists, max_leaves=5)))
def test_a_dict_as_python_prints_it_is_read(value):
    assert parse(f"Here: {value!r}", RootModel[dict]).root == value


@given(st.lists(WORDS, min_size=1, max_size=3), st.data())
def test_no_start_of_a_reply_passes_for_all_of_it(texts, data):
    whole = json.dumps({"more": [{"text": text} for text in texts], "text": "top"})
    with pytest.raises(ValueError, match="JSON"):
        parse(whole[: data.draw(st.integers(0, len(whole) - 1))], Card)


async def test_latex_in_a_calls_arguments_is_asked_for_again(server):
    seen = []

    def draw(formula: str):
        seen.append(formula)

    server.replies = [
        calling("draw", r'{"formula": "\beta"}'),
        r'<tool_call>{"name": "draw", "arguments": {"formula": "\theta"}}</tool_call>',
        calling("draw", r'{"formula": "\\beta"}'),
        "Drawn.",
    ]
    await Agent(tools=[draw], llm=server.llm()).solve("Draw it.")
    assert seen == [r"\beta"] and "backslash" in server.requests[1]["messages"][-1]["content"]


THOUGHTS = [
    "<think>{}</think>",
    "<thinking>{}</thinking>\n",
    "<thought>{}</thought><thought>again</thought>",
    "[THINK]{}[/THINK]",
    "◁think▷{}◁/think▷",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    "Well, {} it is.</think>",
    "Well, {}</think>\n\n",
]


@pytest.mark.parametrize("form", THOUGHTS)
async def test_reasoning_is_no_part_of_an_answer(server, form):
    server.replies = [form.format("red") + "Green.", form.format('{"text": "a long draft"}') + '{"text": "b"}']
    assert await server.llm().aask("Colour?") == "Green."
    assert (await server.llm().aask("Card?", output=Card)).text == "b"


@pytest.mark.parametrize(
    "reply",
    [
        "It ends with </think> and then answers.",
        "The last tag is </think>\nand no other.",
        "Split at `</think>` first.",
        "Use <think>this.</think>\nThen answer.",
        "<reasoning>As you asked.</reasoning><answer>4</answer>",
        "<thought>The one element that you wanted.</thought>",
    ],
)
def test_tags_that_are_spoken_of_or_were_asked_for_stay(reply):
    assert without_thoughts(reply) == reply


@given(st.sampled_from(THOUGHTS[:6]), WORDS, WORDS)
def test_whatever_was_thought_the_answer_is_left_whole(form, thought, answer):
    assert without_thoughts(f"{form.format(thought)}A{answer}") == f"A{answer}"


QWEN = "<function=order>\n<parameter=item>\n{}\n</parameter>\n<parameter=count>\n2\n</parameter>\n</function>"
MARKUP = [
    QWEN,
    f"<tool_call>\n{QWEN}\n</tool_call>",
    f"I will order it. {QWEN}",
    '<function_calls>\n<invoke name="order"><parameter name="item">{}</parameter><parameter name="count">2</parameter>'
    "</invoke>\n</function_calls>",
    "<tool_call>order\n<arg_key>item</arg_key><arg_value>{}</arg_value><arg_key>count</arg_key>\n"
    "<arg_value>2</arg_value></tool_call>",
]


async def ordered(server, reply, **settings):
    orders = []

    def order(item: str, count: int = 1):
        orders.append((item, count))

    server.replies = [reply, "Done."]
    result = await Agent(tools=[order], llm=server.llm(**settings)).solve("Order two jugs.")
    assert result.output == "Done."
    return orders


@pytest.mark.parametrize("mode", ["native", "text"])
@pytest.mark.parametrize(
    "reply",
    [
        *(form.format("jug") for form in MARKUP),
        f"```xml\n{QWEN.format('jug')}\n```",
        '<function=order>{"item": "jug", "count": 2}</function>',
    ],
)
async def test_a_call_in_markup_runs(server, reply, mode):
    assert await ordered(server, reply, tool_calling=mode) == [("jug", 2)]


@pytest.mark.parametrize(
    "reply",
    [
        "<function=order>\n<parameter=item>\njug\n</parameter>",
        "<function=order><parameter=item>jug<parameter=count>2</parameter></function>",
        QWEN.format("null"),
        '[TOOL_CALLS]order[ARGS]{"item": "jug"}',
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.order:0<|tool_call_argument_begin|>{"item": "jug"}',
        "Ordering.\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>order",
        '[order(item="jug")]',
    ],
)
async def test_markup_that_cannot_be_read_is_not_the_answer_and_the_model_is_told(server, reply):
    assert await ordered(server, reply) == []
    assert "cannot be read" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("text", [f"Qwen writes:\n```\n{QWEN}\n```", f"The form {QWEN} is Qwen's."])
def test_markup_that_is_quoted_is_no_call(text):
    assert written_calls(text, {"order"}) == (text, [])


@given(st.sampled_from(MARKUP), st.text('ab <>/&"{}\n').map("[{}]".format), st.data())
def test_a_value_in_markup_arrives_unchanged_and_a_cut_call_never_runs(form, item, data):
    text = form.format(item)
    assert [call["arguments"] for call in written_calls(text, {"order"})[1]] == [{"item": item, "count": "2"}]
    for call in written_calls(text[: data.draw(st.integers(0, len(text)))], {"order"})[1]:
        assert "fault" in call or call["arguments"] == {"item": item, "count": "2"}
