import json
import signal
from pathlib import Path

import jsonschema
import pytest
import served_teams
from commands import background, lines_of, rolebus, until
from starlette.testclient import TestClient

from rolebus import Role, UsageError
from rolebus.serve import create_app

TOKEN = "0123456789abcdef"


def events(http, run_id, **options):
    """Each as its id and its data, until the stream ends."""
    entries = http.get(f"/api/runs/{run_id}/events", **options).text.split("\n\n")
    parts = [entry.split("\n") for entry in entries if entry.startswith("id: ")]
    return [(int(id[4:]), json.loads(data[6:])) for id, data in parts]


def stopped(http, run_id):
    events(http, run_id)
    return http.get(f"/api/runs/{run_id}").json()


def test_a_run_is_started_read_answered_and_forked(serve, served, each_ledger):
    served.default = lambda request: "Kites"
    http = serve("pitching").http
    for _ in range(2):
        started = http.post("/api/runs", json={"target": "pitching", "idea": "wind", "run_id": "r"})
        assert (started.status_code, started.json()) == (202, {"run_id": "r"})
    assert http.post("/api/runs", json={"target": "pitching", "idea": "rain", "run_id": "r"}).status_code == 409
    run = stopped(http, "r")
    assert (run["status"], run["never_woke"], run["target"]) == ("waiting", ["Sleeper"], "pitching")

    before = events(http, "r")
    assert events(http, "r", headers={"Last-Event-ID": str(before[3][0])}) == before[4:]
    call = next(event for _, event in before if event.get("kind") == "model")
    step = http.get(f"/api/runs/r/steps/{call['step']}").json()
    assert step["request"]["messages"][-1]["content"] == "Pitch an idea about wind" and step["usage"]["cost"] > 0
    file = http.get("/api/runs/r/files/pitch.html")
    assert (file.text, file.headers["content-type"]) == ("Kites", "text/plain; charset=utf-8")

    assert (
        "No open question" in http.post("/api/runs/r/resume", json={"answers": {"x": "y"}}).json()["error"]["message"]
    )
    http.post("/api/runs/r/resume", json={"answers": {run["questions"][0]["id"]: "Yes"}})
    later = events(http, "r", params={"after": before[-1][0]})
    assert (later[0][1]["type"], later[-1][1]["stop_reason"]) == ("RunResumed", "completed")

    fork = http.post("/api/runs/r/fork", json={"round": 1, "edits": {"1:Wen:1": "Sails"}}).json()["run_id"]
    assert stopped(http, fork)["questions"][0]["prompt"] == "Ship Sails?"
    assert [(row["run_id"], row["status"]) for row in http.get("/api/runs").json()["data"]] == [
        (fork, "waiting"),
        ("r", "completed"),
    ]
    assert rolebus("replay", "r").stdout.startswith("No difference")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_runs_carry_on_after_a_restart_but_a_cancelled_one_does_not(serve, how):
    server = serve("holding")
    for name in ("kept", "dropped"):
        server.http.post("/api/runs", json={"target": "holding", "idea": name, "run_id": name})
    until(lambda: len(lines_of("held")) == 2)
    server.http.post("/api/runs/dropped/cancel")
    with server.http.stream("GET", "/api/runs/kept/events"):
        server.process.send_signal(how)
        assert server.process.wait(30) == (0 if how == signal.SIGTERM else -how)
    Path("go-on").touch()
    server.start()
    until(lambda: server.http.get("/api/runs/kept").json()["output"] == "kept")
    assert server.http.get("/api/runs/dropped").json()["status"] == "cancelled"


def test_a_run_of_the_gateway_carries_on_after_a_restart_only_once_it_has_been_resumed(serve):
    server = serve("holding")
    asked = {"model": "holding", "messages": [{"role": "user", "content": "x"}], "stream": True}
    with server.http.stream("POST", "/v1/chat/completions", json=asked) as stream:
        lines = stream.iter_lines()
        path = f"/api/runs/{json.loads(next(lines)[6:])['id']}"
        until(lambda: lines_of("held"))
        server.kill()
    server.start()
    assert server.http.get(path).json()["status"] == "interrupted"
    assert server.http.post(f"{path}/resume").status_code == 202
    server.kill()
    Path("go-on").touch()
    server.start()
    until(lambda: server.http.get(path).json()["output"] == "x", 30)


