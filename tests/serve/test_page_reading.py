"""The page in real Chromium: reading a run's work, and taking it home."""

import io
import json
import threading
import zipfile
from pathlib import Path

import pliant
from browsing import MARKUP, completes, press, run_id_of, saved, start
from commands import rolebus
from loopback import Raw, chunk
from playwright.sync_api import expect
from projects import git
from strict import calling

from rolebus.serve.page.content import as_markdown

REPORT = f"""## Findings

It is **bold**, in __init__.py, with 2*3*4. {MARKUP}

| City | Bikes |
|---|--:|
| Ghent | 12 |

![spy](https://pictures.invalid/a.png?secret) [bad](javascript:alert(1)) [good](https://example.org/)

```python
def f(): ...
```
"""


def test_markdown_is_rendered_with_no_html_and_nothing_from_elsewhere(serve, served, page):
    served.default = REPORT + "\n\n".join(f"Paragraph {number}." for number in range(80))
    page.goto(serve("replying").link)
    start(page, "Report.")
    result = page.locator("#result")
    expect(result.get_by_role("heading")).to_have_text("Findings")
    expect(result.locator("strong")).to_have_text("bold")
    expect(result).to_contain_text(f"in __init__.py, with 2*3*4. {MARKUP}")
    expect(result.get_by_role("cell")).to_have_text(["Ghent", "12"])
    expect(result.locator("pre .keyword")).to_have_text("def")
    expect(result.get_by_role("link")).to_have_text(["Image: spy", "good"])
    assert page.locator("main img, main script").count() == 0
    # A long result is whole, and a long message opens.
    assert result.bounding_box()["height"] > 2000
    press(page, "Show all")
    assert page.locator("#talk").bounding_box()["height"] > 2000
    assert saved(page, "Report").decode().strip() == served.default


def test_a_long_question_is_whole(serve, served, page):
    served.default = "\n".join(f"Line {number}" for number in range(100))
    page.goto(serve("pitching").link)
    start(page, "kites")
    expect(page.locator("#asks")).to_contain_text("Line 99")
    # The card is drawn anew when the run stops.
    page.wait_for_function(
        """() => [...document.querySelectorAll("#asks .markdown")].some(
            (text) => text.clientHeight > 1500 && text.clientHeight >= text.scrollHeight)"""
    )


def test_live_text_has_its_start_no_json_and_is_in_sight_for_a_reader_who_comes_late(serve, served, page):
    go_on, text = threading.Event(), '{"title": "The \\"start\\"", "story": "' + "Once more.\\n" * 500
    served.replies = [Raw([chunk(text), lambda: go_on.wait(120), chunk('The end"}', "stop"), "[DONE]"])]
    page.goto(serve("replying").link)
    start(page, "Tell.")
    live = page.locator("#typing .text")
    expect(live).to_contain_text("Once more.")
    page.reload()
    expect(live).to_contain_text('title: The "start"\nstory: Once more.\nOnce more.')
    expect(live).to_be_in_viewport(ratio=1)
    go_on.set()
    completes(page)
    expect(live).to_have_count(0)


def test_a_failed_test_run_says_which_tests_failed_and_why(serve, served, page):
    served.default = lambda request: pliant.reply(request).replace("% 2 == 0", "% 2 == 1")
    page.goto(serve("software").link)
    start(page, "Tell even from odd.")
    page.get_by_role("button", name="✕ Tests: 1 failed").first.click()
    for place in (page.get_by_role("dialog"), page.locator("#talk")):
        expect(place.locator(".failing").first).to_have_text("test_even.py::test_even")
        expect(place).to_contain_text("where False = is_even(2)")


def test_a_project_is_taken_home_as_one_archive_or_a_patch(serve, served, page):
    def reply(request):
        if "Write docs/use.md" in request["messages"][-1]["content"]:
            return "```\nCall is_even.\n```"
        return pliant.reply(request).replace('"even.py"}', '"even.py"}, {"path": "docs/use.md"}')

    served.default = reply
    page.goto(serve("software").link)
    start(page, "Tell even from odd.")
    completes(page)
    with zipfile.ZipFile(io.BytesIO(saved(page, "Archive"))) as archive:
        files = {name.removeprefix(f"{run_id_of(page)}/"): archive.read(name) for name in archive.namelist()}
    assert {"even.py", "test_even.py", "docs/use.md"} <= files.keys()
    Path("home").mkdir()
    git("home", "apply", input=saved(page, "Patch"))
    assert Path("home/docs/use.md").read_bytes() == files["docs/use.md"]


def test_an_analysis_of_an_attached_file_is_shown_saved_and_shared_whole(serve, served, page):
    plot = "```python\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\n```"
    served.default = lambda request: pliant.reply(request).replace(pliant.EVEN, plot)
    table = "ville;année\nOrléans;2020\nBesançon;2021\nSète;2022\n".encode("latin-1")
    page.goto(serve("analyst").link)
    press(page, "New run")
    page.get_by_label("Idea", exact=True).fill("Plot it.")
    page.get_by_label("Attach files").set_input_files({"name": "villes.csv", "mimeType": "text/csv", "buffer": table})
    press(page, "Start")
    completes(page)
    assert "plt.plot" in json.dumps(json.loads(saved(page, "Notebook"))["cells"])
    Path("saved.html").write_bytes(saved(page, "Page"))
    Path("shown.html").write_text(rolebus("show", run_id_of(page), "--html").stdout)
    for address in (page.url, *(Path(name).absolute().as_uri() for name in ("saved.html", "shown.html"))):
        page.goto(address)
        expect(page.locator("#result img").first).to_have_js_property("complete", True)
        page.wait_for_function("() => document.querySelector('#result img').naturalWidth > 100")
        press(page, "villes.csv")
        expect(page.get_by_role("dialog").get_by_role("cell").first).to_have_text("Orléans")
        assert saved(page, "Save") == table
        page.keyboard.press("Escape")


def test_a_figure_that_the_answer_shows_is_not_shown_again():
    answer = "It grows.\n\n![Trend](figures/1.png)"
    output = {
        "answer": answer,
        "figures": ["/w/figures/1.png", "/w/figures/2.png"],
        "files": [],
        "notebook": "/w/a.ipynb",
    }
    text = as_markdown("", output, Path("/w"))
    assert (text.count("(figures/1.png)"), text.count("(figures/2.png)")) == (1, 1)


def test_the_files_that_a_run_wrote_come_before_those_that_it_found(serve, served, page):
    Path("a.txt").write_text("Found.")
    served.replies = [calling("write_file", json.dumps({"path": "z.txt", "content": "Written."})), "Done."]
    page.goto(serve("agent").link)
    start(page, "Write z.txt.")
    press(page, "Approve")
    completes(page)
    expect(page.locator("#files button")).to_have_text(["z.txt", "a.txt"])
