"""The page in real Chromium: starting, approving, and going on with a run that has stopped."""

import json
from pathlib import Path

import pliant
import served_teams
from browsing import completes, press, run_id_of, start
from commands import lines_of, rolebus, until
from playwright.sync_api import expect
from strict import calling

from rolebus import Runs


def two_calls(name, *arguments):
    reply = calling(name, "{}")
    calls = [{"name": name, "arguments": json.dumps(each)} for each in arguments]
    reply.body["choices"][0]["message"]["tool_calls"] = [
        {"id": f"call-{n}", "type": "function", "function": call} for n, call in enumerate(calls)
    ]
    return reply


def test_a_second_click_on_the_same_spot_approves_nothing(serve, served, page):
    served.replies = [two_calls("pay", {"amount": 1}, {"amount": 2})]
    Path("go-on").touch()
    page.goto(serve("payer").link)
    start(page, "Pay both.")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_have_count(2)
    expect(approve.first).to_be_enabled()
    first = approve.first.bounding_box()
    spot = first["x"] + 20, first["y"] + 10
    # In the page, so that a slow machine cannot stretch the time between the card's arrival and the click.
    page.evaluate(
        """([x, y]) => new MutationObserver(() => setTimeout(() => document.elementFromPoint(x, y).click(), 400))
            .observe(document.getElementById("asks"), { childList: true })""",
        spot,
    )
    page.mouse.dblclick(*spot)
    expect(approve).to_have_count(1)
    expect(approve).to_be_enabled()
    assert approve.bounding_box() == first
    assert lines_of("held") == ["paid 1"]


def test_an_approval_shows_an_empty_argument_and_what_it_would_wipe(serve, served, page):
    Path("keep.txt").write_text("precious\n")
    served.replies = [calling("write_file", '{"path": "keep.txt", "content": ""}'), "Left alone."]
    page.goto(serve("agent").link)
    start(page, "Tidy up.")
    expect(page.locator("#asks dt")).to_have_text(["path", "content"])
    expect(page.locator("#asks dd")).to_have_text(["keep.txt", '"" (empty)'])
    expect(page.locator("#asks .removed")).to_have_text("-precious")
    press(page, "Deny")
    completes(page)
    expect(page.locator("#talk")).to_contain_text("Denied")


def test_a_start_whose_reply_is_lost_makes_one_run_and_escape_keeps_the_idea(serve, served, page):
    served.default = "Done."
    page.goto((server := serve("replying")).link)
    press(page, "New run")
    page.get_by_label("Idea", exact=True).fill("Once only")
    page.keyboard.press("Escape")
    press(page, "New run")
    expect(page.get_by_label("Idea", exact=True)).to_have_value("Once only")

    def sent_twice(path, label):
        page.route(f"**/{path}", lambda route: (route.fetch(), route.abort()), times=1)
        press(page, label)
        expect(page.get_by_role("dialog")).to_contain_text("The server did not answer")
        until(lambda: server.http.get("/api/runs").json()["data"][0]["status"] == "completed")
        press(page, label)

    sent_twice("api/runs", "Start")
    expect(page.get_by_role("dialog")).to_be_hidden()
    completes(page)
    assert (len(server.http.get("/api/runs").json()["data"]), len(served.requests)) == (1, 1)
    press(page, "Follow up")
    page.get_by_label("A further message").fill("And this")
    sent_twice("resume", "Send")
    expect(page.get_by_role("dialog")).to_contain_text("The run has gone on meanwhile")
    assert len(served.requests) == 2


