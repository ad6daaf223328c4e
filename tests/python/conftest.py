import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tftune

# Triton reads this as it is imported. With an NVIDIA GPU, its tests run on that.
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True, scope="session")
def no_profile_of_the_user(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("TFTUNE_PROFILE", "TFTUNE_RECORD", "TFTUNE_AUTOTUNE"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def other_work_may_run(monkeypatch):
    monkeypatch.setenv("TFTUNE_UNDER_LOAD", "1")


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def ctx():
    return tftune.Context(use_profile=False)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, ctx):
    """The CPU, and the first Vulkan device, which scripts/test-python makes sure of."""
    return "cpu" if request.param == "cpu" else next(iter(ctx.gpus()))


@pytest.fixture
def two_cpus():
    if tftune.Context(use_profile=False).threads < 2:
        pytest.skip("it needs two CPUs")


@pytest.fixture
def fake_cuda():
    """The environment in which a process sees the GPUs of tests/support/fake_cuda.c."""
    folder = Path(tftune.__file__).parents[2] / "fake-cuda"
    if not folder.exists():
        pytest.skip("the package is not in a build folder with the tests' fake CUDA driver")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))}


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """The file that TFTUNE_PROFILE names. It does not exist yet."""
    monkeypatch.setenv("TFTUNE_PROFILE", str(tmp_path / "profile.json"))
    return tmp_path / "profile.json"


@pytest.fixture
def take_over(monkeypatch):
    """tftune.triton.take_over, until the end of the test."""
    autotuner = importlib.import_module("triton").runtime.Autotuner
    monkeypatch.setattr("tftune.triton._libraries._tritons", {})
    monkeypatch.setattr("tftune.triton._libraries._profile", None)
    monkeypatch.setattr("tftune.triton._tracing._librarys_launch", None)
    for name in ("_bench", "check_disk_cache"):
        monkeypatch.setattr(autotuner, name, getattr(autotuner, name))
    tftune.triton._account.account.clear()
    return tftune.triton.take_over


@pytest.fixture
def python():
    """Runs Python in a fresh process, and gives what it printed."""

    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
