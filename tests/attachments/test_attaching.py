import asyncio
import base64
import importlib.util
import io
import json
import random
from pathlib import Path

import pandas as pd
import pypdf
import pytest
from commands import rolebus
from loopback import refusal
from parts import Ask, ledger, role
from pypdf.generic import ContentStream, DictionaryObject, NameObject
from starlette.testclient import TestClient

from rolebus import LLM, Agent, Attachment, RemoteRole, Role, RunFailed, Runs, Team, UsageError, ask_user, join
from rolebus.serve import create_app
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Sandbox, delete_file, edit_file, list_files, read_file, search_files, write_file

PNG = Attachment("chart.png", b"\x89PNG\r\n\x1a\n and the pixels")
URL = f"data:image/png;base64,{base64.b64encode(PNG.data).decode()}"
NOTE = Attachment("note.txt", "Tea at 4\r\n".encode("utf-16"))


def pdf(*pages):
    writer, saved = pypdf.PdfWriter(), io.BytesIO()
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Courier")}
    )
    for text in pages:
        page, content = writer.add_blank_page(200, 200), ContentStream(None, writer)
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        content.set_data(f"BT /F 9 Tf ({text}) Tj ET".encode())
        page.replace_contents(content)
    writer.write(saved)
    return saved.getvalue()


def echo(**settings):
    return Team([role("Echo", "Repeat", body=lambda text: text)], **settings)


async def _cat(text):
    return str(await Sandbox().run_python("print(open('note.txt', 'rb').read().hex())"))


def cat(**settings):
    return Team([role("Cat", "Read", body=_cat)], **settings)


def test_a_tables_load_expression_works_in_the_sandbox_and_its_doubts_are_warnings():
    Path("sales.csv").write_text(
        "Sales 2024\n\nregion;amount;day\nNörd;1.200,5;1/2/2024\nSüd;2,25;2/1/2024\n", "utf-16"
    )

    async def add_up(text):
        source = text.partition("Load it with: ")[2].partition("\n")[0]
        return str(await Sandbox().run_python(f"import pandas as pd\nprint({source}.amount.sum())"))

    result = Team([role("Ana", "Add", body=add_up)], ledger="runs.db").run_sync(idea="Sum?", attachments="sales.csv")
    assert result.output == "1202.75\n" and result.workspace is None
    assert result.warnings == [
        "sales.csv: 'day' has dates such as '1/2/2024', left as text: the day or the month may come first."
    ]
    assert Runs("runs.db").summary(result.run_id).idea == "Sum?"


