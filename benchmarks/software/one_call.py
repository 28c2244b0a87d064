"""The baseline: one call to the model, whose reply is read leniently."""

import ast
import re
from pathlib import PurePosixPath

from markdown_it import MarkdownIt

from rolebus import Action, Role, Team

FILE_NAME = re.compile(r"[\w./-]*\w\.py\b")
TEST_CODE = re.compile(r"^(def test_|class .*TestCase)", re.MULTILINE)


class Answer(Action):
    async def run(self, prompt: str) -> str:
        return await self.llm.aask(prompt)


def team(**options):
    return Team([Role(name="Model", actions=[Answer])], **options)


def prompt(task):
    parts = [task.request.strip()]
    if task.files:
        parts += ["These are the project's files:"]
        parts += [f"{name}\n```python\n{text}```" for name, text in task.files.items()]
    parts += [
        "Reply with the complete Python code of each file that you create or change: "
        "the file's name on a line of its own, and then a Markdown code block."
    ]
    return "\n\n".join(parts)


def blocks(reply):
    """Each Python block, with the text that may name it: what precedes it, its fence, and an opening comment."""
    before = ""
    for token in MarkdownIt().parse(reply if "```" in reply else f"```\n{reply}"):
        if token.type != "fence":
            before += f"{token.content}\n"
            continue
        first, _, rest = token.content.partition("\n")
        bare_name = FILE_NAME.fullmatch(first.strip())
        code = rest if bare_name else token.content
        python = not token.info or "py" in token.info.lower()
        if python and code.strip() and not first.startswith(("python", "$", ">>>")):
            yield f"{before} {token.info} {first if bare_name or first.startswith('#') else ''}", code
        before = first if bare_name and not code.strip() else ""


def merit(code):
    try:
        ast.parse(code)
    except SyntaxError:
        return False, len(code)
    return True, len(code)


def files(reply, task):
    """Of several blocks for one file, the longest that parses counts. The old file, or a use of the new, does not."""
    found = {}
    for label, code in blocks(reply):
        names = [PurePosixPath(name).name for name in FILE_NAME.findall(label)]
        names = [name for name in names if TEST_CODE.search(code) or not name.startswith("test")]
        name = names[-1] if names else task.main
        uses_it = re.search(rf"^(from|import) {re.escape(name.removesuffix('.py'))}\b", code, re.MULTILINE)
        if not uses_it and code.strip() not in map(str.strip, task.files.values()):
            found[name] = max(code, found.get(name, code), key=merit)
    return found
