"""A real Ollama, with a tiny model."""

import os
import subprocess

import pytest
from services import ROOT, Service, free_port, program

from rolebus import LLM, Action, Agent, Limits, Message, ModelError, Role, UsageError

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def host(tiny_gguf, tmp_path_factory):
    home, port = tmp_path_factory.mktemp("ollama"), free_port()
    ollama, quiet = (
        program("ollama", ROOT / ".venv-ollama/bin"),
        dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL),
    )
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    (home / "Modelfile").write_text(f"FROM {tiny_gguf}")
    with Service([ollama, "serve"], port, env=env | {"OLLAMA_CONTEXT_LENGTH": "3000"}, **quiet) as service:
        subprocess.run([ollama, "create", "deepseek-r1"], cwd=home, env=env, check=True, **quiet)
        yield env["OLLAMA_HOST"]
        # Killed outright, it would leave the model's process behind.
        service.process.terminate()
        service.process.wait()


@pytest.fixture(autouse=True)
def _at_the_host(host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)


async def test_it_costs_nothing_and_its_real_window_is_found():
    llm = LLM("ollama/deepseek-r1", temperature=0)
    result = await Agent(llm=llm, limits=Limits(max_cost=0.01)).solve("What is the capital of France? One word.")
    assert (result.success, result.usage.cost, llm.window_size()) == (True, 0, 3000)


async def test_a_prompt_that_it_would_cut_is_refused_and_a_history_is_fitted():
    llm = LLM("ollama/deepseek-r1", temperature=0)
    with pytest.raises(ModelError, match=r"window of 3,000.*OLLAMA_CONTEXT_LENGTH"):
        await llm.aask("word " * 4000)
    talker = Role(actions=[Action(name="Talk", instruction="What is the capital of France? One word.")], llm=llm)
    talker.rc.memory.add_batch([Message(f"Note {n} is about the weather.") for n in range(900)])
    assert (await talker.run("Hello")).content


async def test_a_window_that_it_does_not_have_is_refused():
    with pytest.raises(UsageError, match="3,000 tokens, which is less"):
        await LLM("ollama/deepseek-r1", context_window=8000).aask("q")


async def test_a_model_that_it_lacks_is_named():
    with pytest.raises(ModelError, match="not found"):
        await LLM("ollama/absent").aask("q")
