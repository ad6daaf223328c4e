"""The hosts that scripts/test-llama installs, and a way to run them with and without the plug-in."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def hosts():
    if "TFTUNE_LLAMA_HOSTS" not in os.environ:
        pytest.skip("needs the hosts that scripts/test-llama installs")
    return Path(os.environ["TFTUNE_LLAMA_HOSTS"])


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("TFTUNE_BUILD", "build")).resolve()


@pytest.fixture(scope="session")
def tools(hosts):
    return hosts / "llama/bin"


@pytest.fixture(scope="session")
def model(hosts):
    return hosts / "model.gguf"


@pytest.fixture
def tftune_run(build):
    return (build / "tftune", "run", "--")


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TFTUNE_PROFILE", raising=False)
    # Whatever GPUs the machine has, ggml sees lavapipe alone, which it uses only when it is told to.
    monkeypatch.setenv("VK_ICD_FILENAMES", ":".join(map(str, Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))))


@pytest.fixture
def run():
    """The command must end with `code`. Other keywords are variables. The result's `said` has tftune's lines."""

    def run(*command, code=0, **variables):
        environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        done = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True, errors="replace", timeout=900
        )
        assert done.returncode == code, done.stdout[-2000:] + done.stderr[-4000:]
        done.said = [line.split("tftune: ", 1)[1] for line in done.stderr.splitlines() if "tftune: " in line]
        return done

    return run
