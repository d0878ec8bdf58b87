import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

COMMAND = [sys.executable, "-m", "veilmatch"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command in a scratch folder, which is also the working one."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (
        subprocess.run([*COMMAND, *line.split()], check=True, capture_output=True, text=True).stdout
    )


@pytest.fixture
def serve(command):
    """Starts a service, and stops it when the test ends."""
    with ExitStack() as running:

        def start(job, config):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = running.enter_context(
                subprocess.Popen([*COMMAND, job, "serve", "--config", config], **pipes)
            )
            running.callback(process.kill)
            assert any("listening" in line for line in process.stderr)
            return process

        yield start


@pytest.fixture
def port():
    """The first of three free loopback ports."""
    for base in range(19000, 19900, 3):
        try:
            for offset in range(3):
                socket.create_server(("127.0.0.1", base + offset)).close()
        except OSError:
            continue
        return base
    pytest.fail("no free ports")
