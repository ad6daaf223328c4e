"""conda-forge's Ollama, unmodified and on loopback, with a model created from a local GGUF."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest


@pytest.fixture
def serving(run, model, tmp_path, monkeypatch):
    """Runs the server with a model named "small" to the end of the block. The process gains `ask` and `said`."""
    if "TFTUNE_OLLAMA" not in os.environ:
        pytest.skip("needs the Ollama that scripts/test-llama installs")
    ollama, log = os.environ["TFTUNE_OLLAMA"], tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    variables = {"HOME": tmp_path, "OLLAMA_HOST": f"127.0.0.1:{address[1]}", "OLLAMA_NO_CLOUD": 1}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    (tmp_path / "Modelfile").write_text(f"FROM {model}\n")

    def ask():
        request = {"model": "small", "prompt": "The capital of France is", "raw": True, "stream": False}
        body = json.dumps(request | {"options": {"temperature": 0, "num_predict": 8, "num_thread": 1}}).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{address[1]}/api/generate", body, timeout=100) as response:
            return json.load(response)["response"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    @contextmanager
    def serving(*start):
        command = list(map(str, [*start, ollama, "serve"]))
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
            try:
                deadline = time.monotonic() + 120
                while not is_listening():
                    assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.1)
                run(ollama, "create", "small", "-f", tmp_path / "Modelfile")
                server.ask = ask
                yield server
            finally:
                server.terminate()
        server.said = [line[8:] for line in log.read_text(errors="replace").splitlines() if line[:8] == "tftune: "]

    return serving


@pytest.mark.parametrize("own_engine", [0, 1])
def test_both_of_its_engines_are_served(serving, tftune_run, own_engine):
    variables = (f"OLLAMA_NEW_ENGINE={own_engine}", "OLLAMA_FLASH_ATTENTION=1", "TFTUNE_GGML_FORMATS=all")
    with serving("env", *variables, *tftune_run) as server:
        assert "Paris" in server.ask()
    assert server.said[0].startswith("took 211 tensors (99 MiB of q4_k, q5_0, q6_k, q8_0) from ggml in ollama: 100% ")
    assert ("211 in place" in server.said[0]) == bool(own_engine)
    assert server.said[1:] == ["serving attention"]


def test_a_units_variables_give_it_the_profile_for_a_model_of_its_store(serving, run, build, tmp_path):
    profile = tmp_path / "profile.json"
    unit = (f"LD_PRELOAD={build / 'libtftune-ggml.so'}", f"TFTUNE_PROFILE={profile}", "TFTUNE_STRICT=1")
    with serving("env", *unit) as server:
        with pytest.raises(urllib.error.HTTPError):
            server.ask()
        tune = ("tune", "--model", "small", "--op", "matmul", "--batch", 1, "--budget", "10s", "--under-load")
        run(build / "tftune", *tune, "--threads", 1, "-o", profile)
        assert "Paris" in server.ask()
    assert f"stopping ollama, as strict mode asks: there is no profile {profile}" in server.said
    assert any("with the profile's exact entries for" in line for line in server.said)