def test_a_run_of_another_process_is_watched_but_not_played(serve):
    http = serve("shouter").http
    with background() as start:
        start("run", f"{served_teams.__file__}:holding", "x", "--run-id", "r")
        until(lambda: lines_of("held"))
        with http.stream("GET", "/api/runs/r/events") as stream:
            lines = stream.iter_lines()
            assert any("StepStarted" in line for line in lines)
            assert http.get("/api/runs/r").json()["status"] == "running"
            Path("go-on").touch()
            assert any("RunStopped" in line for line in lines)
    assert http.post("/api/runs/r/fork", json={"round": 0}).json()["error"]["code"] == "not_served"


def test_what_is_refused(serve):
    http = serve("holding", "--max-runs", 1).http
    new = {"target": "holding", "idea": "x"}
    assert http.post("/api/runs", json=new | {"run_id": "r"}).status_code == 202
    as_json = {"Content-Type": "application/json"}
    for status, response in [
        (429, http.post("/api/runs", json=new)),
        (409, http.post("/api/runs/r/resume")),
        (413, http.post("/api/runs", json=new | {"idea": "x" * 2_000_000})),
        (413, http.post("/api/runs", json=new | {"idea": "x" * 2_000_000, "attachments": []})),
        (413, http.post("/api/runs/r/steer", json={"text": "x" * 2_000_000, "role": "attachments"})),
        (413, http.post("/api/runs/r/steer", content=iter([b" " * 100_000] * 21), headers=as_json)),
        (400, http.post("/api/runs", content="[" * 100_000, headers=as_json)),
        (400, http.post("/api/runs", json=new | {"model": "other"})),
        (400, http.post("/api/runs", json=new | {"run_id": "../x"})),
        (400, http.post("/api/runs", json=new | {"idea": " "})),
        (400, http.post("/api/runs/r/steer", json={"text": "Hurry.", "role": "Nobody"})),
        (404, http.post("/api/runs", json=new | {"target": f"{served_teams.__file__}:pair"})),
        (404, http.get("/api/runs/%00/events")),
        (404, http.get("/api/runs/r/steps/99")),
        (404, http.get("/api/runs/r/files/..%2F..%2Fheld")),
        (403, http.get("/api/runs", headers={"Host": "other.example"})),
        (403, http.post("/api/runs/r/cancel", headers={"Origin": "http://localhost:1"})),
        (403, http.post("/api/runs/r/cancel", headers={"Origin": "null"})),
    ]:
        assert (response.status_code, bool(response.json()["error"]["message"])) == (status, True), response.request
    assert [row["status"] for row in http.get("/api/runs").json()["data"]] == ["running"]


def test_the_description_has_every_field_that_the_routes_give(serve, served):
    served.default = lambda request: "Kites"
    http = serve("pitching", "shouter").http
    description = http.get("/openapi.json").json()
    for schema in description["components"]["schemas"].values():
        if "properties" in schema:
            schema["additionalProperties"] = False

    def check(route, response):
        (media, _, _), operation = response.headers["content-type"].partition(";"), response.request.method.lower()
        schema = description["paths"][route][operation]["responses"][str(response.status_code)]["content"][media]
        entries = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")] or [response.text]
        for entry in entries:
            jsonschema.Draft202012Validator(description | schema["schema"]).validate(json.loads(entry))

    check("/api/runs", http.post("/api/runs", json={"target": "pitching", "idea": "wind", "run_id": "r"}))
    for rest in ("/events", "", "/steps/{step}", "/files", "/forks"):
        check(f"/api/runs/{{run_id}}{rest}", http.get(f"/api/runs/r{rest.format(step=2)}"))
    check("/api/runs/{run_id}/fork", http.get("/api/runs/r/fork?round=1"))
    check("/api/runs/{run_id}/compare/{other}", http.get("/api/runs/r/compare/r"))
    for route in ("/api/targets", "/api/runs", "/v1/models", "/v1/models/{name}"):
        check(route, http.get(route.format(name="shouter")))
    asked = {"model": "shouter", "messages": [{"role": "user", "content": "hi"}]}
    for more in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
        check("/v1/chat/completions", http.post("/v1/chat/completions", json=asked | more))


