"""The page in real Chromium: watching, finding, forking and comparing runs."""

import json
from pathlib import Path

import pliant
import served_teams
from browsing import MARKUP, completes, press, run_id_of, start
from commands import lines_of, rolebus, until
from parts import action
from playwright.sync_api import expect
from strict import calling

from rolebus import Role, Runs, Team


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
    expect(page.locator("#talk .answer")).to_have_text("Answer: Ship it")
    run_id = run_id_of(page)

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
    expect(page.get_by_label("If you deny it")).to_be_focused()
    page.keyboard.type("Too much.")
    expect(page.get_by_role("button", name="Deny")).to_be_enabled()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#asks pre")).to_have_text("5")
    press(page, "Approve")
    expect(page.locator(".chip.tool.busy")).to_be_visible()
    press(page, "Steer")
    page.get_by_label("Guidance", exact=True).fill("Be brief.")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_be_hidden()
    until(lambda: lines_of("held") == ["paid 5"])
    Path("go-on").touch()
    expect(page.locator("#result")).to_contain_text("Paid.")
    assert "Be brief." in json.dumps(served.requests[-1])
    for text in ("asked to use pay Denied: Too much.", "asked to use pay Approved", "next", "Be brief."):
        expect(page.locator("#talk")).to_contain_text(text)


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
    assert len(Runs(".rolebus/ledger.db").events(run_id_of(page))) > 10_000


def test_the_names_of_the_lanes_stay_on_top_when_they_are_scrolled(serve, page):
    rolebus("run", f"{served_teams.__file__}:pair", "go", "--rounds", 20, "--quiet")
    page.goto(serve().link)
    expect(page.locator("#lanes")).to_contain_text("Round 20")
    page.locator("#lanes").evaluate("lanes => lanes.scrollLeft = 300")
    on_top = """cell => {
        const lanes = document.getElementById("lanes");
        const [x, y] = [lanes.getBoundingClientRect().x + 9, cell.getBoundingClientRect().y + 9];
        return lanes.scrollLeft > 0 && cell.contains(document.elementFromPoint(x, y));
    }"""
    assert page.locator("#lanes tr > :first-child").evaluate_all(f"cells => cells.map({on_top})") == [True] * 3


def test_among_300_runs_one_is_found_by_a_late_word_with_its_fork_beside_it(serve, page):
    team = Team(
        [Role(name="Echo", actions=[action("Say", lambda text: 1 / (text != "Break") and text)])], ledger="r.db"
    )
    team.run_sync(idea="A long idea " * 12 + "about Zeppelins", run_id="first")
    for number in range(299):
        team.run_sync(idea=f"Idea {number}", n_round=int(number != 7))
    team.run_sync(run_id=team.fork("first", 0, edits={"0::1": "Blimps"}))
    page.goto(serve("--ledger", "r.db").link)
    rows = page.locator("#runs li")
    expect(rows).to_have_count(101)
    expect(rows.nth(0)).to_contain_text("A long idea")
    expect(rows.nth(1)).to_contain_text("Fork after round 0: Blimps")
    page.get_by_label("Find runs").fill("zeppelins IDEA")
    expect(rows).to_have_count(1)
    expect(rows.locator("mark")).to_have_text("Zeppelins")
    page.keyboard.press("Enter")
    expect(rows.get_by_role("link")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("run firstfork after round 0")
    page.get_by_label("Find runs").fill("")
    page.get_by_label("Status").select_option("At a limit")
    expect(rows.locator(".line")).to_have_text(["Idea 7"])
    page.get_by_label("Find runs").fill("nowhere")
    expect(page.locator("#found")).to_have_text("No run fits.")


def test_a_payload_is_edited_in_a_fork_which_is_then_compared(serve, served, page):
    served.default = pliant.reply
    server = serve("software")
    page.goto(server.link)
    start(page, "Tell even from odd.")
    completes(page)
    original, sheet = run_id_of(page), page.get_by_role("dialog")
    press(page, "Fork")
    page.get_by_label("After round").fill("1")
    press(page, "Edit as JSON")
    for bad, why in (
        ('{"requirements": []}', "at least 1 item"),
        ('{"requirements": ["x"], "asumptions": []}', "asumptions"),
    ):
        page.get_by_label("said, as JSON").fill(bad)
        press(page, "Fork and run")
        expect(sheet.get_by_role("alert")).to_contain_text(why)
    assert len(server.http.get("/api/runs").json()["data"]) == 1

    page.get_by_label("After round").fill("3")
    code = page.get_by_label("after › even.py › content")
    code.fill(code.input_value().replace("6 * 7", "6 * 8"))
    press(page, "Fork and run")
    expect(page.locator("#facts")).to_contain_text("with its shared rounds")
    completes(page)
    fork = run_id_of(page)
    assert "6 * 8" in server.http.get(f"/api/runs/{fork}/files/even.py").text

    page.get_by_role("link", name=original, exact=True).click()
    expect(page.locator("#facts")).to_contain_text("fork after round 3")
    page.get_by_role("link", name="compare", exact=True).click()
    parting = page.get_by_role("region", name="Where they first part")
    expect(parting).to_contain_text("In round 3, Engineer says something else.")
    expect(parting.locator(".added mark").first).to_have_text("8")
    found = json.loads(rolebus("compare", original, fork, "--json").stdout)
    assert found["runs"][0]["total"]["cost"] == found["runs"][1]["total"]["cost"] > 0
    cells = page.locator("#comparison .total td")
    expect(cells.nth(3)).to_have_text(f"{found['runs'][0]['total']['tokens']:,}")
    assert "They first part here. In round 3, Engineer says" in rolebus("compare", original, fork).stdout


def test_a_fork_offers_only_edits_that_take_effect(serve, served, page):
    page.goto(serve("relay").link)
    start(page, "one")
    completes(page)
    press(page, "Follow up")
    page.get_by_label("A further message").fill("two")
    press(page, "Send")
    expect(page.locator("#result")).to_have_text("two!")
    press(page, "Fork")
    sheet = page.get_by_role("dialog")
    # The first role has also said something that nobody reads.
    expect(sheet.get_by_role("textbox")).to_have_count(1)
    expect(page.get_by_label("First said")).to_have_value("two")
    # The follow-up came after round 2.
    for last in ("2", "4"):
        page.get_by_label("After round").fill(last)
        expect(sheet).to_contain_text("a fork would have nothing to do")
        expect(sheet.get_by_role("textbox")).to_have_count(0)
    press(page, "Fork and run")
    expect(sheet.get_by_role("alert")).to_contain_text("Choose an earlier one.")
    page.get_by_label("After round").fill("3")
    page.get_by_label("First said").fill("three")
    press(page, "Fork and run")
    expect(page.locator("#result")).to_have_text("three!")
    press(page, "Compare")
    sheet.get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("-two!\n+three!")


def test_a_slow_list_is_awaited_and_not_asked_for_again(serve, page):
    held = []
    page.route("**/api/runs?*", lambda route: held.append(route))
    page.goto(serve("pitching").link)
    page.evaluate("Promise.race([Promise.all([refresh(), refresh()]), new Promise((done) => setTimeout(done, 500))])")
    page.wait_for_function("() => listing.loading")
    (asked,) = held
    asked.continue_()
    expect(page.locator("#empty")).to_contain_text("No runs yet")
