"""A command can be given further files, variables and the network."""

import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rolebus.errors import UsageError
from rolebus.tools.sandbox import Access, Sandbox, landlock

ONLINE = Access(network=True)


async def shell(sandbox, script, workspace, access):
    return await sandbox.run_unrecorded(["sh", "-c", script], workspace, access)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if any(word in name.upper() for word in ("PROXY", "INDEX", "REGISTRY")):
            monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The URL of an HTTPS server. SSL_CERT_FILE names a file with its certificate and its key."""

    class Hello(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", 0), Hello) as https:
        https.socket = context.wrap_socket(https.socket, server_side=True)
        threading.Thread(target=https.serve_forever, args=(0.01,)).start()
        yield f"https://localhost:{https.server_port}"
        https.shutdown()


async def test_what_one_command_installs_the_next_can_run_but_not_change(sandbox, workspace, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    install = 'cd "$TOOLS" && echo "echo hello" > greet && chmod +x greet && pwd'
    installed = await shell(sandbox, install, workspace, Access(writable=[tools], environment={"TOOLS": str(tools)}))
    assert str(installed) == "<writable1>\n"
    (workspace / "link").symlink_to(tools)
    used = await shell(sandbox, "greet; link/greet; touch link/new", workspace, Access(readable=[tools], path=[tools]))
    assert (used.stdout, used.ok) == ("hello\nhello\n", sandbox.level == "none")


async def test_a_symlink_in_the_workspace_is_never_granted(sandbox, workspace, tmp_path):
    (tmp_path / "keys").mkdir()
    (workspace / "link").symlink_to(tmp_path / "keys")
    access = Access(readable=[workspace / "link"], writable=[workspace / "link"])
    assert (await shell(sandbox, "ls link/", workspace, access)).ok == (sandbox.level == "none")


async def test_a_missing_writable_folder_is_named(workspace, tmp_path):
    with pytest.raises(UsageError, match=r'writable folder ".*missing" is not a folder'):
        await shell(Sandbox(), "true", workspace, Access(writable=[tmp_path / "missing"]))


async def test_the_variables_win_but_do_not_reach_the_supervisor(sandbox, workspace):
    access = Access(environment={"LANG": "C", "LD_PRELOAD": "missing.so"})
    execution = await shell(sandbox, "echo $LANG", workspace, access)
    assert (execution.stdout, execution.stderr.count("missing.so")) == ("C\n", 1)


async def test_the_network_is_a_switch(sandbox, workspace, server):
    fetch = ["python", "-c", f"import urllib.request as u; print(u.urlopen({server!r}).read())"]
    assert str(await sandbox.run_unrecorded(fetch, workspace, ONLINE)) == "b'hello'\n"
    connect = ["python", "-c", f"import socket; socket.create_connection(('127.0.0.1', {server.split(':')[-1]}))"]
    assert (await sandbox.run_unrecorded(connect, workspace, Access())).ok == (sandbox.level == "none")


async def test_a_certificate_comes_without_its_key(sandbox, workspace, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    execution = await shell(sandbox, f"cat $SSL_CERT_FILE $SSL_CERT_DIR/* {tmp_path}/server.pem", workspace, ONLINE)
    assert execution.stdout.count("BEGIN CERTIFICATE") >= 2
    assert execution.stdout.count("BEGIN PRIVATE KEY") == (sandbox.level == "none")


@pytest.mark.parametrize("version", [3, None])
async def test_the_network_leaves_unix_sockets_closed(sandbox, workspace, version, monkeypatch):
    if version:
        monkeypatch.setattr(landlock, "abi_version", lambda: version)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0rolebus-test-{os.getpid()}")
        server.listen()
        connect = f"import socket; socket.socket(socket.AF_UNIX).connect({server.getsockname()!r})"
        execution = await sandbox.run_unrecorded(["python", "-c", connect], workspace, ONLINE)
    assert execution.ok == (sandbox.level == "none")


async def test_proxies_and_indexes_come_only_with_the_network(workspace, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.test")
    monkeypatch.setenv("GOPROXY", "https://go.test")
    monkeypatch.setenv("NPM_CONFIG__AUTH", "sk-test")
    script = "echo $https_proxy $GOPROXY $CARGO_NET_OFFLINE $npm_config_offline $NPM_CONFIG__AUTH"
    assert str(await shell(Sandbox(), script, workspace, ONLINE)) == "http://proxy.test https://go.test\n"
    assert str(await shell(Sandbox(), script, workspace, Access())) == "off true true\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HTTPS_PROXY", "me:sk-test@proxy.test:8080"),
        ("PIP_EXTRA_INDEX_URL", "https://a.test https://sk-test@b.test"),
        ("npm_config_registry", "https://me:sk-test/1@npm.test"),
    ],
)
async def test_an_address_with_a_login_is_refused(sandbox, workspace, name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=f"{name} holds a user name or password") as refusal:
        await shell(sandbox, "true", workspace, ONLINE)
    assert "sk-test" not in str(refusal.value)
