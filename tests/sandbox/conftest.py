import tempfile
from pathlib import Path

import pytest

from rolebus.tools.sandbox import Sandbox


@pytest.fixture(autouse=True)
def default_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("ROLEBUS_SANDBOX", raising=False)
    monkeypatch.delenv("ROLEBUS_PYTHON", raising=False)


@pytest.fixture(params=["bubblewrap", "landlock", "none"])
def sandbox(request: pytest.FixtureRequest) -> Sandbox:
    """Every level. In a test of a guard, "none" is the control: there the same code must get through."""
    return Sandbox(level=request.param)


@pytest.fixture
def workspace(tmp_path: Path) -> Path:
    folder = tmp_path / "work space"
    folder.mkdir()
    return folder


@pytest.fixture
def in_copies(tmp_path, monkeypatch):
    """Finds the files of a name in the copies of the workspace, while commands run there."""
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    return lambda name: list(temp.glob(f"rolebus-*/work space/{name}"))
