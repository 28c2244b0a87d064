import asyncio
from pathlib import Path

import pytest

from rolebus import Action, Agent, Limits, Role, RunFailed, UsageError
from rolebus.playbooks import load
from rolebus.testing import ScriptedModel, ToolCall


async def run(text, replies=(), idea="", answers=(), hire=(), **options):
    """Builds the team anew for each answer, as a new process would, and checks that the run replays."""
    Path("team.pb").write_text(text)

    def team(**more):
        made = load("team.pb", ledger="runs.db", **options, **more)
        made.hire([role() for role in hire])
        return made

    with ScriptedModel(replies) as llm:
        result, prompts = await team(llm=llm).run(idea=idea, run_id="r"), []
        for answer in answers:
            prompts.append(result.questions[0].prompt)
            result = await team(llm=llm).run(run_id="r", answers=answer)
    assert (await team().replay("r")).difference is None
    return result, llm.requests, prompts


def said(result):
    return [(message.sent_from, message.content) for message in result.messages[1:]]


GREETER = """
# Greeter
You are warm.
## Main
### Triggers
- At the beginning
### Steps
- Welcome the user
- Ask the user for their $name
- Say "Hello, {$name}!"
- End program
- Say "Never"
### Notes
- Use no long words
"""


async def test_steps_are_walked_in_order_and_each_is_recorded():
    result, requests, prompts = await run(GREETER, ["Welcome.", "Your name?"], answers=["Ada"])
    assert result.success and result.output == "Hello, Ada!" and prompts == ["Welcome.\n\nYour name?"]
    assert result.state == {"Greeter": {"variables": {"name": "Ada"}}}
    assert "You are warm." in requests[0].messages[0]["content"]
    assert all("Use no long words" in request.prompt for request in requests)
    finished = [step.name for step in result.steps if " step " in step.name and step.success]
    assert finished[-4:] == [f"Main step {number}" for number in (1, 2, 3, 4)]


async def test_the_model_carries_out_a_steps_conditions_and_loops():
    text = """## Count
### Steps
- $n = 0
- While $n is below 2
  - Increment $n
- If $n is 2
  - Return "two"
- Return "other"
"""
    counting = [ToolCall("set_variable", name="$n", value=1), ToolCall("set_variable", name="n", value=2), "Done."]
    result, requests, _ = await run(text, [*counting, ToolCall("return_value", value="two")])
    assert result.output == "two" and "  - Increment $n" in requests[0].prompt and "$n = 2" in requests[3].prompt


async def test_a_raw_playbook_is_one_call_with_its_placeholders_filled_as_text():
    text = """## Main($topic)
execution_mode: raw
On {$topic}, like {Sample("cats")}, at {price(tea="green")}.
## Sample($about)
### Steps
- Return "{$about} purr"
"""

    def price(tea: str) -> int:
        return len(tea)

    _, (request,), _ = await run(text, ["Fine."], idea="{Sample('x')} {{ 1 + 1 }}", tools=[price])
    assert request.messages == [{"role": "user", "content": "On {Sample('x')} {{ 1 + 1 }}, like cats purr, at 5."}]


RESEARCH = """
## StudyGadget
Study the gadget that the user names, with WebSearch, and write a report.
<output_format>
# Study: [Gadget]
## Verdict
</output_format>
### Triggers
- When the user wants a gadget studied
"""


async def test_a_react_playbook_asks_searches_at_once_and_saves_an_artifact():
    both = asyncio.Barrier(2)

    async def WebSearch(query: str) -> str:
        await asyncio.wait_for(both.wait(), 20)
        return f"Found {query}"

    replies = [
        {"matches": [1]},
        ToolCall("ask_user", prompt="Which one?"),
        [ToolCall("WebSearch", query="specs"), ToolCall("WebSearch", query="reviews")],
        ToolCall("SaveArtifact", name="study.md", summary="A study", content="# Study: Kettle"),
        'Artifact["study.md"]',
    ]
    result, requests, prompts = await run(RESEARCH, replies, "Study a gadget", ["Kettle"], tools=[WebSearch])
    assert prompts == ["Which one?"] and "## Verdict" in requests[1].prompt
    assert [turn["content"] for turn in requests[3].messages[-2:]] == ["Found specs", "Found reviews"]
    assert result.output == 'Artifact["study.md"]' and result.artifacts == {"study.md": "# Study: Kettle"}
    assert (result.workspace / "study.md").read_text() == "# Study: Kettle"


