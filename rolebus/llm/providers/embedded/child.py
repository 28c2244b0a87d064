"""The server's process. It reads its settings from stdin, writes its address to stdout, and lives until stdin closes.

It runs as a script and imports nothing of rolebus, so that it starts quickly.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Whatever llama.cpp prints must not be taken for the address.
    reply = os.dup(1)
    os.dup2(2, 1)
    try:
        server = _start(settings)
    except RuntimeError as error:
        # A traceback would push llama.cpp's reason out of the lines that the parent quotes.
        sys.exit(str(error))
    os.write(reply, f"{server.listening_address}\n".encode())
    threading.Event().wait()


def _exit_with_parent() -> None:
    # Not sys.stdin: a thread that holds its lock aborts the interpreter when a failed load ends the process.
    while os.read(0, 1):
        pass
    os._exit(0)


def _start(settings: dict[str, Any]) -> Any:
    # A thread that spins while it waits for one that has lost its core holds up both, so it should soon sleep.
    # OpenMP reads this when it is loaded.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["api_key"]]
    params.ui = False
    params.endpoint_slots = False
    params.n_parallel = settings["slots"]
    # Each slot has its own share. In a unified cache, requests that together outgrow it all fail.
    params.kv_unified = False
    params.n_ctx = settings["slots"] * settings["window"]
    # Remembers the prompts of roles that take turns. The default allows 8 GB.
    params.cache_ram_mib = 512
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    # Guesses that text which has come before will go on as it did, and checks the guess in one pass. Code repeats much.
    params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 4, 7
    params.verbosity = 2  # warnings and errors
    return xllamacpp.Server(params)


if __name__ == "__main__":
    main()