def test_what_a_model_is_shown_of_each_kind_of_file():
    files = {"a.pdf": pdf("Bake bread", "", "Sell it"), "b.log": b"line\n" * 9000, "c.json": b"[1]", "d.bin": b"\0\1\2"}
    pd.DataFrame({"kg": [2]}).to_excel(book := io.BytesIO(), sheet_name="Tea", index=False)
    files["e.xlsx"] = book.getvalue()
    result = echo().run_sync(idea="Read.", attachments=[NOTE, *(Attachment(*file) for file in files.items())])
    for part in ("Tea at 4\n<", "Bake bread\n\nSell it", "no text on page 2", "9,000 lines; only the start", "[1]"):
        assert part in result.output
    assert 'pd.read_excel("e.xlsx", sheet_name="Tea")' in result.output
    assert result.output.startswith("Read.\n") and len(result.output) < 6000
    assert [warning.split()[0] for warning in result.warnings] == ["a.pdf", "d.bin"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda: ["absent.csv"], "Cannot attach absent.csv: No such file"),
        (lambda: ["runs.db"], "a ledger in use"),
        (lambda: [NOTE, NOTE], "Two attachments are named note.txt"),
        (lambda: [Attachment("../a", b"")], "cannot name an attachment"),
        (lambda: {"a.txt": b"x"}, "a path, or a name with bytes"),
        (lambda: [Attachment(f"{n}", b"") for n in range(101)], "at most 100 files"),
        (lambda: [Attachment("a.txt", b"word " * 200_001)], "more than 1,000,000 characters"),
        (lambda: [Attachment("a.png", PNG.data * 300_000)], "at most 5,000,000 bytes"),
        (lambda: [Attachment("a.csv", b"")], "Cannot read a.csv: it is empty.$"),
        (lambda: [Attachment("a.pdf", b"%PDF-1.4 cut")], "Cannot read a.pdf: PdfStreamError"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_before_the_run_starts(files, cause):
    team = echo(ledger="runs.db")
    team.run_sync(idea="first", run_id="first")
    with pytest.raises(UsageError, match=cause):
        team.run_sync(idea="x", attachments=files())
    assert Runs("runs.db").ids() == ["first"]


def test_only_tables_and_pdfs_need_the_extra(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name in ("pandas", "pypdf") else find(name))
    assert echo().run_sync(idea="x", attachments=[NOTE, PNG]).success
    with pytest.raises(UsageError, match=r"Reading a\.csv needs the `data` extra"):
        echo().run_sync(idea="x", attachments=Attachment("a.csv", b"a\n1\n"))


def test_an_image_is_sent_but_not_recorded_with_the_request(server):
    server.default = "A chart."
    team = Team([Role(name="Eye", actions=[Ask])], llm=server.llm(), ledger="runs.db")
    team.run_sync(idea="What is it?", attachments=[PNG], run_id="r")
    assert server.requests[0]["messages"][-1]["content"][-1] == {"type": "image_url", "image_url": {"url": URL}}
    exported = rolebus("show", "r", "--jsonl", "--ledger", "runs.db").stdout
    assert "[Image chart.png" in exported and "image_url" not in exported
    Path("r.jsonl").write_text(exported)
    assert team.replay_sync("r.jsonl").difference is None


@pytest.mark.parametrize(
    ("images", "words"), [(False, ""), (True, "This model does not support images"), (True, "Invalid image size")]
)
def test_an_image_that_cannot_be_shown_is_an_error(server, images, words):
    server.replies, server.default = [refusal(words)], "I guess a cat."
    with pytest.raises(RunFailed, match=rf"attached chart\.png cannot be shown.*{words or 'takes no images'}"):
        Agent(llm=server.llm(images=images)).solve_sync("What is it?", attachments=[PNG])
    assert len(server.requests) == images


def test_a_fallback_gets_the_image(server):
    server.default = "A chart."
    llm = LLM("blind", base_url=server.url, images=False, fallback=server.llm())
    assert Agent(llm=llm).solve_sync("What is it?", attachments=[PNG]).output == "A chart."
    assert URL in json.dumps(server.requests)


def test_a_session_keeps_its_files(each_ledger):
    with ScriptedModel(["A chart.", "Blue.", ToolCall("list_files"), "Done."]) as llm:
        agent = Agent(llm=llm, tools=[list_files], session="s", ledger=ledger())
        agent.solve_sync("What is it?", attachments=[PNG])
        agent.solve_sync("Which colour?")
        assert "Observation: chart.png" in agent.solve_sync("Which files?").trace_text()
    assert [json.dumps(request.messages).count(URL) for request in llm.requests] == [1] * 4


@pytest.mark.parametrize("code", ["open('note.txt', 'w').write('x')", "import os; os.remove('note.txt')"])
def test_code_gets_the_true_bytes_and_cannot_change_them(code):
    Path("work").mkdir()
    Path("work/note.txt").write_text("the user's own")

    async def spoil(text):
        return f"{await Sandbox().run_python(code)}|{await _cat(text)}"

    result = Team([role("Bad", "Spoil", body=spoil)], workspace="work").run_sync(idea="x", attachments=[NOTE])
    complaint, content = result.output.split("|")
    assert "note.txt" in complaint and content.strip() == NOTE.data.hex()
    assert Path("work/note.txt").read_text() == "the user's own"


def test_tools_see_attachments_and_do_not_change_them():
    looks = [ToolCall("list_files"), ToolCall("read_file", path="./note.txt"), ToolCall("search_files", text="tea")]
    changes = [
        ToolCall("write_file", path="note.txt", content="x"),
        ToolCall("edit_file", path="note.txt", old="Tea", new="Gin"),
        ToolCall("delete_file", path="note.txt"),
    ]
    with ScriptedModel([looks, changes, "Done."]) as llm:
        agent = Agent(llm=llm, tools=[list_files, read_file, search_files, write_file, edit_file, delete_file])
        agent.solve_sync("Look.", attachments=[NOTE])
    results = [turn["content"] for turn in llm.requests[-1].messages if turn["role"] == "tool"]
    assert results[:3] == ["note.txt", "Tea at 4\n", "note.txt:1: Tea at 4"]
    assert ["is an attachment, which is read-only" in text for text in results[3:]] == [True] * 3


def test_a_document_does_not_open_the_ignored_files_that_it_names():
    Path("work").mkdir()
    Path("work/.notes").write_text("private")
    with ScriptedModel([ToolCall("read_file", path=".notes"), "Done."]) as llm:
        agent = Agent(llm=llm, tools=[read_file], workspace="work")
        assert "closed" in agent.solve_sync("x", attachments=Attachment("a.txt", b"See .notes now")).trace_text()


def test_the_bytes_are_stored_once():
    Path("work").mkdir()
    Path("work/noise.bin").write_bytes(b"\0" + random.Random(1).randbytes(300_000))
    team = echo(ledger="runs.db", workspace="work")
    team.run_sync(idea="x", attachments=["work/noise.bin"], run_id="r")
    assert "noise.bin" in team.run_sync(follow_up="Again.", attachments=["work/noise.bin"], run_id="r").output
    assert 400_000 < len(rolebus("show", "r", "--jsonl", "--ledger", "runs.db").stdout) < 450_000


def test_a_run_keeps_its_files_through_a_restart_a_follow_up_a_fork_and_a_replay(each_ledger):
    async def confirm(text):
        await ask_user("Now?") if text.startswith("Wait") else None
        return await _cat(text)

    def team():
        return Team([role("Cat", "Read", body=confirm)], ledger=ledger())

    newer = Attachment("note.txt", b"Tea at 5")
    assert team().run_sync(idea="Wait.", attachments=[NOTE], run_id="r").stop_reason == "waiting"
    assert team().run_sync(run_id="r", answers="yes").output.strip() == NOTE.data.hex()
    assert team().run_sync(run_id="r", follow_up="And?", attachments=[newer]).output.strip() == newer.data.hex()
    assert team().run_sync(idea="Wait.", attachments=[NOTE], run_id="r").from_ledger
    with pytest.raises(UsageError, match=r"other attachments; these differ: note\.txt"):
        team().run_sync(idea="Wait.", attachments=[newer], run_id="r")
    assert team().replay_sync("r").difference is None

    fork = team().run_sync(run_id=team().fork("r", 0, edits={"0::1": "Go."}))
    assert fork.output.strip() == NOTE.data.hex() and "Tea at 4" in fork.messages[0].content
    assert Runs(ledger()).summary(fork.run_id).idea == "Go."


def test_a_script_that_is_run_again_posts_nothing_twice():
    for _ in range(2):
        team = Team([role("Ann", "Ask", body=ask_user)], ledger="runs.db")
        assert len(team.run_sync(idea="x", attachments=[NOTE], follow_up="y", run_id="r").messages) == 2


def test_a_run_inside_a_turn_takes_files_unless_the_name_is_taken():
    async def inner(text):
        return (await cat().run(idea="x", attachments=[NOTE])).output

    team = Team([role("Outer", "Nest", body=inner)])
    assert team.run_sync(idea="x").output.strip() == NOTE.data.hex()
    with pytest.raises(RunFailed, match=r"another attachment named note\.txt"):
        team.run_sync(idea="y", attachments=Attachment("note.txt", b"other"))


async def test_a_remote_role_has_the_files(room):
    guest = asyncio.create_task(join(role("Cat", "Read", body=_cat), room, once=True))
    result = await Team([RemoteRole("Cat")], broker=room).run(idea="x", attachments=[NOTE])
    await guest
    assert result.output.strip() == NOTE.data.hex()


def test_the_command_line_takes_files_and_a_question_beside_a_pdf(served):
    served.default = "Fine."
    Path("brief.pdf").write_bytes(pdf("Bake bread"))
    Path("scan.pdf").write_bytes(pdf(""))
    Path("a.txt").write_text("first file")
    Path("b.txt").write_text("second file")
    done = rolebus("run", "agent", "How long?", "--idea-file", "brief.pdf", "--attach", "a.txt", "--run-id", "r")
    asked = served.requests[-1]["messages"][-1]["content"]
    assert done.returncode == 0 and asked.startswith("How long?\n\nBake bread\n") and "first file" in asked
    assert rolebus("resume", "r", "--follow-up", "And?", "--attach", "b.txt").returncode == 0
    assert "second file" in served.requests[-1]["messages"][-1]["content"]
    assert "with an idea or a follow-up" in rolebus("resume", "r", "--attach", "b.txt").stderr
    assert "a PDF without text" in rolebus("run", "agent", "How long?", "--idea-file", "scan.pdf").stderr


def test_the_server_takes_bytes_and_never_a_path():
    def upload(name, data):
        return {"attachments": [{"name": name, "data": base64.encodebytes(data).decode()}]}

    def output():
        http.get("/api/runs/r/events")
        return http.get("/api/runs/r").json()["output"]

    Path("own.txt").write_text("the server's own")
    app, new = create_app({"echo": echo}, "runs.db", token="t" * 16), {"target": "echo", "idea": "x", "run_id": "r"}
    with TestClient(app, base_url="http://localhost", headers={"Authorization": f"Bearer {'t' * 16}"}) as http:
        for bad in (["own.txt"], [{"name": "own.txt"}], [{"name": "a", "data": "?"}], [{"name": "/a", "data": ""}]):
            assert http.post("/api/runs", json=new | {"attachments": bad}).status_code == 400
        assert http.post("/api/runs", json=new | upload("a.bin", bytes(30_000_000))).status_code == 413
        for data, status in [(bytes(3_000_000), 202), (bytes(3_000_000), 202), (b"other", 409)]:
            assert http.post("/api/runs", json=new | upload("a.bin", data)).status_code == status
        assert "3,000,000 bytes" in output()
        assert http.post("/api/runs/r/resume", json={"follow_up": "y"} | upload("b.txt", b"more")).status_code == 202
        assert "b.txt (its whole text):\n<file>\nmore" in output()