def test_every_caller_needs_the_token():
    def client(**options):
        return TestClient(create_app({"a": Role()}, "runs.db", **options), "http://box", client=("192.0.2.1", 1))

    assert client(hosts=["box"]).get("/api/runs").json()["error"]["code"] == "invalid_api_key"
    guarded = client(hosts=["box"], token=TOKEN)
    for path in ("/api/runs", "/v1/models", "/openapi.json"):
        given = [{}, {"Authorization": "Bearer no"}, {"Authorization": f"Bearer {TOKEN}"}]
        assert [guarded.get(path, headers=headers).status_code for headers in given] == [401, 401, 200]
    with pytest.raises(UsageError, match="at least 16"):
        client(token="short")


def test_a_target_that_can_no_longer_be_built_gives_an_error_like_any_other():
    Path("name.txt").write_text("Ann")
    app = create_app({"a": lambda: Role(name=Path("name.txt").read_text())}, "runs.db")
    Path("name.txt").unlink()
    http = TestClient(app, "http://localhost", raise_server_exceptions=False)
    http.headers["Authorization"] = f"Bearer {app.state.token}"
    response = http.post("/api/runs", json={"target": "a", "idea": "x"})
    assert (response.status_code, response.json()["error"]["type"]) == (500, "server_error")
    assert response.headers["x-should-retry"] == "false"


def test_mistakes_are_reported_at_start_up():
    Path("broken.py").write_text("1 / 0")
    for words, complaint in [
        (["broken.py"], "broken.py, line 1"),
        (["debate", "debate"], 'served as "debate"'),
    ]:
        done = rolebus("serve", *words, "--port", 0)
        assert done.returncode == 2 and complaint in done.stderr


def test_the_servers_limits_hold_for_a_fork_and_used_up_rounds_come_anew(serve):
    rolebus("run", f"{served_teams.__file__}:pair", "go", "--run-id", "r")
    http = serve("pair", "--max-steps", 45).http
    stops = []
    for path, body in [("resume", {}), ("fork", {"round": 40})]:
        run = stopped(http, http.post(f"/api/runs/r/{path}", json=body).json()["run_id"])
        stops.append((run["status"], len(run["messages"])))
    assert stops == [("max_rounds", 41), ("max_steps", 46)]


def test_a_fork_that_is_sent_again_is_made_once_and_other_edits_are_refused(serve, served):
    served.default = "Kites"
    http = serve("pitching").http
    http.post("/api/runs", json={"target": "pitching", "idea": "wind", "run_id": "r"})
    http.get("/api/runs/r/events")
    bodies = ({"round": 1, "run_id": "f", "edits": {"1:Wen:1": text}} for text in ("Sails", "Sails", "Mills"))
    assert [http.post("/api/runs/r/fork", json=body).status_code for body in bodies] == [202, 202, 409]


SCRIPT = """
from rolebus.metagpt.actions import Action, UserRequirement
from rolebus.metagpt.roles import Role
from rolebus.metagpt.team import Team

async def main():
    ask, reply = Action(name="Ask", instruction="Ask."), Action(name="Reply", instruction="Reply.")
    host = Role(name="Host", actions=[ask], watch=[UserRequirement, reply])
    team = Team(roles=[host, Role(name="Guest", actions=[reply], watch=[ask], is_human=True)])
    team.run_project("Tea?")
    await team.run(n_round=5)
"""


def test_a_run_of_a_script_keeps_the_idea_of_its_request_and_has_the_scripts_rounds(serve, served):
    served.default = lambda request: "Why?"
    Path("script.py").write_text(SCRIPT)
    http = serve("script.py:main").http
    http.post("/api/runs", json={"target": "main", "idea": "Milk?", "run_id": "r"})
    for _ in range(2):
        (question,) = stopped(http, "r")["questions"]
        assert http.post("/api/runs/r/resume", json={"answers": {question["id"]: "Because."}}).status_code == 202
    run = stopped(http, "r")
    assert (run["status"], run["rounds"], run["idea"]) == ("max_rounds", 5, "Milk?")
    assert http.post("/api/runs/r/fork", json={"round": 1, "run_id": "f"}).status_code == 202
    assert stopped(http, "f")["status"] == "waiting" and "Tea?" not in str(served.requests)
