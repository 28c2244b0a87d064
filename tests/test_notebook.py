"""rolebus in a real Jupyter kernel."""

import base64
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from parts import role

from rolebus import Team

PNG = b"\x89PNG\r\n\x1a\n"
SETUP = f"""
import sys; sys.path.append({str(Path(__file__).parent)!r})
from parts import role
from rolebus import Team, ask_user
def asking():
    return Team([role("Ann", "Ask", body=ask_user)])
"""


@pytest.fixture(autouse=True)
def _own_folders(monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_a_result_is_displayed_and_says_when_it_came_from_the_ledger():
    Path("work/figures").mkdir(parents=True)
    Path("work/figures/plot.png").write_bytes(PNG)
    run = 'Team([role("Wen", "Write")], ledger="runs.db", workspace="work").run_sync(idea="<b>tea", run_id="r")'
    cells = [SETUP, run, run, 'print(asking().run_sync(idea="Tea?").stop_reason)']
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, timeout=120)
    first, again = (cell.outputs[-1].data["text/html"] for cell in notebook.cells[1:3])
    for part in ("completed", "$0.0000", "Wen (Write)", "Write(&lt;b&gt;tea)", base64.b64encode(PNG).decode()):
        assert part in first
    assert "came from the ledger" in again and "came from the ledger" not in first
    # nbclient takes no input.
    assert notebook.cells[3].outputs[-1].text == "waiting\n"


def test_the_display_keeps_text_as_text_and_embeds_only_figures():
    Path("work/figures").mkdir(parents=True)
    Path('work/figures/"><script>.png').write_bytes(PNG + b"1")
    Path("elsewhere.png").write_bytes(PNG + b"2")
    Path("work/figures/link.png").symlink_to(Path("elsewhere.png").absolute())
    Path("work/own.png").write_bytes(PNG + b"3")
    result = Team([role("Wen", "Write")], workspace="work").run_sync(idea="</pre><script>")
    result.output = SimpleNamespace(figures=["own.png", Path("work/own.png").absolute(), "gone.png"])
    result.error, result.warnings = "<script>", ["<script>"]
    html = result._repr_html_()
    assert "<script" not in html and "gone.png is not shown" in html
    assert [html.count(base64.b64encode(PNG + end).decode()) for end in (b"1", b"2", b"3")] == [1, 0, 1]


def test_a_question_goes_through_the_notebooks_input_and_can_be_interrupted():
    manager, client = start_new_kernel(startup_timeout=120)

    def execute(code, reply=None):
        asked, shown = [], []

        def on_input(message):
            asked.append(message["content"]["prompt"])
            client.input(reply) if reply else manager.interrupt_kernel()

        hooks = {
            "stdin_hook": on_input,
            "output_hook": lambda message: shown.append(message["content"].get("text", "")),
        }
        done = client.execute_interactive(code, allow_stdin=True, stop_on_error=False, timeout=60, **hooks)
        return asked, "".join(shown) if done["content"]["status"] == "ok" else None

    try:
        execute(SETUP)
        for run in ('asking().run_sync(idea="Tea?")', '(await asking().run(idea="Tea?"))'):
            assert execute(f"print({run}.output)") == (["[Ann] Tea?\n"], None)
            assert (
                execute("import threading; print([t for t in threading.enumerate() if '(run)' in t.name])")[1] == "[]\n"
            )
            assert execute(f"print({run}.output)", "Yes") == (["[Ann] Tea?\n"], "Yes\n")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
