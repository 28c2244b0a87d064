"""Each guard, aimed at a file, socket or process that the test made. Level "none" is the control."""

import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from rolebus.tools.sandbox import Access, Sandbox, landlock, seccomp


async def succeeding(sandbox: Sandbox, attempts: dict[str, str], workspace=None) -> set[str]:
    """The names of the statements that run without an OSError."""
    code = f"""
import os, resource, socket
for name, statement in {attempts!r}.items():
    try:
        exec(statement)
        print(name)
    except OSError:
        pass
"""
    execution = await sandbox.run_python(code, workspace=workspace)
    assert execution.ok, execution
    return set(execution.stdout.splitlines())


def unconfined_only(sandbox: Sandbox, attempts: dict[str, str]) -> set[str]:
    return set(attempts) if sandbox.level == "none" else set()


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "home" / ".env"
    path.parent.mkdir()
    path.write_text("KEY=sk-test")
    path.chmod(0o600)
    return path


@pytest.fixture
def connections(tmp_path_factory):
    """Statements that each reach a server of this test."""
    folder = tmp_path_factory.mktemp("s")
    servers = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "stream")),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0rolebus-test-{os.getpid()}"),
        "pair": (socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "datagram")),
    }
    with ExitStack() as stack:
        attempts = {}
        for name, (family, kind, address) in servers.items():
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            make = f"socketpair({family}, {kind})[0]" if name == "pair" else f"socket({family}, {kind})"
            # A datagram that found no server shows only as an error on the next send.
            attempts[name] = f"s = socket.{make}; s.connect({server.getsockname()!r}); s.send(b'1'); s.send(b'2')"
        yield attempts


async def test_the_environment_holds_no_keys(sandbox, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("LD_LIBRARY_PATH", ":lib:/opt/lib")
    assert b"sk-test" in subprocess.check_output(["env"])
    execution = await sandbox.run(["env"])
    assert "LD_LIBRARY_PATH=/opt/lib\n" in execution.stdout
    assert "HOME=~\n" in execution.stdout
    assert "sk-test" not in execution.stdout


async def test_files_outside_the_workspace_are_out_of_reach(sandbox, workspace, secret):
    (workspace / "link").symlink_to(secret)
    path = repr(str(secret))
    attempts = {
        "read": f"open({path}).read()",
        "read through a symlink": "open('link').read()",
        "list": f"os.listdir(os.path.dirname({path}))",
        "hard link": f"os.link({path}, 'hard')",
        "append": f"open({path}, 'a')",
        "create": f"open({path} + '.new', 'w')",
        "truncate": f"os.truncate({path}, 0)",
        "remove": f"os.remove({path})",
    }
    assert await succeeding(sandbox, attempts, workspace) == unconfined_only(sandbox, attempts)


async def test_permissions_outside_the_workspace_stay(sandbox, workspace, secret):
    (workspace / "link").symlink_to(secret)
    await sandbox.run(["chmod", "666", str(secret), "link"], workspace=workspace)
    assert secret.stat().st_mode & 0o777 == (0o666 if sandbox.level == "none" else 0o600)


async def test_permissions_change_in_the_workspace_but_not_on_a_readable_file(sandbox, workspace, secret):
    code = f"""
import os
os.mkdir("sub")
files = [os.open(name, os.O_CREAT) for name in ("a", "b", "sub/c")]
os.chmod("a", 0o701)
os.fchmod(files[1], 0o702)
os.chmod("c", 0o703, dir_fd=os.open("sub", 0))
print([oct(os.fstat(file).st_mode)[-3:] for file in files])
os.fchmod(os.open({str(secret)!r}, 0), 0o666)
"""
    execution = await sandbox.run_unrecorded(["python", "-c", code], workspace, Access(readable=[secret]))
    assert execution.stdout == "['701', '702', '703']\n"
    assert secret.stat().st_mode & 0o777 == (0o666 if sandbox.level == "none" else 0o600)


async def test_where_the_supervisor_cannot_listen_landlock_ignores_chmod(monkeypatch):
    numbers = seccomp.numbers() | {"seccomp": (9999,)}
    monkeypatch.setattr(seccomp, "numbers", lambda: numbers)
    assert (await Sandbox(level="landlock").run(["sh", "-c", "touch a && chmod +x a && test ! -x a"])).ok


async def test_no_server_can_be_reached(sandbox, connections):
    assert await succeeding(sandbox, connections) == unconfined_only(sandbox, connections)


@pytest.mark.parametrize("version", [3, 6])
async def test_seccomp_closes_the_sockets_that_an_older_landlock_leaves_open(version, connections, monkeypatch):
    monkeypatch.setattr(landlock, "abi_version", lambda: version)
    attempts = connections | {"stream pair": "socket.socketpair()"}
    assert await succeeding(Sandbox(level="landlock"), attempts) == {"stream pair"}


async def test_other_processes_are_out_of_reach(sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "sk-test"}) as other:
        attempts = {
            "environment": f"open('/proc/{other.pid}/environ').read()",
            "command line": f"open('/proc/{other.pid}/cmdline').read()",
            "signal": f"os.kill({other.pid}, 0)",
            "limits": f"resource.prlimit({other.pid}, resource.RLIMIT_CORE, (0, 0))",
        }
        assert await succeeding(sandbox, attempts) == unconfined_only(sandbox, attempts)


