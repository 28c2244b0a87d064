"""A user's program, in a process of its own: huggingface_hub reads its environment only once."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"

_PROGRAM = """
import json, sys, urllib.request
from rolebus.errors import RolebusError
from rolebus.llm.providers.embedded.server import serve

try:
    endpoint = serve(sys.argv[1])
except RolebusError as error:
    sys.exit(f"{type(error).__name__}: {error}")
question = {"role": "user", "content": "What is the capital of France?"}
request = urllib.request.Request(
    endpoint.base_url + "/chat/completions",
    json.dumps({"messages": [question], "temperature": 0, "max_tokens": 12}).encode(),
    {"Authorization": "Bearer " + endpoint.api_key},
)
print(endpoint.base_url, json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"], flush=True)
sys.stdin.read()
"""


class Host:
    """Serves a model, prints its address and its answer to a question, and exits when stdin closes."""

    def __init__(self, folder: Path, hub_url: str) -> None:
        self.cache = folder / "cache"
        self.hub_cache = folder / "huggingface" / "hub"
        self.env = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))},
            "ROLEBUS_CACHE": str(self.cache),
            "ROLEBUS_THREADS": "1",
            "HF_HOME": str(self.hub_cache.parent),
            "HF_ENDPOINT": hub_url,
        }
        self.started: list[subprocess.Popen[str]] = []

    def start(self, model: str, stderr: int = subprocess.PIPE) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        command = [sys.executable, "-c", _PROGRAM, model]
        self.started.append(subprocess.Popen(command, env=self.env, stdin=pipe, stdout=pipe, stderr=stderr, text=True))
        return self.started[-1]

    def run(self, model: str) -> tuple[str, str]:
        return self.start(model).communicate(timeout=120)

    def large_files(self) -> list[str]:
        return sorted(path.name for path in self.cache.rglob("*") if path.stat().st_size > 1_000_000)


def kill_at(process: subprocess.Popen[str], progress: str) -> None:
    assert process.stderr
    assert any(progress in line for line in process.stderr), f"never showed {progress!r}"
    process.kill()
    process.communicate()