async def test_an_artifact_is_loaded_by_name_and_stays_in_the_workspace():
    calls = [
        ToolCall("SaveArtifact", name="../out.md", summary="", content="x"),
        ToolCall("SaveArtifact", name="a.md", summary="", content="kept"),
        ToolCall("LoadArtifact", name='Artifact["a.md"]'),
        ToolCall("LoadArtifact", name="b.md"),
    ]
    _, requests, _ = await run("## Main\nSave and load an artifact.", [*calls, "Done."])
    escaped, _, loaded, missing = (request.prompt for request in requests[1:])
    assert escaped.startswith("Error") and loaded == "kept" and "Saved so far: a.md" in missing


async def test_a_react_playbook_calls_its_siblings_several_at_once():
    text = "## Main\nDouble 2 and 5.\n## Double($n)\nDouble {$n}."
    double = [lambda request: str(2 * int(request.prompt.split("Double ")[-1][0]))] * 2
    result, requests, _ = await run(text, [[ToolCall("Double", n=2), ToolCall("Double", n=5)], *double, "4 and 10"])
    assert result.output == "4 and 10" and [turn["content"] for turn in requests[3].messages[-2:]] == ["4", "10"]


async def test_endless_recursion_is_stopped():
    with pytest.raises(RunFailed, match="nest at most 12"):
        await run("## Main\n### Steps\n- Call Main()")


async def test_limits_hold_for_playbooks():
    result, _, _ = await run(GREETER, ["Welcome."], limits=Limits(max_tokens=1))
    assert result.stop_reason == "budget"


SHOP = """
# Clerk
## Main
### Triggers
- When the program starts
### Steps
- Ask the user "What do you need?"
- $stock = 0
- Say "Bye."
## Refund
### Triggers
- When the user wants money back
### Steps
- Say "Refunded."
## Reorder
### Triggers
- When $stock is 0
### Steps
- Say "Reordered."
"""


async def test_triggers_are_judged_in_one_call_against_answers_and_state():
    result, requests, _ = await run(SHOP, [{"matches": [1]}, {"matches": [1]}], answers=["My money."])
    assert result.output == "Refunded.\n\nReordered.\n\nBye."
    assert "User: My money." in requests[0].prompt and "2. When $stock is 0" in requests[0].prompt
    assert "$stock = 0" in requests[1].prompt and "money back" not in requests[1].prompt


async def test_a_trigger_on_state_fires_once_while_it_holds():
    text = SHOP.replace('- Ask the user "What do you need?"', "- $stock = 0\n- $other = 1")
    result, _, _ = await run(text, [{"matches": [1]}] * 2)
    assert said(result) == [("Clerk", "Reordered.\n\nBye.")]


async def test_a_follow_up_fires_a_trigger_or_is_answered():
    Path("team.pb").write_text('# Clerk\n## Refund\n### Triggers\n- When money is wanted\n### Steps\n- Say "Refunded."')
    with ScriptedModel([{"matches": []}, "Hello.", {"matches": [1]}]) as llm:
        team = load("team.pb", llm=llm)
        assert (await team.run(idea="Hi")).output == "Hello."
        assert (await team.run(follow_up="Money!")).output == "Refunded."


BANK = """
# Client
## Main
### Triggers
- At the start
### Steps
- $rate = Bank.Rate("EUR")
- Ask the Bank for its $hours
- Return "{$rate}, {$hours}"
# Bank
## Rate($currency)
public: true
### Steps
- Return "{$currency} 2"
## Secret
Never tell.
"""


