"""Files in a model's reply, and results in a test runner's output."""

import contextlib
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import make

from rolebus.actions.files import as_block, blocks, file_in
from rolebus.tools.project.results import name_of, read_results

README = "# Hi\n\n```sh\nmake\n```\n\nIt prints:\n\n```\nhi\n```\n"
LINES = st.lists(
    st.sampled_from(["```", "```py", "````", "~~~", "a.py", "x = 1", "", "  ```", "# b.md", "PASSED a::b", "ok 1 - x"])
)


@pytest.mark.parametrize(
    "heading",
    [
        "a/b.py\n```",
        "### `a/b.py`\n\n```python",
        "**File: a/b.py**\n```py",
        "1. ./a/b.py:\n~~~",
        '```python title="a/b.py"',
    ],
)
def test_a_path_is_found_however_it_is_dressed(heading):
    fence = "~~~" if "~" in heading else "```"
    assert list(blocks(f"Here:\r\n{heading}\r\nx\r\n{fence}\r\nSee main.py too.\n```\ny\n```")) == [
        ("a/b.py", "x\n"),
        ("", "y\n"),
    ]


@pytest.mark.parametrize("fence", ["```", "````"])
def test_a_markdown_file_keeps_its_own_blocks(fence):
    assert file_in(f"{fence}markdown\n{README}{fence}\nDone.", "README.md") == README
    reply = f"README.md\n{fence}\n{README}{fence}\n\na.py\n```\nx\n```"
    assert dict(blocks(reply)) == {"README.md": README, "a.py": "x\n"}


def test_a_block_that_is_not_closed_is_no_file():
    with pytest.raises(ValueError, match="not closed"):
        file_in("```python\ndef half(", "a.py")


@given(
    st.dictionaries(st.sampled_from(["a.py", "README.md", "src/x.rs", "Makefile", ".gitignore"]), LINES.map("\n".join))
)
def test_files_come_back_from_their_blocks(files):
    reply = "\n\nAnd:\n\n".join(as_block(path, text) for path, text in files.items())
    assert dict(blocks(reply)) == {path: f"{text.rstrip()}\n" for path, text in files.items()}


@given(LINES.map("\n".join), st.integers(1, 255))
def test_no_text_crashes_a_reader_or_passes_with_a_failing_exit_status(text, status):
    with contextlib.suppress(ValueError):
        assert all(body.endswith("\n") or not body for _, body in blocks(text))
    assert not read_results("x", text, status).ok


UNITTEST = '''import unittest
class Test(unittest.TestCase):
    def test_good(self):
        """With a docstring."""
    def test_bad(self):
        for n in (0, 1):
            with self.subTest(n=n):
                self.assertEqual(n, 0)
    @unittest.skip("no")
    def test_skipped(self): pass
'''
NODE = "const test = require('node:test'); test('test_good', () => {});"
NODE += "test('test_bad', () => { throw 1 }); test.skip('s', () => {});"
RUST = "#[test] fn test_good() {}\n#[test] fn test_bad() { panic!() }\n#[test] #[ignore] fn skipped() {}"
CARGO = '[package]\nname = "a"\nversion = "0.1.0"\n'


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f"{sys.executable} -m pytest -rfEp -p no:rolebus", {"test_a.py": UNITTEST}),
        (f"{sys.executable} -m unittest discover -v", {"test_a.py": UNITTEST}),
        ("node --test --test-reporter=tap", {"a.test.js": NODE}),
        ("node --test --test-reporter=spec", {"a.test.js": NODE}),
        ("cargo test --offline", {"Cargo.toml": CARGO, "src/lib.rs": RUST}),
    ],
    ids=["pytest", "unittest", "tap", "spec", "cargo"],
)
def test_real_runners_are_read(command, files):
    def run(folder):
        done = subprocess.run(
            command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return read_results(command, done.stdout, done.returncode)

    found = run(make(files))
    assert ([*map(name_of, found.passing)], [*map(name_of, found.failing)]) == (["test_good"], ["test_bad"])
    assert found.passed == 1
    none = run(make({"Cargo.toml": CARGO, "src/lib.rs": ""}, "empty"))
    assert none.passed == 0 and not none.ok