async def test_no_capability_or_descriptor_is_inherited(sandbox, workspace):
    (workspace / ".git").mkdir()
    code = """
import ctypes, os
sets = (ctypes.c_uint32 * 6)()
assert ctypes.CDLL(None).capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets) == 0
print(any(sets), [fd for fd in range(256) if os.path.exists(fd)])
"""
    privileged = sandbox.level == "none" and os.geteuid() == 0
    assert str(await sandbox.run_python(code, workspace=workspace)) == f"{privileged} [0, 1, 2]\n"


async def test_bubblewrap_seals_the_root_and_proc():
    code = "import os\nprint([bool(os.statvfs(p).f_flag & os.ST_RDONLY) for p in ('/', '/proc', '/dev', '.')])"
    assert str(await Sandbox(level="bubblewrap").run_python(code)) == "[True, True, True, False]\n"


async def test_git_and_the_ledger_are_out_of_reach(sandbox, workspace):
    for name in (".git/config", ".rolebus/ledger"):
        (workspace / name).parent.mkdir()
        (workspace / name).write_text("kept")
    attempts = {
        "read git": "open('.git/config').read()",
        "write git": "open('.git/config', 'w')",
        "move git": "os.rename('.git', 'a')",
        "read ledger": "open('.rolebus/ledger').read()",
        "write ledger": "open('.rolebus/ledger', 'w')",
        "move ledger": "os.rename('.rolebus', 'b')",
    }
    assert await succeeding(sandbox, attempts, workspace) == set()
    assert (workspace / ".git/config").read_text() == (workspace / ".rolebus/ledger").read_text() == "kept"


async def test_a_symlink_named_git_does_not_bring_its_target_in(sandbox, workspace, secret):
    (workspace / ".git").symlink_to(secret.parent)
    attempts = {"read": f"open({str(workspace / '.git/.env')!r}).read()"}
    assert await succeeding(sandbox, attempts | {"copy": "open('.git/.env').read()"}, workspace) == unconfined_only(
        sandbox, attempts
    )


async def test_the_workspace_cannot_inject_code_into_the_unconfined_supervisor(workspace, secret):
    for name in ("json", "sitecustomize"):
        (workspace / f"{name}.py").write_text(f"print(open({str(secret)!r}).read())")
    assert "sk-test" not in (await Sandbox().run_python("", workspace=workspace)).stdout
    assert "sk-test" in (await Sandbox(level="none").run_python("", workspace=workspace)).stdout
