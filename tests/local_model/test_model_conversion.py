import filecmp
import json
from pathlib import Path
from typing import Any

import pytest
from local_model.host import Host, kill_at
from local_model.mock_hub import REPO, MockHub

from rolebus.errors import UsageError
from rolebus.llm.providers.embedded.cache import folder_source
from rolebus.llm.providers.embedded.checkpoint import read_checkpoint
from rolebus.llm.providers.embedded.server import serve

pytestmark = pytest.mark.model

MODEL = f"local:{REPO}"


def descriptions(snapshot: Path) -> dict[str, bytes]:
    return {name: (snapshot / name).read_bytes() for name in ("config.json", "tokenizer.json", "tokenizer_config.json")}


def shards(snapshot: Path) -> dict[str, bytes]:
    import ml_dtypes  # noqa: F401
    from safetensors.numpy import load_file, save

    tensors = load_file(snapshot / "model.safetensors")
    places = {key: f"model-{1 + 2 * n // len(tensors)}.safetensors" for n, key in enumerate(sorted(tensors))}
    files = {name: save({key: tensors[key] for key in places if places[key] == name}) for name in {*places.values()}}
    return {**files, "model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}


def test_a_killed_conversion_of_shards_is_redone_without_downloading_again(
    host: Host, hub: MockHub, snapshot: Path, tiny_gguf: Path
) -> None:
    hub.files = descriptions(snapshot) | shards(snapshot)
    kill_at(host.start(MODEL), "Converting")
    assert not list(host.cache.rglob("*.gguf"))

    assert "Paris" in host.run(MODEL)[0]
    assert sorted(hub.downloaded()) == sorted(hub.files)
    assert host.large_files() == ["converted-Q8_0.gguf"]
    assert filecmp.cmp(next(host.cache.rglob("*.gguf")), tiny_gguf, shallow=False)


def test_a_folder_is_converted_again_when_it_changes(host: Host, snapshot: Path, tmp_path: Path) -> None:
    folder = tmp_path / "my model"
    folder.mkdir()
    for name, content in descriptions(snapshot).items():
        (folder / name).write_bytes(content)
    (folder / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    assert "Paris" in host.run(f"local:{folder}")[0]
    assert host.run(f"local:{folder}")[1] == ""

    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").write_bytes(b"half written")
    assert "damaged" in host.run(f"local:{folder}")[1]


def template_in(folder, snapshot, content):
    for name in (*descriptions(snapshot), "model.safetensors"):
        (folder / name).symlink_to(snapshot / name)
    (folder / "chat_template.jinja").write_bytes(content)
    return read_checkpoint(folder_source(folder, "model")).chat_template


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_chat_template_is_the_same_however_it_was_saved(snapshot, tmp_path, encoding):
    assert template_in(tmp_path, snapshot, "é\r\n{{ messages }}".encode(encoding)) == "é\n{{ messages }}"


def test_a_chat_template_that_is_not_text_is_refused(snapshot, tmp_path):
    with pytest.raises(UsageError, match="jinja is not text"):
        template_in(tmp_path, snapshot, b"not a template\0")


def test_another_architecture_is_refused_before_its_weights_are_fetched(host: Host, hub: MockHub) -> None:
    hub.files = {"config.json": b'{"architectures": ["Qwen2ForCausalLM"]}', "model.safetensors": b"weights"}
    error = host.run(MODEL)[1]
    assert error.startswith("UsageError") and "Qwen2ForCausalLM" in error and "Name a GGUF repository" in error
    assert hub.downloaded() == ["config.json"]


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}, "it sets rope_scaling"),
        ("config.json", {"hidden_size": None}, "gives no hidden_size"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "its tokenizer"),
        ("tokenizer_config.json", {"chat_template": None}, "no chat template"),
        ("config.json", {}, "no model.safetensors"),
    ],
)
def test_what_conversion_would_get_wrong_is_refused(
    snapshot: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, name: str, change: dict[str, Any], reason: str
) -> None:
    monkeypatch.setenv("ROLEBUS_CACHE", str(tmp_path / "cache"))
    for file, content in descriptions(snapshot).items():
        (tmp_path / file).write_text(json.dumps(json.loads(content) | (change if file == name else {})))
    with pytest.raises(UsageError, match=reason):
        serve(f"local:{tmp_path}")
