import contextlib
import re

import httpx2
import pytest
import served_teams
from commands import COMMAND
from playwright.sync_api import sync_playwright
from services import Service, free_port, program


@pytest.fixture
def serve(served, monkeypatch):
    """Starts `rolebus serve` with targets of served_teams.py. The process has a client, as `http`."""
    monkeypatch.setenv("ROLEBUS_TOKEN", token := "0123456789abcdef")
    with contextlib.ExitStack() as stack:

        def start(*words):
            given = [f"{served_teams.__file__}:{word}" if hasattr(served_teams, str(word)) else word for word in words]
            process = stack.enter_context(Service([*COMMAND, "serve", *given, "--port", port := free_port()], port))
            process.url = f"http://127.0.0.1:{port}"
            process.token, process.link = token, f"{process.url}/?token={token}"
            headers = {"Authorization": f"Bearer {token}"}
            process.http = stack.enter_context(
                httpx2.Client(base_url=process.url, headers=headers, timeout=60, trust_env=False)
            )
            return process

        yield start


@pytest.fixture
def page():
    """It fails on any error in the page, and on a request to anywhere but loopback."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        opened, faults = browser.new_page(), []
        opened.on("pageerror", faults.append)
        opened.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        opened.on(
            "request", lambda to: re.match("http://127.0.0.1:|file:|data:|blob:", to.url) or faults.append(to.url)
        )
        yield opened
        browser.close()
    assert faults == []
