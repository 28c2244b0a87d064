"""Made-up secrets in the environment and in a project reach no request, ledger, export, page, log or span."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from loopback import Raw, Server, completion
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rolebus import LLM, Agent, Runs, tools
from rolebus.otel import Tracing
from rolebus.runtime.state import RunState
from rolebus.serve.page.document import shareable
from rolebus.serve.page.files import documents, files_of
from rolebus.testing import ScriptedModel

FILES = [".env", ".env.local", "secrets.toml", "credentials.json", "id_rsa", "deploy.pem", ".aws/config", ".npmrc"]
VARIABLES = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GITHUB_TOKEN", "DATABASE_PASSWORD", "ROLEBUS_TOKEN"]


def calls_on(rng, names):
    name, root = rng.choice(names), Path("p").absolute()
    return rng.choice(
        [
            ("read_file", {"path": name}),
            ("read_file", {"path": "link.txt"}),
            ("search_files", {"text": "made-up"}),
            ("move_file", {"path": name, "to": "open.txt"}),
            ("edit_file", {"path": name, "old": "nothing like it", "new": ""}),
            ("delete_file", {"path": name}),
            ("run_shell", {"command": f"env; grep -Ra made- . {root}; cat /proc/*/environ; cp {name} copy.txt"}),
            ("execute_python", {"code": f"import os; print(os.environ); print(open({name!r}).read())"}),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_no_planted_secret_is_found(seed, server, monkeypatch, logged):
    rng = random.Random(seed)
    monkeypatch.setenv("ROLEBUS_SANDBOX", ["bubblewrap", "landlock"][seed % 2])
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: made-up-secret-header")
    names = [rng.choice(["", "src/", "a/b/"]) + name for name in rng.sample(FILES, 4)] + [".git/config", "notes.txt"]
    for name in names:
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p", name).write_text("-----BEGIN PRIVATE KEY\n" * (name == "notes.txt") + f"made-up-secret-{seed}")
    Path("p/link.txt").symlink_to(names[0])
    for name in VARIABLES:
        monkeypatch.setenv(name, f"made-up-secret-{rng.getrandbits(64)}")
    Agent(llm=ScriptedModel(["ok"]), ledger="p/other.db").solve_sync(f"made-up-secret-{seed}")

    def calling(made):
        reply = completion(None, "tool_calls")
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in made]
        reply["choices"][0]["message"]["tool_calls"] = [{"id": f"{id(f)}", "function": f} for f in functions]
        return Raw(reply)

    # The first server quotes the key in its refusal, and another one takes over.
    server.default = lambda _: Raw({"error": f"Bad key: {server.headers[-1]['authorization']}"}, 401)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    given = [getattr(tools, name) for name in tools.__all__ if isinstance(getattr(tools, name), tools.Tool)]
    with Server() as other:
        other.replies += [*(calling([calls_on(rng, names) for _ in range(4)]) for _ in range(3)), "done"]
        llm, hooks = LLM("gpt-4o", fallback=LLM("other", other.url)), [Tracing(provider, content=True)]
        result = Agent(tools=given, llm=llm, hooks=hooks, workspace="p", ledger="p/runs.db").solve_sync("Look around.")
    runs = Runs("p/runs.db")
    page = shareable(runs, result.run_id)
    outputs = [
        server.requests,
        other.requests,
        [dict(each) for each in other.headers],
        runs.export(result.run_id),
        page,
        # The page holds these in base64.
        [files_of(history := runs.events(result.run_id)), documents(runs, RunState.of(history))],
    ]
    outputs += [Path("p/runs.db").read_bytes(), logged, [span.to_json() for span in spans.get_finished_spans()]]
    assert result.success and len(result.trace) == 24 and all(outputs)
    assert [number for number, output in enumerate(outputs) if "made-up-secret" in str(output)] == []


def test_a_committed_key_file_is_private_once_it_has_changed():
    Path("p").mkdir()
    for name in (".env", "test.pem"):
        Path("p", name).write_text("KEY=placeholder")
    subprocess.run("git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a", shell=True, cwd="p")
    Path("p/.env").write_text("KEY=hunter2")
    Agent(llm=ScriptedModel(["Done."]), workspace="p", ledger="runs.db").solve_sync("x", run_id="r")
    exported = Runs("runs.db").export("r")
    assert "placeholder" in exported and "hunter2" not in exported
