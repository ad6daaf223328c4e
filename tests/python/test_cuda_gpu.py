"""The examples and the benchmarks' Triton kernels, and what only a real NVIDIA GPU can show."""

import runpy
import statistics
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tftune

ROOT = Path(__file__).parents[2]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize(
    ("name", "shape"), [("matmul", (70, 90, 100)), ("attention", (2, 128, 16)), ("column_sums", (99, 70))]
)
def test_the_benchmarks_kernels_agree_with_pytorch_when_tuned(name, shape, tmp_path):
    case = runpy.run_path(str(ROOT / "benchmarks/cuda/triton_kernels.py"))["CASES"][name]
    launch = case.launch("cuda" if torch.cuda.is_available() else "cpu", *shape)
    tuner = tftune.triton.autotune(
        key=case.key,
        space=case.space,
        default=case.settings()[0],
        constraint=lambda meta: (
            case.constraint(meta)
            and max(meta["BM"], meta["BN"]) <= meta.get("length", 256)
            and meta.get("SPLIT", 1) <= 16
        ),
        max_evaluations=3,
        profile=tmp_path / "profile.json",
    )(case.kernel)
    tuner[launch.grid](*launch.arguments)
    torch.testing.assert_close(launch.out.float(), launch.expected(), rtol=0.01, atol=0.01)
    assert not [one for one in tuner.result.history if one.failure]


@needs_gpu
def test_the_cupy_example(python, tmp_path):
    pytest.importorskip("cupy")
    assert "(exact)" in python(ROOT / "examples/tune_cupy.py", tmp_path / "profile.json")


@needs_gpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cache", ["hot", "cold"])
def test_a_slow_launch_is_not_in_the_time_on_any_stream(cache):
    """Both configs launch the same kernel, but one takes the host a millisecond, hundreds of times the kernel's own."""
    x, stream = torch.zeros(1024, device="cuda"), torch.cuda.Stream()

    def run(config):
        statistics.mean(range(config["delay"]))
        x.add_(1)

    with torch.cuda.stream(stream):
        result = tftune.tune("k", {"delay": [5000, 1]}, run=run, device="cuda:0", cache=cache, stream=stream)
    slow, quick = (one.cost for one in result.history)
    assert 0.2 < slow / quick < 5


@needs_gpu
def test_cuda_and_vulkan_name_the_same_gpu(ctx, tmp_path):
    same = [device for device, name in ctx.gpus().items() if name == torch.cuda.get_device_name(0)]
    if not same:
        pytest.skip("needs Vulkan on the NVIDIA GPU")
    tftune.tune("k", {"a": [2, 1]}, measure=lambda config: config["a"], device="cuda:0", output=tmp_path / "p.json")
    choice = tftune.Context(tmp_path / "p.json").lookup("k", device=same[0])
    assert choice.source == "exact" and "this hardware" in choice.reason and choice.stale is None


@needs_gpu
def test_a_config_that_faults_the_gpu_costs_the_next_run_only_itself(python, tmp_path):
    (script := tmp_path / "faults.py").write_text("""
import sys, torch, triton, triton.language as tl, tftune

@tftune.triton.autotune([triton.Config({"FAR": far}) for far in (0, 1 << 40, 1)], profile=sys.argv[1], jobs=2)
@triton.jit
def kernel(x, FAR: tl.constexpr):
    tl.store(x + FAR // 2, 1)

try:
    kernel[(1,)](torch.zeros(1, device="cuda"))
    print([one.config["FAR"] for one in kernel.result.history if one.failure])
except tftune.DeviceError as error:
    print(error)
""")
    assert "faulted the GPU" in python(script, tmp_path / "profile.json")
    assert python(script, tmp_path / "profile.json").strip() == str([1 << 40])


@needs_gpu
def test_a_launch_in_a_graph_capture_does_not_tune(tmp_path):
    case = runpy.run_path(str(ROOT / "benchmarks/cuda/triton_kernels.py"))["CASES"]["column_sums"]
    launch, graph = case.launch("cuda", 512, 512), torch.cuda.CUDAGraph()
    tuner = tftune.triton.autotune(key=case.key, space=case.space, profile=tmp_path / "profile.json")(case.kernel)
    with pytest.warns(tftune.ProfileWarning, match="untuned"), torch.cuda.graph(graph):
        tuner[launch.grid](*launch.arguments)
    graph.replay()
    torch.testing.assert_close(launch.out, launch.expected(), rtol=1e-3, atol=1e-3)
    assert tuner.result is None


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, tl.load(x + index, index < n) + 1, index < n)


def tune_increment(x, profile):
    configs = [triton.Config({"BLOCK": block}) for block in (128, 1024)]
    tuner = tftune.triton.autotune(configs, ["n"], profile=profile, budget=10, jobs=2)(increment)
    tuner[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x))
    return tuner.result


@needs_gpu
@pytest.mark.parametrize("copies", [0.5, 1.02, 1.5])
def test_a_kernel_is_tuned_where_its_copies_do_not_fit(copies, tmp_path):
    x = torch.ones(1 << 26, device="cuda")
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + copies * x.nbytes
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        result = tune_increment(x, tmp_path / "profile.json")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert x.eq(2).all() and [one.failure for one in result.history] == [None, None]


@needs_gpu
def test_a_kernel_is_tuned_while_pytorchs_cache_holds_all_free_memory(tmp_path):
    x = torch.ones(1 << 20, device="cuda")
    tune_increment(x, tmp_path / "with-room.json")  # It loads the modules.
    torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
    try:
        result = tune_increment(x, tmp_path / "profile.json")
    finally:
        torch.cuda.empty_cache()
    assert x.eq(3).all() and [one.failure for one in result.history] == [None, None]
