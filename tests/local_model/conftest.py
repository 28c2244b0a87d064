from __future__ import annotations

import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from local_model.host import TINY, Host
from local_model.mock_hub import MockHub

from rolebus.llm.providers.embedded.server import serve


@pytest.fixture(scope="session")
def snapshot() -> Path:
    """The real 135M model, as safetensors."""
    from huggingface_hub import hf_hub_download

    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    paths = [Path(hf_hub_download(TINY, name)) for name in names]
    return paths[0].parent


@pytest.fixture(scope="session")
def tiny_gguf(snapshot: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The same model, converted by way of the real hub."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLEBUS_CACHE", str(cache))
        # A spelling of its own, or a server that another test started would be reused and this cache left empty.
        serve(f"local:{TINY}:Q8_0")
    [path] = cache.rglob("*.gguf")
    return path


@pytest.fixture
def hub() -> Iterator[MockHub]:
    with MockHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
        server.files.clear()


@pytest.fixture
def host(tmp_path: Path, hub: MockHub) -> Iterator[Host]:
    host = Host(tmp_path, hub.url)
    yield host
    for process in host.started:
        with process:
            process.kill()
