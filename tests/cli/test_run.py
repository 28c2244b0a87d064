import json
import signal
import threading
from pathlib import Path

import pytest
from commands import Terminal, rolebus

ECHO = """
from rolebus import Action, Role, Team, ask_user

class Echo(Action):
    async def run(self, text: str):
        print("a role's own print")
        if text == "crash":
            raise KeyError("no such thing")
        return await ask_user("Sure?") if text == "ask" else ascii(text)

echo = Role(name="Echo", actions=[Echo], watch=[])
"""


@pytest.fixture
def echo():
    Path("mine.py").write_text(ECHO)
    return "mine.py"


def test_the_result_goes_to_stdout_and_plain_progress_to_stderr(served):
    served.replies = ["print('\\x1b[2J', 6 * 7)"] * 2
    done = rolebus(
        "run", "coder", "the answer", "--persona", "coder=You are terse.", "--role-model", "Coder=gpt-4o-mini"
    )
    assert (done.returncode, done.stdout[-3:]) == (0, "42\n")
    assert "[round 1] Coder: WriteCode" in done.stderr and "completed after 2 rounds" in done.stderr
    assert "20 tokens, $0.0000" in done.stderr and "\x1b" not in done.stderr
    assert served.requests[0]["model"] == "gpt-4o-mini" and "You are terse." in str(served.requests[0])


def test_json_is_the_whole_result_and_a_limit_exits_with_1(served):
    served.default = "Because."
    done = rolebus("run", "debate", "Tea", "--json", "--max-tokens", "15")
    result = json.loads(done.stdout)
    assert (done.returncode, result["stop_reason"], result["success"], result["pending"]) == (
        1,
        "budget",
        False,
        ["Pro"],
    )
    assert (result["messages"][0]["content"], result["usage"]["by_role"]["Con"]["output_tokens"]) == ("Tea", 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_idea_comes_from_a_file_or_stdin_however_it_was_saved(echo, encoding):
    data = "café\r\nau lait\r\n".encode(encoding)
    Path("idea.txt").write_bytes(data)
    assert rolebus("run", echo, "--idea-file", "idea.txt").stdout == "'caf\\xe9\\nau lait'\n"
    assert rolebus("run", f"{echo}:echo", stdin=data).stdout == "'caf\\xe9\\nau lait'\n"


def test_a_crash_shows_the_users_line_and_a_wait_exits_with_3(echo):
    crashed, waiting = rolebus("run", echo, "crash"), rolebus("run", echo, "ask")
    assert crashed.returncode == 1 and 'raise KeyError("no such thing")' in crashed.stderr
    assert "Echo failed in Echo in round 1" in crashed.stderr
    assert waiting.returncode == 3 and "from Echo: Sure?" in waiting.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["sofware", "x"], 'Did you mean "software"?'),
        (["coder"], "needs an idea"),
        (["missing.py", "x"], 'no Python file "missing.py"'),
        (["mine.py:eco", "x"], 'Did you mean "echo"?'),
        (["broken.py", "x"], "broken.py, line 2: NameError"),
        (["coder", "--idea-file", "absent.txt"], "No such file"),
        (["coder", "x", "--persona", "Coder"], "NAME=VALUE"),
        (["coder", "x", "--sandbox", "jail"], "jail"),
        (["coder", "x", "--python", "/no/python"], "/no/python"),
        (["coder", "x", "--model", "gpt-4o"], "OPENAI_API_KEY"),
        (["debate", "x", "--rounds", "0"], "at least 1"),
    ],
)
def test_a_mistake_is_named_and_exits_with_2(echo, arguments, complaint):
    Path("broken.py").write_text("x = 1\nteam = Team()\n")
    done = rolebus("run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr and "Traceback" not in done.stderr


def test_on_a_terminal_text_streams_and_a_person_takes_part(served, echo):
    served.replies = ["Tea is [bold]calm\x1b[2J.", '{"reason": "Sharper.", "winner": "Con"}']
    with Terminal("run", "debate", "Tea", "--rounds", "1", "--human", "Con") as terminal:
        terminal.expect("[Con] The motion: Tea")
        terminal.type("Coffee works.")
        terminal.expect("completed after 3 rounds")
        assert terminal.process.wait(30) == 0
    assert "round 1, 1 acting" in terminal.shown and "Tea is [bold]calm\\x1b[2J." in terminal.shown
    assert served.requests[0]["stream"] and "Con said: Coffee works." in str(served.requests[1])


def test_time_at_the_terminal_does_not_count(echo):
    with Terminal("run", echo, "ask", "--timeout", "1") as terminal:
        terminal.expect("Sure?")
        threading.Event().wait(1.3)
        terminal.type("Yes")
        terminal.expect("completed")


def test_ctrl_c_stops_the_run_and_says_so(served):
    asked, release = threading.Event(), threading.Event()
    served.default = lambda _: (asked.set(), release.wait(60), "late")[-1]
    with Terminal("run", "debate", "Tea") as terminal:
        assert asked.wait(60)
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("cancelled after 1 round")
        assert terminal.process.wait(30) == 1
    release.set()
    assert len(served.requests) == 1 and "Traceback" not in terminal.shown