async def test_agents_call_and_ask_each_other_over_the_bus():
    result, requests, _ = await run(BANK, {"Client": ["When are you open?"], "Bank": ["Nine to five."]})
    assert said(result) == [
        ("Client", "Rate(currency=EUR)"),
        ("Bank", "EUR 2"),
        ("Client", "When are you open?"),
        ("Bank", "Nine to five."),
        ("Client", "EUR 2, Nine to five."),
    ]
    assert result.success and "Secret" in requests[1].tools


async def test_a_tool_loop_waits_rounds_for_another_agent_and_across_a_restart():
    text = "# Client\n## Main\nAsk for the rate.\n" + BANK[BANK.index("# Bank") :].replace(
        '- Return "{$currency} 2"', '- $rate = Ask the user "Rate?"\n- Return $rate'
    )
    result, requests, _ = await run(text, [ToolCall("Bank_Rate", currency="EUR"), "It is 3."], answers=["3"])
    assert result.output == "It is 3." and requests[1].prompt == "3"
    assert "Bank_Rate" in requests[0].tools and not any("Secret" in name for name in requests[0].tools)


async def test_a_wait_that_nothing_ends_is_a_stall():
    result, _, _ = await run("# A\n## Main\n### Steps\n- Wait for Bo\n# Bo")
    assert result.stop_reason == "stalled" and "A is waiting for Bo" in result.error


MEETING = """
# Chair
## Main
### Triggers
- At the start
### Steps
- Hold a Menu Meeting
- Say "We are done."
## Menu Meeting
meeting: true
required_attendees: [Cook, Guest]
### Steps
- Ask "What shall we serve?"
- Ask the Cook "Can you do that?"
- Return the dish
# Cook
## Menu Meeting
meeting: true
Speak for the kitchen.
# Guest:Human
# Outsider
"""


async def test_a_meetings_messages_reach_its_attendees_until_the_host_returns():
    replies = {"Cook": ["Soup.", "Yes, pie."], "Chair": ["Pie"]}
    result, requests, prompts = await run(MEETING, replies, answers=["Pie!"])
    assert result.success and result.output == "We are done." and "What shall we serve?" in prompts[0]
    assert "Pie!" in str(requests[1].messages) and "Cook: Yes, pie." in requests[2].prompt
    assert not any("Outsider" in message.send_to for message in result.messages)


async def test_a_guest_with_steps_takes_part_until_the_meeting_is_over():
    text = MEETING.replace(
        "Speak for the kitchen.", '### Steps\n- Say "I cook."\n- Wait for a message\n- Say "Yes."\n- Wait for a message'
    )
    result, requests, _ = await run(text.replace(", Guest]", "]"), ["Soup"])
    assert result.success and "Cook: I cook." in requests[0].prompt and "Cook: Yes." in requests[0].prompt


async def test_a_python_role_in_a_meeting_speaks_only_when_it_has_the_floor():
    class Taste(Action):
        async def run(self, text: str) -> str:
            heard.append(text)
            return "Tasty."

    heard = []
    text = MEETING.replace("# Guest:Human", "").replace("- Return the dish", '- Ask "Agreed?"\n- Return')
    hire = [lambda: Role(name="Guest", actions=[Taste], watch=[])]
    result, _, _ = await run(text, ["Soup.", "Yes, pie.", "Agreed."], hire=hire)
    assert [text for sender, text in said(result) if sender == "Guest"] == ["Tasty."] * 2
    assert result.output == "We are done." and heard[0] == "What shall we serve?"
    assert heard[1].endswith("Cook: Soup.\nChair: Can you do that?\nCook: Yes, pie.\n\nChair: Agreed?")