def test_a_limit_is_raised_up_to_the_servers_own_and_then_the_page_says_who_can(serve, served, page):
    served.default = "More."
    page.goto((server := serve("chatting", "--max-cost", 0.0002)).link)
    press(page, "New run")
    page.get_by_label("Idea", exact=True).fill("Talk.")
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("Cost, in dollars (at most 0.0002)").fill("0.00005")
    press(page, "Start")
    verdict = page.locator("#verdict")
    expect(verdict).to_contain_text("of its $5e-05")
    run_id, before = run_id_of(page), len(served.requests)
    refused = server.http.post(f"/api/runs/{run_id}/resume", json={"limits": {"max_cost": 1}})
    assert (refused.status_code, "own max_cost is 0.0002" in refused.text) == (400, True)
    verdict.get_by_label("Cost").fill("0.00006")
    press(page, "Resume")
    expect(verdict.get_by_role("alert")).to_contain_text("needs more than that")
    verdict.get_by_label("Cost").fill("0.0002")
    press(page, "Resume")
    expect(verdict).to_contain_text("Whoever runs the server can start it again with a higher --max-cost")
    expect(verdict).to_contain_text(f"rolebus resume {run_id} --max-cost N")
    assert len(served.requests) > before and not page.get_by_role("button", name="Resume").count()


def test_an_agent_at_its_iteration_limit_shows_its_conclusion_and_goes_on(serve, served, page):
    count = iter(range(100))
    served.default = lambda request: (
        calling("list_files", json.dumps({"pattern": f"*.{next(count)}"}))
        if request.get("tools") and request.get("tool_choice") != "none"
        else "What I have so far."
    )
    page.goto(serve("agent").link)
    start(page, "Look.")
    expect(page.locator("#verdict")).to_contain_text("used its 20 iterations")
    expect(page.locator("#result")).to_contain_text("What I have so far.")
    served.default = "All of it."
    expect(page.locator("#verdict").get_by_label("Iterations")).to_have_value("40")
    press(page, "Resume")
    expect(page.locator("#result")).to_contain_text("All of it.")


def test_a_refused_resume_stays_on_the_page(serve, served, page):
    server = serve("holding", "--max-runs", 1)
    server.http.post("/api/runs", json={"target": "holding", "idea": "a", "run_id": "a"})
    server.http.post("/api/runs/a/cancel")
    until(lambda: server.http.post("/api/runs", json={"target": "holding", "idea": "b"}).is_success)
    page.goto(f"{server.link}#a")
    press(page, "Resume")
    expect(page.locator("#verdict")).to_contain_text("is full")
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/api/runs/a?" in response.url)
    assert "is full" in page.locator("#verdict").inner_text()


def test_a_waiting_run_of_the_command_line_says_how_to_answer_it(serve, served, page):
    served.default = "Kites"
    assert rolebus("run", f"{served_teams.__file__}:pitching", "toys", "--run-id", "my run").returncode == 3
    page.goto(serve().link)
    expect(page.locator("#asks")).to_contain_text("This server does not have the run's team")
    [question] = Runs(".rolebus/ledger.db").summary("my run").questions
    expect(page.locator("#asks pre")).to_contain_text(f"""rolebus answer 'my run' "..." --question {question.id}""")


def test_a_person_joins_a_round_table_under_their_own_name(serve, served, page):
    served.default = lambda request: pliant.reply(request).replace("true", "false")
    page.goto(serve("roundtable").link)
    press(page, "New run")
    page.get_by_label("Idea", exact=True).fill("Four days a week?")
    page.get_by_label("Your part").select_option("Join under your own name")
    page.get_by_label("Your name").fill("Ana")
    press(page, "Start")
    expect(page.locator("#asks")).to_contain_text("Ana asks")
    page.get_by_label("Your answer").fill("Fridays are dead anyway.")
    press(page, "Answer")
    until(lambda: "Fridays are dead" in json.dumps(served.requests))
    expect(page.locator("#facts")).to_contain_text("waiting")
    until(lambda: Runs(".rolebus/ledger.db").summary(run_id_of(page)).status == "waiting")
    # The command line builds the same team.
    assert "Ana" in rolebus("answer", run_id_of(page), "Still yes.").stderr
    expect(page.locator("#talk")).to_contain_text("Still yes.")
    expect(page.get_by_label("Your answer")).to_be_visible()
