"""Real servers on loopback."""

import socket
import subprocess
import sys
import time
from pathlib import Path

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