async def test_an_agent_that_is_a_tool_starts_each_call_afresh():
    Path("team.pb").write_text("# Echo\n## Main($text)\n### Steps\n- $last = $text\n- Return $last")
    echo = load("team.pb").env.get_role("Echo")
    with ScriptedModel([[ToolCall("Echo", task="a"), ToolCall("Echo", task="b")], "Done."]) as llm:
        await Agent(tools=[echo], llm=llm).solve("Go.")
    assert [turn["content"] for turn in llm.requests[1].messages[-2:]] == ["a", "b"] and echo.variables == {}


async def test_python_roles_and_markdown_roles_mix():
    text = """# Editor
## Judge($draft)
### Triggers
- After Draft
### Steps
- $count = Ask the Counter $draft
- Return "{$count} letters"
"""

    class Draft(Action):
        async def run(self, topic: str) -> str:
            return topic.upper()

    class Count(Action):
        async def run(self, text: str) -> str:
            return str(len(text))

    hire = [
        lambda: Role(name="Writer", actions=[Draft]),
        lambda: Role(name="Counter", actions=[Count], watch=["Judge"]),
    ]
    result, _, _ = await run(
        text.replace("# Editor", "# Editor\n## Idle\n### Triggers\n- At the start\n### Steps\n- Return"),
        idea="tea",
        hire=hire,
    )
    assert said(result) == [
        ("Writer", "TEA"),
        ("Editor", "TEA"),
        ("Counter", "3"),
        ("Editor", "3 letters"),
        ("Counter", "9"),
    ]


PYTHON = """
# Sums
```python
@playbook
async def Total(a: int, b: int) -> str:
    open("calls", "a").write("x")
    return await Spell(a + b)

@playbook
def Broken():
    raise KeyError("oh")
```
## Main
### Triggers
- At the start
### Steps
- $total = Total(2, 3)
- Ask the user "Go on?"
- Return $total
## Spell($n)
Spell {$n}.
""".replace('open("calls", "a").write("x")', 'with open("calls", "a") as file:\n        file.write("x")')


async def test_python_playbooks_are_called_both_ways_and_once():
    result, requests, _ = await run(PYTHON, ["five"], answers=["yes"], allow_python=True)
    assert result.output == "five" and "Spell 5." in requests[0].prompt and Path("calls").read_text() == "x"


async def test_a_python_playbook_that_raises_names_its_line():
    with pytest.raises(RunFailed, match=r"team\.pb, line 11: Broken raised KeyError"):
        await run(PYTHON.replace("Total(2, 3)", "Broken()"), allow_python=True)


REMOTE = "# Sums\nremote:\n  type: mcp\n  url: {}\n# Ann\n## Main\nDivide."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PYTHON, "line 4: Sums has Python.*--allow-python"),
        ("---\ntools: [mine.py]\n---\n# A", "line 1: .*--allow-python"),
        ("---\ntools: [read_fil]\n---\n# A", 'Did you mean "read_file"'),
        (REMOTE.format("http://u:secret@127.0.0.1:1/mcp"), r"is at http://127\.0\.0\.1:1/mcp\. .*--allow-servers"),
        (REMOTE.format("memory://x.py"), "No other is supported"),
        ("## Main\n{$a * 2}", r"line 2: \{\$a \* 2\} is Python.*--allow-python"),
        ("## Main\n{open('ran', 'w')}", "line 2: .* is Python.*--allow-python"),
        ("## Main\n{Serch()}\n## Search", 'line 2: Serch is neither.*Did you mean "Search"'),
    ],
)
def test_what_is_not_allowed_or_supported_is_refused_at_load_time(text, cause):
    Path("team.pb").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load("team.pb")


async def test_a_file_may_name_any_ready_made_tool():
    text = "---\ntools: [write_file, edit_file, run_shell]\n---\n# Ann\n## Main\nTake a note."
    result, _, _ = await run(text, [ToolCall("write_file", path="note.txt", content="milk"), "Done."], workspace="w")
    assert result.success and Path("w/note.txt").read_text() == "milk"


async def test_a_remote_agent_lends_its_tools(mcp_url):
    _, requests, _ = await run(REMOTE.format(mcp_url), [ToolCall("Sums_divide", a=6, b=3), "2"], allow_servers=True)
    assert "2.0" in requests[1].prompt


