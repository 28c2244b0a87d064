"""One caller of the server sees nothing of another's."""

import re
import subprocess
from pathlib import Path

import httpx2
from commands import COMMAND

from rolebus.serve.workspaces import copy_for_run

DESK = """
from rolebus import Role, Team
from rolebus.tools import workspace_path
class Pad:
    def __init__(self):
        self.lines = []
class Desk(Role):
    _notes: list = []
    def __init__(self):
        super().__init__()
        self.plain, self.pad = [], Pad()
    async def _act(self):
        text = self.rc.news[-1].content
        (workspace_path() / text).touch()
        for kept in (self._notes, self.plain, self.pad.lines):
            kept.append(text)
        files = sorted(path.name for path in workspace_path().glob("[!.]*"))
        return str([self._notes, self.plain, self.pad.lines, files, len(self.get_memories())])
team = Team([Desk()], workspace=".", session="all")
"""


def test_runs_share_no_attribute_file_or_session_and_need_the_printed_token():
    Path("desk.py").write_text(DESK)
    words = [*COMMAND, "serve", "desk.py", "--port", "0"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = next(
                filter(None, (re.search(r"(http\S+)\?token=(\S+)", line) for line in process.stderr))
            ).groups()
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
                assert http.get("api/runs").status_code == 401
                http.headers["authorization"] = f"Bearer {token}"
                for text in ("ada", "bob"):
                    reply = http.post(
                        "v1/chat/completions", json={"model": "desk", "messages": [{"role": "user", "content": text}]}
                    )
        finally:
            process.terminate()
    seen = reply.json()["choices"][0]["message"]["content"]
    assert seen.startswith("[['bob'], ['bob'], ['bob'], ['bob', 'desk.py'], 1]") and not Path("bob").exists()


def test_a_runs_copy_is_a_whole_project_without_its_keys():
    for name in ("data.csv", ".flake8", ".env", "node_modules/x/index.js", ".git/HEAD", ".git/objects/ab/cd"):
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p", name).write_text(name)
    folder = copy_for_run(Path("p").absolute(), "r")
    names = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}
    assert names == {"data.csv", ".flake8", "node_modules/x/index.js", ".git/HEAD", ".git/objects/ab/cd"}
    (folder / "data.csv").write_text("changed")
    assert Path("p/data.csv").read_text() == "data.csv"
