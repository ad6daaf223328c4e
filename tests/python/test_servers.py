"""accelerate in gunicorn, whose workers are forked before or after the model is loaded."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("preload", [True, False], ids=["preloaded", "loaded by the worker"])
def test_a_worker_answers_on_all_its_threads(preload, tmp_path, two_cpus):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-B", "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", "--timeout", "0"]
        command += ["--no-control-socket", "--pythonpath", Path(__file__).parent, *["--preload"] * preload]
        server = subprocess.Popen(
            [*command, "served_model"], cwd=tmp_path, pass_fds=[listener.fileno()], start_new_session=True
        )
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=120)
    try:
        client.request("GET", "/")
        answer = json.load(client.getresponse())
    finally:
        client.close()
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert answer == {
        "preloaded": preload,
        "formats": {"": "q8_0"},
        "error": pytest.approx(0, abs=0.02),
        "more_threads": 0,
    }
