"""tftune.tune on a CUDA device, against a driver whose clock is made up. test_cuda_gpu.py has a real one."""

import json
import textwrap
from pathlib import Path

import pytest

import tftune

PRELUDE = """
import ctypes, json, sys, time, warnings, tftune
cuda = ctypes.CDLL("libcuda.so.1")
warnings.simplefilter("error")
profile = sys.argv[1]

def launch(ns, cold_ns=None, stream=None):
    if cuda.fake_launch(ctypes.c_void_p(stream), ctypes.c_double(ns), ctypes.c_double(cold_ns or ns)):
        raise RuntimeError("the launch failed")

def tune(space={"ns": [3000, 2000, 5000]}, **options):
    return tftune.tune("k", space, **{"device": "cuda:0", "run": lambda config: launch(config["ns"])} | options)
"""


@pytest.fixture
def on_fake(python, fake_cuda, tmp_path):
    return lambda script: python("-c", PRELUDE + textwrap.dedent(script), tmp_path / "profile.json", **fake_cuda)


def test_kernels_that_are_shorter_than_their_launch_are_timed_without_it(on_fake):
    printed = on_fake("""
        result = tune()
        print(result.best["ns"], round(result.cost), round(result.default_cost), cuda.fake_leaks())
    """)
    assert printed.split() == ["2000", "2000", "3000", "0"]


def test_a_cold_cache_ranks_anew_and_is_an_entry_of_its_own(on_fake, tmp_path):
    printed = on_fake("""
        run = lambda config: launch(config["ns"], cold_ns=9000 - config["ns"])
        for cache in ("cold", "hot"):
            result = tune(run=run, cache=cache, output=profile)
            print(result.best["ns"], round(result.cost), tftune.Context(profile).lookup("k", device="cuda")["ns"])
    """)
    assert printed.split() == ["5000", "4000", "5000", "2000", "2000", "2000"]
    (device,) = json.loads((tmp_path / "profile.json").read_text())["devices"]
    assert sorted(entry["problem"]["cache"] for entry in device["entries"]) == ["cold", "hot"]


def test_the_gpu_is_the_one_that_vulkan_named_and_another_model_gets_nothing(on_fake, tmp_path):
    printed = on_fake("""
        tune(output=profile)
        warnings.simplefilter("ignore")
        print(*(tftune.Context(profile).lookup("k", device=device).source for device in ("cuda:0", "cuda:1", "cpu")))
    """)
    assert printed.split() == ["exact", "default", "default"]
    (ours,) = json.loads((tmp_path / "profile.json").read_text())["devices"]
    (vulkans,) = json.loads((Path(__file__).parents[2] / "profiles/nvidia-h100.json").read_text())["devices"]
    assert ours["hardware"] == vulkans["hardware"]
    assert ours["entries"][0]["driver"] == vulkans["entries"][0]["driver"]


def test_without_nvml_a_gpu_is_known_by_its_name(on_fake, monkeypatch):
    script = """
        tune(output=profile, device="cuda:{}")
        warnings.simplefilter("ignore")
        print(*(tftune.Context(profile).lookup("k", device=device).source for device in ("cuda:0", "cuda:1")))
    """
    assert on_fake(script.format(0)).split() == ["exact", "default"]
    monkeypatch.setenv("FAKE_CUDA_WITHOUT_NVML", "1")
    assert on_fake(script.format(1)).split() == ["exact", "exact"]


def test_setup_comes_before_every_call_and_is_not_timed_even_if_it_waits(on_fake):
    printed = on_fake("""
        steps = []
        def setup(config):
            launch(1e6)
            cuda.cuCtxSynchronize()
            steps.append("s")
        result = tune(run=lambda config: steps.append("r") or launch(config["ns"]), setup=setup)
        print(round(result.cost), "".join(steps) == "sr" * steps.count("r"))
    """)
    assert printed.split() == ["2000", "True"]


def test_a_run_that_waits_for_the_gpu_is_timed_with_a_warning_and_one_of_many_launches_without(on_fake):
    printed = on_fake("""
        print(round(tune(run=lambda config: [launch(config["ns"]) for _ in range(100)], max_evaluations=3).cost))
        print(round(tune({"ns": [300]}, run=lambda config: [launch(config["ns"]) for _ in range(30)]).cost))
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = tune(run=lambda config: (launch(100 * config["ns"]), cuda.cuCtxSynchronize()))
        print(result.best["ns"], caught[0].message)
    """)
    assert printed.split()[:3] == ["200000", "9000", "2000"] and "include the launch" in printed


def test_a_kernel_on_another_stream_is_refused_until_that_is_named(on_fake):
    printed = on_fake("""
        class Stream:
            ptr = 7
        run = lambda config: launch(config["ns"], stream=7)
        try:
            tune(run=run)
        except ValueError as error:
            print(error)
        print(round(tune(run=run, stream=Stream()).cost))
    """)
    assert "name its stream" in printed and printed.split()[-1] == "2000"


def test_a_config_that_faults_the_gpu_ends_the_run_and_costs_the_next_one_only_itself(on_fake):
    script = """
        def run(config):
            if config["ns"] == 1000:
                cuda.fake_fault()
            launch(config["ns"])
        try:
            result = tune({"ns": [3000, 1000, 2000, 4000, 5000]}, run=run, output=profile)
            print(result.best["ns"], result.exhaustive, [one.config["ns"] for one in result.history if one.failure])
        except tftune.DeviceError as error:
            print(error)
    """
    first = on_fake(script)
    assert "ns=1000 faulted the GPU" in first and "illegal memory access" in first
    assert on_fake(script).split() == on_fake(script).split() == ["2000", "True", "[1000]"]


def test_builds_go_on_while_the_gpu_times_others(on_fake):
    printed = on_fake("""
        import threading
        other_ran = threading.Event()
        def build(config):
            assert config["ns"] != 2000 or other_ran.wait(60)
        def run(config):
            if config["ns"] == 5000:
                other_ran.set()
            launch(config["ns"])
        print(tune(run=run, build=build, jobs=3).best["ns"])
    """)
    assert printed.split() == ["2000"]


def test_with_one_job_a_config_is_judged_before_the_next_is_built(on_fake):
    printed = on_fake("""
        steps = []
        tune({"ns": list(range(9000, 1000, -1000))}, build=lambda config: steps.append("b"),
             on_evaluation=lambda one: steps.append("e"))
        print("".join(steps))
    """)
    assert printed.strip() == "be" * 8


def test_a_device_that_is_missing_is_named_with_the_cause(on_fake):
    assert "2 CUDA device(s)" in on_fake("""
        try:
            tune(device="cuda:2")
        except tftune.DeviceError as error:
            print(error)
    """)
    with pytest.raises(tftune.DeviceError, match=r"no device 'cuda:99'"):
        tftune.tune("k", {"a": [1]}, run=print, device="cuda:99")
    with pytest.raises(ValueError, match="cuda:N"):
        tftune.tune("k", {"a": [1]}, run=print, cache="cold")
