"""A key, or a password in the base URL, reaches the server and shows nowhere else."""

import base64
import html
import json
import logging
import traceback
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from loopback import Raw
from parts import Ask

from rolebus import LLM, Role, RolebusError, Team

HEAD, TAIL = "madeupstart", "madeupend"


@pytest.fixture
def failure(logged, caplog):
    """Runs a team that must fail, checks that no half of the secret is shown or stored, and gives the error's text."""
    caplog.set_level(logging.INFO)

    async def run(llm):
        with pytest.raises(RolebusError) as caught:
            await Team([Role(name="A", actions=[Ask])], llm=llm, ledger="runs.db").run(idea="q")
        stored = b"".join(path.read_bytes() for path in Path().glob("runs.db*")).decode(errors="replace")
        shown = f"{traceback.format_exception(caught.value)} {logged} {caplog.text} {stored}"
        assert stored and HEAD not in shown and TAIL not in shown
        return str(caught.value)

    return run


def quotations(secret):
    once = [secret, repr(secret), repr(secret.encode()), json.dumps(secret).replace("/", "\\/"), html.escape(secret)]
    return " ".join([*once, json.dumps(repr(secret)), quote(secret), quote_plus(secret)])


@pytest.mark.parametrize("space", ["\r", "\n", "\r\n", " ", "\t", "\xa0"])
async def test_white_space_around_a_key_or_a_url_is_stripped(server, monkeypatch, space):
    monkeypatch.setenv("OPENAI_API_KEY", f"{space}{HEAD}{space}")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}{space}")
    server.default = "ok"
    assert await LLM("m").aask("q") == "ok"
    assert server.headers[0]["authorization"] == f"Bearer {HEAD}"


@pytest.mark.parametrize(
    ("inside", "cause"), [("\n", "line end"), ("\0", "control"), ("é", "ASCII"), ("\udcff", "ASCII")]
)
async def test_a_key_that_cannot_be_a_header_is_refused_by_its_cause(server, failure, inside, cause):
    assert cause in await failure(server.llm(api_key=f"{HEAD}{inside}{TAIL}"))
    assert server.requests == []


@pytest.mark.parametrize("inside", ["-", " ", "\\", "\\\\", "'\"", "/+=", "<&>", "%41"])
async def test_a_key_is_hidden_however_an_error_quotes_it(server, failure, inside):
    key = f"{HEAD}{inside}{TAIL}"
    server.default = Raw(quotations(key), 401)
    assert "[key]" in await failure(server.llm(api_key=key))
    assert server.headers[0]["authorization"] == f"Bearer {key}"


async def test_a_key_is_hidden_before_a_long_reply_is_cut(server, failure):
    server.default = Raw(f"{'x' * 185} {HEAD}-{TAIL}")
    assert "not a chat completion" in await failure(server.llm(api_key=f"{HEAD}-{TAIL}", max_retries=0))


async def test_a_short_key_is_hidden_without_garbling_other_words(server, failure):
    server.default = Raw("wrong token: ok", 401)
    assert "wrong token: [key]" in await failure(server.llm(api_key="ok"))


@pytest.mark.parametrize("inside", ["-", " ", "@", ":", "é", "😀", "%2F", "%0A"])
async def test_a_password_in_the_url_is_sent_and_hidden(server, failure, inside):
    password = HEAD + {"%2F": "/", "%0A": "\n"}.get(inside, inside) + TAIL
    login = base64.b64encode(f"me:{password}".encode()).decode()
    server.default = Raw(f"{login} {quotations(password)}", 401)
    error = await failure(LLM("m", server.url.replace("//", f"//me:{HEAD}{inside}{TAIL}@")))
    assert server.headers[0]["authorization"] == f"Basic {login}"
    assert f"{server.url}/chat/completions answered 401" in error and login not in error


@pytest.mark.parametrize("inside", ["/", "#", "?", "\n", "[", "℀"])
async def test_a_password_that_would_be_misread_is_refused(server, failure, inside):
    assert "Percent-encode" in await failure(LLM("m", server.url.replace("//", f"//me:{HEAD}{inside}{TAIL}@")))
    assert server.requests == []
