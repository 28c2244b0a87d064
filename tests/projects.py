"""Small projects, and the replies that take the software team through them."""

import subprocess
from pathlib import Path

from rolebus import RunFailed
from rolebus.teams import software
from rolebus.testing import ScriptedModel, ToolCall

CALC = {
    "calc.py": "def calc(a, b):\n    return a + b\n",
    "test_calc.py": "from calc import calc\n\n\ndef test_calc():\n    assert calc(1, 2) == 3\n",
}
MET = {"requirements": [{"evidence": "It does.", "status": "met"}], "problems": []}
SPEC = {"requirements": ["It does what was asked."]}


def make(files, folder="p"):
    Path(folder).mkdir(exist_ok=True)
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def contents(folder="p"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if not name.startswith((".rolebus/", ".git/"))}


def as_bytes(files):
    return {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()}


def git(folder, *words, **options):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout.decode()


def commit(folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        git(folder, *words)


def block(text):
    return f"````\n{text}\n````"


def design(*paths, **more):
    return {"files": [{"path": path} for path in paths], **more}


def edit(path, old, new, **more):
    return ToolCall("edit_file", path=path, old=old, new=new, **more)


def write(path, content):
    return ToolCall("write_file", path=path, content=content)


def writes(files):
    """A reply for each new file, in whatever order they are asked for."""

    def reply(request):
        asked = request.prompt.rpartition("The request:")[2]
        return next(
            text if text.startswith("```") else block(text.rstrip())
            for path, text in files.items()
            if f"Write {path}" in asked
        )

    return [reply] * len(files)


DOUBLE = [
    edit("calc.py", "    return a + b\n", "    return a + b\n\n\ndef double(n):\n    return 2 * n\n"),
    edit("test_calc.py", "import calc\n", "import calc, double\n\n\ndef test_double():\n    assert double(2) == 4\n"),
]


def script(plan, engineer, reviews=(MET,), spec=SPEC):
    return {"ProductManager": [spec], "Architect": [plan], "Engineer": list(engineer), "Reviewer": list(reviews)}


async def play(plan, engineer, reviews=(MET,), spec=SPEC, idea="Do it.", **options):
    """The result of a run on the folder p, with the model's requests as `asked`."""
    with ScriptedModel(script(plan, engineer, reviews, spec)) as model:
        try:
            result = await software(llm=model, workspace="p", **options).run(idea=idea, run_id="r")
        except RunFailed as failure:
            raise failure.__cause__ from failure
    return result, model.requests


def seen_by(role, requests):
    return "\n".join(str(turn["content"]) for request in requests if request.role == role for turn in request.messages)
