"""The user names the interpreter whose packages the code may use."""

import venv
from pathlib import Path

import pytest

from rolebus.errors import UsageError
from rolebus.tools.sandbox import Sandbox


@pytest.fixture
def project(tmp_path) -> Path:
    """A project with a key, and a venv that has one installed package and the project itself, editable."""
    root = tmp_path / "project"
    venv.create(root / ".venv", symlinks=True)
    packages = next(root.glob(".venv/lib/*/site-packages"))
    (packages / "installed.py").write_text("")
    (packages / "project.pth").write_text(str(root))
    (root / "editable").mkdir()
    (root / "editable/__init__.py").write_text("")
    (root / ".env").write_text("KEY=sk-test")
    return root


async def test_a_venv_brings_its_packages_but_not_the_project_around_them(sandbox, project):
    chosen = Sandbox(level=sandbox.level, python=project / ".venv/bin/python")
    code = f"import installed, editable\nprint('imported')\nprint(open({str(project / '.env')!r}).read())"
    execution = await chosen.run_python(code)
    assert execution.stdout == ("imported\nKEY=sk-test\n" if sandbox.level == "none" else "imported\n")


async def test_the_interpreter_is_read_only(sandbox, project):
    chosen = Sandbox(level=sandbox.level, python=project / ".venv/bin/python")
    execution = await chosen.run_python("import installed\nprint('imported')\nopen(installed.__file__, 'w')")
    assert (execution.stdout, execution.ok) == ("imported\n", sandbox.level == "none")


async def test_a_venv_in_the_workspace_is_read_only(sandbox, project):
    chosen = Sandbox(level=sandbox.level, python=project / ".venv/bin/python")
    code = "import installed, editable\nopen(editable.__file__, 'w')\nprint('edited')\nopen(installed.__file__, 'w')"
    execution = await chosen.run_python(code, workspace=project)
    assert (execution.stdout, execution.ok) == ("edited\n", sandbox.level == "none")


async def test_a_shim_that_leads_through_a_symlink_works(sandbox, project, tmp_path, monkeypatch):
    (tmp_path / "alias").symlink_to(project)
    shim = tmp_path / "shim"
    shim.write_text(f'#!/bin/sh\nexec {tmp_path}/alias/.venv/bin/python "$@"')
    shim.chmod(0o755)
    monkeypatch.setenv("ROLEBUS_PYTHON", str(shim))
    execution = await sandbox.run(["python", "-c", "import installed"])
    assert execution.ok, execution


@pytest.mark.parametrize("name", ["/no/such/python", "true", "false", "echo", "/usr"])
def test_a_bad_interpreter_is_named(name):
    with pytest.raises(UsageError, match=f'interpreter "{name}".*--python'):
        Sandbox(level="none", python=name).check()
