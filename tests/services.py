"""Real servers on loopback."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
MCP_SUMS = [sys.executable, str(Path(__file__).with_name("mcp_sums.py"))]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Service:
    """A process that listens on a port."""

    def __init__(self, command, port, **options):
        self.command, self.port, self._options = list(map(str, command)), port, options

    def start(self):
        self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, **self._options)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        raise AssertionError(f"{self.command} ended with {self.process.returncode}")

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    assert found, f"The test needs {name}. scripts/test installs it where it can."
    return found


@contextlib.contextmanager
def scratch():
    """A folder for a server that will not run as root, and the options that start it as its owner."""
    with tempfile.TemporaryDirectory() as folder:
        other = {"user": "nobody"} if os.geteuid() == 0 else {}
        if other:
            shutil.chown(folder, "nobody")
        yield Path(folder), {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **other}


@contextlib.contextmanager
def mosquitto(*settings, files=None):
    """With its default limits, unless `settings` change them."""
    with scratch() as (folder, options):
        lines = [f"listener {(port := free_port())} 127.0.0.1", "set_tcp_nodelay true", "allow_anonymous true"]
        for name, text in {"broker.conf": "\n".join([*lines, *settings, ""]), **(files or {})}.items():
            (folder / name).write_text(text)
        with Service([program("mosquitto", "/usr/sbin"), "-c", "broker.conf"], port, **options) as broker:
            yield broker


class Postgres(Service):
    _schemas = itertools.count()

    def start(self):
        import psycopg

        super().start()
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return self
            time.sleep(0.05)

    def kill(self, *_):
        """Like a crash, but it takes the sessions' processes with it."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    __enter__, __exit__ = start, kill

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(
            url or f"postgresql://tester:s3cret@127.0.0.1:{self.port}/postgres", autocommit=True
        ) as db:
            db.execute(statement)

    def new_ledger(self):
        self.sql(f"CREATE SCHEMA {(name := f'ledger{next(self._schemas)}')}")
        return f"postgresql://tester:s3cret@127.0.0.1:{self.port}/postgres?options=-csearch_path%3D{name}"


@contextlib.contextmanager
def postgres():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    with scratch() as (folder, options):
        (folder / "password").write_text("s3cret")
        making = ["-D", "data", "-U", "tester", "--pwfile", "password", "-A", "md5", "-E", "UTF8", "--no-sync"]
        subprocess.run([program("initdb", *folders), *making], check=True, **options)
        running = ["-D", "data", "-h", "127.0.0.1", "-k", folder, "-p", port := free_port()]
        with Postgres([program("postgres", *folders), *running], port, **options) as server:
            yield server


class Temporal(Service):
    def start(self):
        super().start()
        self.address = f"127.0.0.1:{self.port}"
        ready = [self.command[0], "workflow", "count", "--address", self.address]
        while subprocess.run(ready, capture_output=True).returncode:
            assert self.process.poll() is None
        return self

    __enter__ = start


@contextlib.contextmanager
def temporal():
    with tempfile.TemporaryDirectory() as folder:
        command = [program("temporal", ROOT / ".venv-temporal/bin"), "server", "start-dev", "--headless"]
        command += ["--ip", "127.0.0.1", "--port", port := free_port(), "--db-filename", f"{folder}/temporal.db"]
        with Temporal(command, port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            yield server
