import unicodedata
from pathlib import Path

import pytest

from rolebus import Agent
from rolebus.playbooks import load, parse
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import edit_file, read_file, search_files, skills

RUSSIAN = "Это обычный текст о чае и кофе, который написан по-русски.\n"
JAPANESE = "これはお茶とコーヒーについて日本語で書かれた普通の文章です。\n"


def results(*calls):
    with ScriptedModel([*calls, "done"]) as model:
        Agent(tools=[read_file, edit_file, search_files], llm=model, workspace=".").solve_sync("x")
    return [turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (RUSSIAN, "cp1251"),
        (JAPANESE, "shift_jis"),
        ("\ufeff" + RUSSIAN, "utf-16-be"),
        ("\x1b[31mred\x1b[0m\n", "ascii"),
    ],
)
def test_a_file_is_read_and_edited_in_its_encoding(text, encoding):
    Path("a.txt").write_bytes(f"{text}end\n".encode(encoding))
    read, _ = results(ToolCall("read_file", path="a.txt"), ToolCall("edit_file", path="a.txt", old="end", new="stop"))
    assert (read, Path("a.txt").read_bytes()) == (f"{text}end\n".lstrip("\ufeff"), f"{text}stop\n".encode(encoding))


def test_accents_match_in_either_form_and_a_search_says_what_it_skipped():
    decomposed = unicodedata.normalize("NFD", "Müller")
    Path(f"{decomposed}.txt").write_text(f"Frau {decomposed}\n")
    Path(".gitignore").write_text("build/\n")
    Path("build").mkdir()
    found, _ = results(
        ToolCall("search_files", text="müller", pattern="Mü*"),
        ToolCall("edit_file", path="Müller.txt", old="Müller", new="Li"),
    )
    assert f":1: Frau {decomposed}" in found and "ignored or private: build/" in found
    assert Path(f"{decomposed}.txt").read_text() == "Frau Li\n"


def playbook(text):
    Path("a.pb").write_text(text, encoding="utf-8")
    return "a.pb"


@pytest.mark.parametrize("heading", ["#Expert", "\ufeff# Expert", "#\u3000Expert"])
def test_headings_and_settings_are_read_as_meant(heading):
    program = parse(playbook(f"# Clerk\n## Serve\npublic:\xa0true\nServe.\n\n{heading}\n## Advise\nAdvise.\n"))
    assert [agent.name for agent in program.agents] == ["Clerk", "Expert"]
    assert program.agents[0].playbooks[0].metadata == {"public": True}


@pytest.mark.parametrize(("written", "replies"), [("1,000", ["1000"]), (r'"C:\new\table.txt"', [])])
def test_a_value_in_a_step_is_not_misread(written, replies):
    with ScriptedModel(replies) as model:
        result = load(playbook(f"# A\n## Main\n### Steps\n- $x = {written}\n- Return $x\n"), llm=model).run_sync()
    assert result.output == (replies or [written.strip('"')])[0]


def test_a_rule_among_the_steps_or_above_the_agents_reaches_the_model():
    text = "Be polite.\n\n# Clerk\n## Refund\n### Steps\n\nNever refund more than 50.\n\n- Decide on the refund\n"
    with ScriptedModel(["No."]) as model:
        load(playbook(text), llm=model).run_sync(idea="Refund 900.")
    assert "Be polite." in str(model.requests[0].messages) and "more than 50" in str(model.requests[0].messages)


@pytest.mark.parametrize(
    ("front", "shown"),
    [("name: tea # checked\ndescription: Notes.", '"tea": Notes.'), ("description: Use when: tea", "Use when: tea")],
)
def test_a_skills_front_matter_is_yaml(front, shown):
    Path("tea").mkdir()
    Path("tea/SKILL.md").write_text(f"---\n{front}\n---\nBody.\n")
    assert skills(".").description.endswith(shown)
