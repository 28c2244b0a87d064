"""rolebus.toml gives a project's models and limits."""

import asyncio
from pathlib import Path

import pytest
from commands import rolebus
from hypothesis import given
from hypothesis import strategies as st
from parts import Ask

from rolebus import Limits, Role, RunFailed, Team, UsageError
from rolebus.runtime.project import read_project
from rolebus.testing import ScriptedModel

FILE = """
model = "team"

[roles]
"code reviewer" = { model = "strong", temperature = 0.1, price = { input = 1, output = 2 }, fallback = "team" }
Dreamer = { temperature = 1.2 }
Elsewhere = "groq/unused"
"""


@pytest.fixture(autouse=True)
def _by_the_file(server, monkeypatch):
    monkeypatch.delenv("ROLEBUS_MODEL")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.default = lambda request: f"{request['model']} {request.get('temperature')}"


def team(**options):
    return Team([Role(name=name, actions=[Ask]) for name in ("Writer", "CodeReviewer", "Dreamer")], **options)


def said(result):
    return [message.content for message in result.messages[1:]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_team_and_its_roles_get_their_models(monkeypatch, encoding):
    Path("rolebus.toml").write_text(FILE, encoding=encoding, newline="\r\n")
    for folder in (".git", "src"):
        Path(folder).mkdir()
    monkeypatch.chdir("src")
    result = team().run_sync(idea="q")
    assert (said(result), result.warnings) == (["team None", "strong 0.1", "team 1.2"], [])


def test_a_file_above_the_project_is_not_read(monkeypatch):
    Path("rolebus.toml").write_text(FILE)
    Path("project/.git").mkdir(parents=True)
    monkeypatch.chdir("project")
    assert read_project().model is None


def test_a_model_given_in_code_or_by_the_environment_replaces_all_of_the_files(server, monkeypatch):
    Path("rolebus.toml").write_text(FILE)
    assert said(team(llm=ScriptedModel(["a"] * 3)).run_sync(idea="q")) == ["a"] * 3 and not server.requests
    monkeypatch.setenv("ROLEBUS_MODEL", "env")
    assert said(team().run_sync(idea="q")) == ["env None"] * 3


def test_its_limits_hold_for_a_new_run_unless_they_are_given():
    Path("rolebus.toml").write_text('model = "m"\n[limits]\nmax_steps = 1')
    assert team(ledger="runs.db").run_sync(idea="q", run_id="r").stop_reason == "max_steps"
    assert team(limits=Limits(max_steps=None)).run_sync(idea="q").success
    with pytest.raises(RunFailed, match="max_steps"):
        asyncio.run(Role(actions=[Ask]).run("q"))
    Path("rolebus.toml").write_text('model = "m"\n[limits]\nmax_steps = 99')
    assert team(ledger="runs.db").run_sync(run_id="r").stop_reason == "max_steps"
    assert team(ledger="runs.db", limits=Limits(max_steps=99)).run_sync(run_id="r").success


def test_the_command_line_reads_it():
    Path("rolebus.toml").write_text('model = "team"\n[limits]\nmax_steps = 0')
    assert "0 steps" in (done := rolebus("run", "agent", "q")).stdout + done.stderr
    assert "team None" in rolebus("run", "agent", "q", "--max-steps", "9").stdout


def test_roles_with_their_own_settings_share_the_models_rate(pauses):
    Path("rolebus.toml").write_text('model = { model = "m", requests_per_minute = 1 }\nroles.Dreamer.temperature = 1')
    assert said(team().run_sync(idea="q")) == ["m None", "m None", "m 1"]
    assert [round(pause / 60) for pause in pauses] == [1, 2]


def test_a_name_that_is_nearly_a_roles_is_told():
    Path("rolebus.toml").write_text('model = "m"\n[roles]\nWritter = "other"')
    assert 'Did you mean "Writer"' in team().run_sync(idea="q").warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = gpt", "line 1"),
        ('modle = "m"', 'Did you mean "model"'),
        ("model = 4", "a name in quotes"),
        ('roles = "m"', "tables"),
        ("[limits]\nmax_costs = 1", 'Did you mean "max_cost"'),
        ('[limits]\nmax_cost = "2"', "must be a number"),
        ('[limits]\nmodel = "m"', 'no limit "model"'),
        ("[roles.Writer]\ntemperature = 1", "name no model"),
        ('[model]\nmodel = "m"\ntemprature = 1', 'Did you mean "temperature"'),
        ('[model]\nmodel = "m"\nstream = "false"', "True or False"),
        ('[model]\nmodel = "m"\nbase_url = "http://b?api-key=made-up"', "holds no keys"),
        ('[model]\nmodel = "m"\nprice = 3', "Give a price"),
        ('[model]\nmodel = "m"\napi_key = "made-up"', "holds no keys"),
        ('[model]\nmodel = "m"\nfallback = { model = "n", base_url = "http://a:made-up@b" }', "holds no keys"),
    ],
)
def test_a_mistake_is_named_before_any_call(server, text, cause):
    Path("rolebus.toml").write_text(text)
    with pytest.raises(UsageError, match=f"rolebus.toml: .*{cause}") as caught:
        team().run_sync(idea="q")
    assert not server.requests and "made-up" not in str(caught.value)


KEYS = st.sampled_from(["model", "roles", "limits", "roles.A", "roles.A.model", "model.model", "limits.max_cost"])


@given(st.dictionaries(KEYS, st.sampled_from(['"m"', '""', "1", "[]", "{}", "true", "2026-01-01"])))
def test_any_file_is_read_or_refused(settings):
    Path("rolebus.toml").write_text("\n".join(f"{key} = {value}" for key, value in settings.items()))
    try:
        assert isinstance(read_project().model_for(["A"]), str | dict | None)
    except UsageError as error:
        assert "rolebus.toml" in str(error)
