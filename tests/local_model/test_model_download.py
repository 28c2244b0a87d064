import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from local_model.host import Host, kill_at
from local_model.mock_hub import COMMIT, REPO, MockHub

from rolebus.errors import UsageError
from rolebus.llm.providers.embedded.weights import choose

pytestmark = pytest.mark.model

MODEL = f"local:{REPO}"
FILE = "m-Q8_0.gguf"
# Enough for tests of the download alone: it passes for a GGUF file until llama.cpp loads it.
STAND_IN = b"GGUF" + random.Random(0).randbytes(12_000_000)


def kept(host: Host) -> bytes:
    [path] = host.cache.rglob("*.gguf")
    return path.read_bytes()


def test_a_killed_download_continues_and_then_needs_no_hub(host: Host, hub: MockHub, tiny_gguf: Path) -> None:
    hub.files = {FILE: tiny_gguf.read_bytes(), "model.safetensors": b"unused"}
    half = len(hub.files[FILE]) // 2
    hub.cut_at, hub.stall = half + 1000, True
    kill_at(host.start(MODEL), "50%")
    assert not list(host.cache.rglob("*.gguf"))

    hub.cut_at, hub.stall = None, False
    out, err = host.run(MODEL)
    assert "Paris" in out
    assert [line.startswith("Downloading") for line in err.splitlines()] == [True] * 3
    assert hub.downloaded() == [FILE, FILE]
    assert hub.downloads[1][1] >= half
    assert host.large_files() == [FILE]

    hub.requests = 0
    out, err = host.run(MODEL)
    assert ("Paris" in out, err, hub.requests) == (True, "", 0)


@pytest.mark.parametrize("ignore_range", [False, True])
def test_a_dropped_connection_is_picked_up(host: Host, hub: MockHub, ignore_range: bool) -> None:
    hub.files, hub.cut_at, hub.cut_once, hub.ignore_range = {FILE: STAND_IN}, 5000, True, ignore_range
    host.run(MODEL)
    assert hub.downloads == [(FILE, 0), (FILE, 0 if ignore_range else 5000)]
    assert kept(host) == STAND_IN


def test_a_file_that_changed_meanwhile_is_not_spliced(host: Host, hub: MockHub) -> None:
    hub.files, hub.cut_at = {FILE: STAND_IN}, 5000
    assert "ModelError: The download of m-Q8_0.gguf stopped at 5,000" in host.run(MODEL)[1]
    hub.files, hub.cut_at = {FILE: b"GGUF" + STAND_IN}, None
    host.run(MODEL)
    assert kept(host) == hub.files[FILE]
    assert host.large_files() == [FILE]


def test_naming_the_default_quantisation_downloads_nothing_more(host: Host, hub: MockHub) -> None:
    hub.files = {FILE: STAND_IN}
    host.run(MODEL)
    assert "could not load" in host.run(f"{MODEL}:Q8_0")[1]
    assert hub.downloaded() == [FILE]


def test_a_damaged_download_is_thrown_away(host: Host, hub: MockHub) -> None:
    hub.files, hub.corrupt = {FILE: STAND_IN}, True
    assert "ModelError: m-Q8_0.gguf arrived damaged" in host.run(MODEL)[1]
    assert host.large_files() == []


def test_two_processes_download_once(host: Host, hub: MockHub) -> None:
    hub.files, hub.cut_at, hub.cut_once, hub.stall = {FILE: STAND_IN}, 1000, True, True
    first = host.start(MODEL)
    assert first.stderr and "Downloading" in first.stderr.readline()
    second = host.start(MODEL)
    assert second.stderr and "Waiting for another process" in second.stderr.readline()
    hub.closing.set()
    first.communicate()
    second.communicate()
    assert hub.downloads == [(FILE, 0), (FILE, 1000)]
    assert kept(host) == STAND_IN


def test_a_terminal_gets_a_bar(host: Host, hub: MockHub) -> None:
    hub.files = {FILE: STAND_IN}
    screen, terminal = os.openpty()
    host.start(MODEL, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"\rDownloading acme/model/m-Q8_0.gguf [####################] 100% of 12 MB" in shown


@pytest.mark.parametrize("status", [200, 503])
def test_the_hugging_face_cache_is_used_with_or_without_the_hub(host: Host, hub: MockHub, status: int) -> None:
    hub.files, hub.status = {FILE: STAND_IN}, status
    folder = host.hub_cache / "models--acme--model"
    for path, content in {
        folder / "refs/main": COMMIT.encode(),
        folder / "snapshots" / COMMIT / FILE: STAND_IN,
    }.items():
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
    assert f"could not load {folder}" in host.run(MODEL)[1]
    assert hub.downloads == host.large_files() == []


def test_a_split_model_is_fetched_whole_and_runs(host: Host, hub: MockHub, tiny_gguf: Path, tmp_path: Path) -> None:
    import gguf

    reader = gguf.GGUFReader(tiny_gguf)
    writer = gguf.GGUFWriter(tmp_path / FILE, "llama", split_max_tensors=200)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files = {"m-Q4_K_M.gguf": b"", **{f"Q8_0/{path.name}": path.read_bytes() for path in tmp_path.glob("*.gguf")}}
    assert "Paris" in host.run(f"{MODEL}:q8_0")[0]
    assert host.large_files() == [f"Q8_0--m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.parametrize(("status", "error"), [(404, "UsageError: .* Check the spelling"), (503, "ModelError: .* 503")])
def test_a_refusing_hub_is_explained(host: Host, hub: MockHub, status: int, error: str) -> None:
    hub.status = status
    assert re.match(error, host.run(MODEL)[1])


def test_without_a_network_the_first_use_is_explained(host: Host) -> None:
    host.env["HF_HUB_OFFLINE"] = "1"
    assert host.run(MODEL)[1].startswith("ModelError: Could not fetch acme/model")


NAMES = ["mmproj-F16.gguf", "m-BF16.gguf", "m.f16.gguf", "m-Q6_K_L.gguf", "m-q4_k_m.gguf", "m-Q2_K.gguf", "README.md"]


@pytest.mark.parametrize(
    ("choice", "file"), [("", "m-q4_k_m.gguf"), ("F16", "m.f16.gguf"), ("M-Q2_K.GGUF", "m-Q2_K.gguf")]
)
def test_choosing_a_quantisation(choice: str, file: str) -> None:
    assert choose(REPO, NAMES, choice) == [file]


def test_a_quantisation_that_is_not_there_lists_those_that_are() -> None:
    with pytest.raises(UsageError, match=r"no GGUF file for Q6_K.*m-Q6_K_L\.gguf"):
        choose(REPO, NAMES, "Q6_K")
