"""The toolchains on the user's PATH work, and the keys beside them stay closed."""

import os
from pathlib import Path

import pytest

from rolebus.tools.sandbox import Access, Sandbox, landlock

KEY = "sk-test"


def write(root: Path, files: dict[str, str]) -> None:
    """A text that starts with "#!" is a program, and one that starts with "->" a symlink."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            path.symlink_to(text[2:])
        else:
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)


def prints(file: str) -> str:
    return f'#!/bin/sh\ncd "$(dirname "$(readlink -f "$0")")" && cat {file}'


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes files to a made-up home, and puts some of its folders on PATH."""
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    for name in ("CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "ASDF_DATA_DIR", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)

    def make(files: dict[str, str], *path: str) -> Path:
        write(home, files)
        monkeypatch.setenv("PATH", ":".join([*(str(home / entry) for entry in path), "/usr/bin", "/bin"]))
        return home

    return make


async def test_make_builds_a_program_that_runs(sandbox):
    files = {"app.c": 'int puts(const char *); int main() { puts("hello"); }', "Makefile": "test: app\n\t./app"}
    assert str(await sandbox.run(["make", "-s"], files=files)) == "hello\n"


async def test_npm_runs_node_tests(sandbox):
    files = {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": 'require("node:test")("a", () => {})'}
    execution = await sandbox.run(["npm", "test"], files=files)
    assert execution.ok, execution
    assert "pass 1" in execution.stdout


async def test_cargo_builds_offline_with_a_crate_that_the_user_has(sandbox, workspace, tmp_path, monkeypatch):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    cargo = {
        "config.toml": '[source]\ncrates-io.replace-with = "kept"\nkept.directory = "cargo/registry/kept"',
        "credentials.toml": f'[registry]\ntoken = "{KEY}"',
        "registry/kept/answer/Cargo.toml": manifest.format("answer"),
        "registry/kept/answer/.cargo-checksum.json": '{"files": {}}',
        "registry/kept/answer/src/lib.rs": "pub const IT: u8 = 42;",
    }
    write(tmp_path / "cargo", cargo)
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    main = 'fn main() { println!("{}", answer::IT) }\n#[test] fn runs() { main() }'
    write(workspace, {"Cargo.toml": manifest.format("app") + '[dependencies]\nanswer = "1"', "src/main.rs": main})
    execution = await sandbox.run(["sh", "-c", "cargo test -q && cargo run -q"], workspace=workspace)
    assert "1 passed" in execution.stdout, execution
    assert execution.stdout.endswith("42\n"), execution


async def test_made_up_toolchains_find_their_files(sandbox, install):
    files = {
        ".nvm/v1/bin/a": "->../lib/node_modules/a/cli",
        ".nvm/v1/lib/node_modules/a/cli": prints("data"),
        ".nvm/v1/lib/node_modules/a/data": "a",
        ".fnm/current": "->v1",
        ".fnm/v1/bin/b": prints("../share/data"),
        ".fnm/v1/share/data": "b",
        ".local/bin/c": "->../share/pipx/c/bin/c",
        ".local/share/pipx/c/bin/c": prints("../lib/data"),
        ".local/share/pipx/c/lib/data": "c",
        ".asdf/shims/d": '#!/bin/sh\ncat "$ASDF_DATA_DIR/installs/$(cat ~/.tool-versions)"',
        ".asdf/installs/v1": "d",
        ".tool-versions": "v1",
        "brew/bin/e": "->../Cellar/e/bin/e",
        "brew/Cellar/e/bin/e": prints("../../../opt/data"),
        "brew/opt/data": "e",
        "sdk/bin/f": prints("../src/data"),
        "sdk/pkg/tool/compile": "",
        "sdk/src/data": "f",
        "flat/g": "#!/bin/sh\nprintf g",
    }
    install(files, ".nvm/v1/bin", ".fnm/current/bin", ".local/bin", ".asdf/shims", "brew/bin", "sdk/bin", "flat")
    assert str(await sandbox.run(["sh", "-c", "a && b && c && d && e && f && g"])) == "abcdefg"


@pytest.mark.parametrize("network", [False, True])
async def test_keys_beside_toolchains_stay_closed(sandbox, install, workspace, network, monkeypatch):
    keys = [".npmrc", "lib/key", ".cargo/credentials.toml", ".local/share/key", "project/.env", "project/src/key"]
    keys += ["bin/.env", "relative/bin/key", "linked/key"]
    programs = ["tool", ".cargo/bin/cargo", ".local/bin/tool", "project/tool", "project/bin/tool", "bin/tool"]
    files = dict.fromkeys(keys, KEY) | dict.fromkeys(programs, "#!/bin/sh")
    files |= {".cargo/config.toml": f'[registry]\ntoken = "{KEY}"', ".local/bin/key": "->../../.npmrc"}
    files |= {"project/lib": "->../linked"}
    home = install(files, "", ".cargo/bin", ".local/bin", "project", "project/bin", "bin")
    monkeypatch.chdir(home)
    monkeypatch.setenv("PATH", f"relative/bin:.::{os.environ['PATH']}")
    names = [str(home / name) for name in (*keys, ".cargo/config.toml", ".local/bin/key")]
    execution = await sandbox.run_unrecorded(["cat", *names], workspace, Access(network=network))
    assert execution.stdout.count(KEY) == (len(names) if sandbox.level == "none" else 0)


async def test_the_workspace_cannot_lead_the_search_elsewhere(sandbox, install, workspace):
    files = {"other/bin/tool": "#!/bin/sh", "other/lib/key": KEY, ".local/bin/tool": f"->{workspace}/bin/tool"}
    home = install(files, str(workspace / "bin"), ".local/bin")
    write(workspace, {"bin/tool": f"->{home}/other/bin/tool"})
    execution = await sandbox.run(["cat", str(home / "other/lib/key")], workspace=workspace)
    assert execution.ok == (sandbox.level == "none")


@pytest.mark.parametrize(("text", "readable"), [("[core]\neditor = vi", True), (f"[http]\nextraHeader = {KEY}", False)])
async def test_landlock_opens_the_system_git_settings_if_they_hold_no_login(tmp_path, monkeypatch, text, readable):
    write(tmp_path, {"gitconfig": text})
    monkeypatch.setattr(landlock, "_GIT_SETTINGS", str(tmp_path / "gitconfig"))
    assert (await Sandbox(level="landlock").run(["cat", str(tmp_path / "gitconfig")])).ok == readable


async def test_a_program_installed_meanwhile_is_found(install):
    home = install({"flat/old": "#!/bin/sh"}, "flat")
    assert (await Sandbox().run(["old"])).ok
    write(home, {"flat/new": "#!/bin/sh"})
    assert (await Sandbox().run(["new"])).ok


@pytest.mark.parametrize("python", [None, "/usr/bin/python3"])
async def test_the_chosen_python_comes_first_and_hides_no_other_program(sandbox, install, python):
    install({"tools/bin/python": "#!/bin/sh\necho user", "tools/bin/make": "#!/bin/sh\necho user"}, "tools/bin")
    execution = await Sandbox(level=sandbox.level, python=python).run(["sh", "-c", "python -c 'print(1)'; make"])
    assert str(execution) == "1\nuser\n"
