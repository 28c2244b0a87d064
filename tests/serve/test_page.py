"""The page in real Chromium."""

import json
import re
from pathlib import Path

import pytest
import served_teams
from commands import lines_of, rolebus, until
from playwright.sync_api import expect, sync_playwright
from services import program
from strict import calling

MARKUP = '</script><script>document.title = "hacked"</script><img src=x onerror="document.title = 1">'
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """It fails on any error in the page, and on a request to anywhere but loopback."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        opened, faults = browser.new_page(), []
        opened.on("pageerror", faults.append)
        opened.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        opened.on("request", lambda to: re.match("http://127.0.0.1:|file:|data:", to.url) or faults.append(to.url))
        yield opened
        browser.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def start(page, idea):
    """By keyboard."""
    page.get_by_role("button", name="New run").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type(idea)
    page.keyboard.press("Control+Enter")


def test_a_run_is_started_watched_answered_opened_forked_and_shared(serve, served, page):
    served.default = lambda request: MARKUP
    page.goto(serve("pitching").link)
    start(page, "kites")
    expect(page.locator("#talk")).to_contain_text(MARKUP)
    page.get_by_label("Your answer").fill("Ship it")
    press(page, "Answer")
    expect(page.locator("#verdict")).to_contain_text("The run completed.")
    expect(page.locator("#verdict")).to_contain_text("Never woke: Sleeper")
    expect(page.locator("#talk")).to_contain_text(f"Ship it: {MARKUP}")
    run_id = page.url.partition("#")[2]

    def shows_its_prompt_and_file():
        page.locator(".chip.model").press("Enter")
        for text in ("Pitch an idea about kites", MARKUP, "tokens in", "$0.0"):
            expect(page.get_by_role("dialog")).to_contain_text(text)
        page.keyboard.press("Escape")
        expect(page.locator(".chip.model")).to_be_focused()
        press(page, "pitch.html")
        expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        press(page, "Close")
        assert (page.title(), page.locator("img").count()) == ("kites · rolebus", 0)

    shows_its_prompt_and_file()
    press(page, "Fork")
    page.get_by_label("After round").fill("1")
    page.get_by_label("Wen said").fill("Sails")
    press(page, "Fork and run")
    expect(page.locator("#asks")).to_contain_text("Ship Sails?")
    expect(page.locator("#facts")).to_contain_text(f"forked from {run_id}")
    press(page, "Cancel")
    expect(page.locator("#verdict")).to_contain_text("The run was cancelled.")

    Path("run.html").write_text(rolebus("show", run_id, "--html").stdout)
    page.goto(Path("run.html").absolute().as_uri())
    shows_its_prompt_and_file()


def test_with_the_token_a_tool_is_approved_and_its_agent_steered(serve, served, page):
    replies = iter([calling("pay", '{"amount": 500}'), calling("pay", '{"amount": 5}'), "Paid."])
    served.default = lambda request: next(replies)
    page.goto(serve("payer").url)
    page.get_by_label("Token", exact=True).fill("0123456789abcdef")
    press(page, "Open")
    start(page, "Pay five.")
    expect(page.locator("#asks")).to_contain_text("Payer wants to use pay")
    page.get_by_label("If you deny it").fill("Too much.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#asks pre")).to_have_text("5")
    press(page, "Approve")
    expect(page.locator(".chip.tool.busy")).to_be_visible()
    press(page, "Steer")
    page.get_by_label("Guidance").fill("Be brief.")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_be_hidden()
    until(lambda: lines_of("held") == ["paid 5"])
    Path("go-on").touch()
    expect(page.locator("#verdict")).to_contain_text("Paid.")
    assert "Be brief." in json.dumps(served.requests[-1])


def test_a_long_run_puts_only_a_window_into_the_page(serve, page):
    done = rolebus("run", f"{served_teams.__file__}:pair", "go", "--rounds", 1500, "--quiet")
    assert "after 1500 rounds" in done.stderr
    page.goto(serve().link)
    expect(page.locator("#lanes")).to_contain_text("Round 1500")
    assert page.locator("body *").count() < 2000
    press(page, "First")
    expect(page.locator("#lanes")).to_contain_text("Round 20")
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator("#talk .message")).to_have_count(300)
