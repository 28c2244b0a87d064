"""`LLM(echo=...)`."""

import asyncio
import io

import pytest

from rolebus import LLM, Action, Role, Team, UsageError
from rolebus.llm.echo import echoed
from rolebus.runtime.gate import Call
from rolebus.testing import ScriptedModel


def poet(**options):
    return Role(name="Poet", actions=[Action(name="Rhyme", instruction="Rhyme.")], **options)


@pytest.mark.parametrize("stream", [None, False])
async def test_a_reply_is_printed_once_and_stays_text(server, capsys, stream):
    server.default = "Rain \x1b[2J again"
    await Team([poet(llm=LLM(echo=True))], llm=server.llm(stream=stream)).run(idea="rain")
    assert capsys.readouterr().out == "Poet: Rain \\x1b[2J again\n"
    assert server.requests[0].get("stream", False) is (stream is None)


async def test_a_function_gets_the_pieces_and_a_stream_takes_the_place_of_printing(server, capsys):
    server.default, pieces = "Rain again", []
    await server.llm(echo=pieces.append).aask("Rhyme.")
    assert pieces == ["Rain", " aga", "in", "\n"]
    assert [event async for event in Team([poet(llm=LLM(echo=True))], llm=ScriptedModel(["Hi"])).stream(idea="rain")]
    assert capsys.readouterr().out == ""


async def test_replies_that_are_written_at_once_are_printed_one_after_another(capsys):
    def writing(text):
        async def complete(call):
            for letter in text:
                call.show(letter)
                await asyncio.sleep(0)
            return {"text": text}

        return echoed(True, complete, Call(None, "m"))

    await asyncio.gather(*map(writing, ["a long one", "", "short"]))
    assert capsys.readouterr().out == "a long one\nshort\n"


async def test_the_nearest_echo_holds_and_one_that_could_not_work_is_refused(server, capsys):
    server.default = "Rain"
    await Team([poet(llm=LLM(echo=False))], llm=server.llm(echo=True)).run(idea="rain")
    assert capsys.readouterr().out == ""
    with pytest.raises(UsageError, match="plain function"):
        LLM(echo=asyncio.Queue().put)


async def test_a_letter_that_the_terminal_lacks_does_not_fail_the_run(server, monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    server.default = "Café 雨"
    assert await server.llm(echo=True).aask("Rhyme.") == "Café 雨"
    assert out.buffer.getvalue() == b"Caf\xe9 \\u96e8\n"
