import subprocess
import sys
from pathlib import Path

import pytest

from rolebus.errors import ModelError, UsageError
from rolebus.llm.providers.embedded.provider import is_local
from rolebus.llm.providers.embedded.server import installed, serve
from rolebus.llm.providers.embedded.weights import Repo, parse

pytestmark = pytest.mark.model


def test_which_names_are_local() -> None:
    assert all(map(is_local, ["local", "local:acme/model", "local:/a/folder", "a.gguf", "/models/A.GGUF"]))
    assert not any(map(is_local, ["", "gpt-4o", "localai", "acme/local", "acme/model-GGUF"]))


def test_only_the_bare_name_implies_four_bits() -> None:
    granite = "ibm-granite/granite-3.3-2b-instruct"
    assert parse("local") == parse(f"local:{granite}:q4_0") == Repo(granite, "Q4_0")
    assert parse(f"local:{granite}") == Repo(granite)


def test_importing_loads_none_of_the_extra() -> None:
    program = "import sys, rolebus.llm.providers.embedded.provider; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"filelock", "gguf", "huggingface_hub", "numpy", "safetensors", "xllamacpp"} & set(loaded)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch: pytest.MonkeyPatch) -> None:
    assert installed()
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert not installed()
    with pytest.raises(UsageError, match=r'pip install ".\[local\]"'):
        serve("local")


@pytest.mark.parametrize("model", ["local:", "local:smol", "local:a/b/c", "local:/no/such/folder", "local:a/b:"])
def test_a_name_that_means_nothing_shows_the_forms(model: str) -> None:
    with pytest.raises(UsageError, match="local:owner/repo"):
        serve(model)


@pytest.mark.parametrize("model", ["missing.gguf", "local:missing.gguf", "local:models/missing.gguf"])
def test_a_missing_file_is_named(model: str) -> None:
    with pytest.raises(UsageError, match=r"Cannot read the model file .*missing\.gguf"):
        serve(model)


def test_a_file_that_is_not_a_gguf_is_refused(tmp_path: Path) -> None:
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(UsageError, match="not a GGUF file"):
        serve(str(tmp_path / "page.gguf"))


def test_a_truncated_gguf_quotes_the_log_and_prints_nothing(
    tmp_path: Path, tiny_gguf: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    (tmp_path / "half.gguf").write_bytes(tiny_gguf.read_bytes()[:5_000_000])
    with pytest.raises(ModelError, match=r"(?s)could not load.*half\.gguf.*corrupted or incomplete"):
        serve(str(tmp_path / "half.gguf"))
    assert capfd.readouterr() == ("", "")


def test_a_wrong_thread_count_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ROLEBUS_THREADS", "many")
    with pytest.raises(UsageError, match="ROLEBUS_THREADS"):
        serve("any.gguf")