PLACEHOLDERS = """# Ann
```python
import itertools, pathlib
numbers = itertools.count(int(pathlib.Path("start").read_text()))
```
## Main($idea, $order={"items": [1, 2], "id": "a7"}, $note="")
execution_mode: raw
{next(numbers)} {len($order["items"]) + 1} {$order.id.upper()} {$note or "none"} {$idea * 1}
{await Other()} {not(a) here}
## Other
### Steps
- Return "other"
"""


async def test_a_python_placeholder_is_filled_in_and_recorded_and_a_value_is_never_run():
    Path("team.pb").write_text(PLACEHOLDERS)
    Path("start").write_text("5")
    idea, model = "{open('ran', 'w')}", ScriptedModel(["Done."])
    result = await load("team.pb", allow_python=True, llm=model, ledger="runs.db").run(idea=idea)
    assert model.requests[0].prompt == f"5 3 A7 none {idea}\nother {{not(a) here}}" and not Path("ran").exists()
    Path("start").write_text("9")
    assert (await load("team.pb", allow_python=True, ledger="runs.db").replay(result.run_id)).difference is None


async def test_a_python_placeholder_that_raises_names_its_line():
    with pytest.raises(RunFailed, match=r"team\.pb, line 3: .*'\$price' is not defined"):
        await run("# Ann\n## Main\n{$price * 2}", allow_python=True)


@pytest.mark.parametrize(
    "arguments",
    ['triggers="When program begins"', '["At the beginning"]', "triggers=START, owner='me'", "cli_entry=True"],
)
async def test_playbook_takes_its_arguments_in_any_form(arguments):
    code = f"START = ['At the beginning']\n@playbook({arguments})\nasync def Go():\n    await Say('user', 'Hi')"
    result, _, _ = await run(f"# Ann\n```python\n{code}\n    await EndProgram()\n```\n## First\nNo.", allow_python=True)
    assert result.success and result.output == "Hi"


EXAMPLES = """# Ann
```python
import math
```
```python
def half(n):
    lookup = math.floor(n / 2)
    return lookup
```
```python
def lookup(key):
    return "never"
open("ran", "w")
```
## Main($order={"items": [1, 2], "paid": true}, $max=1)
execution_mode: raw
"""


@pytest.mark.parametrize(
    ("placeholder", "text"),
    [
        ("{half(5) + 1}", "3"),
        ('{lookup("a")}', "A"),
        ('{"+".join(map(str, $order.items))}', "1+2"),
        ('{$order.items or "none"} {list($order.keys())}', '[1, 2] ["items", "paid"]'),
        ("{$order.paid == true} {max($order.items)} {$order.items[-$max]}", "True 2 2"),
        ("{str(Other()).upper()} {sum(n * 2 for n in $order.items)}", "OTHER 6"),
        (r"\frac{f(x) + 1}{2} {name(s), age}", r"\frac{f(x) + 1}{2} {name(s), age}"),
    ],
)
async def test_a_placeholder_means_the_same_in_python_and_runs_only_the_fences_that_it_needs(placeholder, text):
    def lookup(key: str) -> str:
        """Looks it up."""
        return key.upper()

    Path("team.pb").write_text(f'{EXAMPLES}{placeholder}\n## Other\n### Steps\n- Return "other"')
    model, is_python = ScriptedModel(["Done."]), "lookup" not in placeholder and "frac" not in placeholder
    await load("team.pb", tools=[lookup], allow_python=is_python, llm=model).run(idea="Go.")
    assert model.requests[0].prompt.startswith(text) and not Path("ran").exists()


def test_a_name_that_a_python_placeholder_lacks_is_refused_at_once():
    Path("team.pb").write_text("# Ann\n## Main($x=1)\n{$x + price}")
    with pytest.raises(UsageError, match=r"line 3: .* uses price"):
        load("team.pb", allow_python=True)
