"""Compare tftune's Vulkan kernels with PyTorch's CUDA kernels on one GPU, and print Markdown tables.

Both sides report device time for calls that run back to back on preallocated outputs, each waiting for the last.
PyTorch's calls are replayed from a CUDA graph, so its launch overhead does not count. The sides alternate in rounds.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

Call = Callable[[], object]
Result = dict[str, Any]

MEBI = 1 << 20
TORCH_TYPES = {
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "u32": torch.uint32,
    "u64": torch.uint64,
}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, "vocab_size": 50257}


@dataclass
class Case:
    """One problem, in the spelling that `tftune bench` prints, with PyTorch's way to run it."""

    name: str
    problem: Result
    make_call: Callable[[], Call]

    def answer_among(self, results: list[Result]) -> Result:
        (answer,) = (one for one in results if all(one[key] == value for key, value in self.problem.items()))
        return answer


def count_text(count: int) -> str:
    return f"{count // MEBI}Mi" if count % MEBI == 0 else str(count)


def dims_text(dims: list[int]) -> str:
    return count_text(dims[0]) if len(dims) == 1 else "x".join(map(str, dims))


def random_tensor(dims: list[int], dtype: str) -> Any:
    if dtype.startswith("f"):
        return torch.empty(dims, dtype=TORCH_TYPES[dtype], device="cuda").uniform_(0.5, 2)
    return torch.randint(1, 256 if dtype == "u8" else 65536, dims, device="cuda").to(TORCH_TYPES[dtype])


def binary_case(function: str, dtype: str, dims: list[int], pattern: str = "contiguous") -> Case:
    def make_call() -> Call:
        a = random_tensor(dims, dtype)
        b = random_tensor({"row": dims[-1:], "column": [dims[0], 1]}.get(pattern, dims), dtype)
        if pattern == "transposed":
            b = b.t().contiguous().t()
        out = torch.empty_like(a)
        options = {"rounding_mode": "trunc"} if function == "div" and not dtype.startswith("f") else {}
        return lambda: getattr(torch, function)(a, b, out=out, **options)

    problem = {
        "op": "binary",
        "dtype": dtype,
        "shape": {"dims": dims[0] if len(dims) == 1 else dims},
        "attributes": {"fn": function, "a": "contiguous", "b": pattern},
    }
    layout = "" if pattern == "contiguous" else f", b {pattern}"
    return Case(f"{function} {dtype} {dims_text(dims)}{layout}", problem, make_call)


def permute_case(dtype: str, dims: list[int], before: str, after: str) -> Case:
    axes = [before.index(letter) for letter in after]

    def make_call() -> Call:
        view = random_tensor(dims, dtype).permute(axes)
        out = torch.empty(view.shape, dtype=view.dtype, device="cuda")
        return lambda: out.copy_(view)

    perm = "".join(map(str, axes))
    problem = {"op": "permute", "dtype": dtype, "shape": {"dims": dims}, "attributes": {"perm": perm}}
    return Case(f"{before} to {after} {dtype} {dims_text(dims)}", problem, make_call)


def adam_case(name: str, sizes: list[int]) -> Case:
    def make_call() -> Call:
        arrays = [[random_tensor([size], "f32") for size in sizes] for _ in range(4)]
        steps = [torch.tensor(1000.0, device="cuda") for _ in sizes]
        settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1, "eps": 1e-8}
        # The kernel behind AdamW(fused=True), without the optimizer's increment of `steps`.
        return lambda: torch._fused_adamw_(*arrays, [], steps, **settings, amsgrad=False, maximize=False)

    shape = {"n": sum(sizes)} | ({"tensors": len(sizes)} if len(sizes) > 1 else {})
    return Case(
        f"AdamW {name}", {"op": "adam", "dtype": "f32", "shape": shape, "attributes": {"state": "caller"}}, make_call
    )


def gpt2_tensor_sizes() -> list[int]:
    width = 768
    norm = [width, width]
    linears = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layer = 2 * norm + [size for rows, columns in linears for size in (rows * columns, columns)]
    return [50257 * width, 1024 * width, *12 * layer, *norm]


def standard_cases() -> list[Case]:
    types = ("f32", "f64", "i32", "i64", "u32", "u64")
    return [
        *(binary_case(function, dtype, [64 * MEBI]) for dtype in types for function in ("add", "mul", "div")),
        *(binary_case("pow", dtype, [64 * MEBI]) for dtype in ("f32", "f64")),
        *(binary_case("add", "f32", [size]) for size in (4096, 65536, MEBI, 4 * MEBI)),
        *(binary_case("add", "f32", [side, side], b) for b in ("row", "transposed") for side in (8192, 8191, 1024)),
        binary_case("add", "f32", [8192, 8192], "column"),
        *(permute_case(dtype, [64, 256, 56, 56], "NCHW", "NHWC") for dtype in ("f32", "f16", "u8")),
        permute_case("f32", [64, 56, 56, 256], "NHWC", "NCHW"),
        permute_case("f32", [64, 3, 224, 224], "NCHW", "NHWC"),
        permute_case("f16", [32, 512, 16, 64], "BSHD", "BHSD"),
        *(adam_case(count_text(size), [size]) for size in (65536, MEBI, 64 * MEBI)),
        adam_case("on GPT-2's 148 tensors", gpt2_tensor_sizes()),
    ]


def capture(call: Call, calls: int) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return graph


def replay_us(graph: Any) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()  # Keeps the device busy while the timed replay is launched.
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def torch_device_us(case: Case) -> float:
    """Return the median time of a call, or NaN where PyTorch lacks the type."""
    try:
        call = case.make_call()
        call()
    except RuntimeError as error:
        if "not implemented" in str(error):
            return math.nan
        raise
    calls = min(max(round(2000 / replay_us(capture(call, 1))), 5), 500)
    graph = capture(call, calls)
    return statistics.median(replay_us(graph) for _ in range(11)) / calls


def wall_us(run: Call) -> float:
    times: list[float] = []
    end = time.perf_counter() + 0.2
    while (start := time.perf_counter()) < end:
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def output_of(command: list[str], profile: Path | None) -> str:
    environment = os.environ | ({"TFTUNE_PROFILE": str(profile)} if profile else {})
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def bench_tftune(tftune: Path, profile: Path | None, cases: list[Case]) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        workload, model = Path(folder, "workload.jsonl"), Path(folder, "config.json")
        # A list's sizes come from its model; a workload would give equal ones.
        problems = [case.problem for case in cases if "tensors" not in case.problem["shape"]]
        place = {"device": "gpu", "threads": 1, "cache": "hot"}
        workload.write_text("".join(json.dumps({"count": 1, "problem": one | place}) + "\n" for one in problems))
        model.write_text(json.dumps(GPT2))
        results = []
        for selectors in (["--workload", str(workload)], ["--model", str(model), "--op", "adam"]):
            command = [str(tftune), "bench", "--device", "gpu", "--json", *selectors]
            results += json.loads(output_of(command, profile))["results"]
    return [case.answer_among(results) for case in cases]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_device_times(cases: list[Case], rounds: dict[str, list[Any]]) -> None:
    print_header("Work", "PyTorch, us", "tftune, us", "Speed-up", "Untuned, us", "Of copy bandwidth", "Config from")
    for index, case in enumerate(cases):
        results, torch_us = ([one[index] for one in rounds[side]] for side in ("tftune", "PyTorch"))
        ours, untuned, share = (
            statistics.median(result[key] for result in results)
            for key in ("median_ns", "default_median_ns", "fraction_of_limit")
        )
        theirs = statistics.median(torch_us)
        ratio = Ratio.paired(torch_us, [result["median_ns"] / 1e3 for result in results]).estimate
        theirs_text, ratio_text = ("no such type", "") if math.isnan(theirs) else (f"{theirs:.1f}", f"{ratio:.2f}")
        times = (f"{ours / 1e3:.1f}", ratio_text, f"{untuned / 1e3:.1f}")
        print_row(case.name, theirs_text, *times, f"{share:.0%}", results[0]["source"])


def print_wall_row(elements: int, adds: int, ours: list[str]) -> None:
    call = binary_case("add", "f32", [elements]).make_call()
    eager = wall_us(lambda: [call() for _ in range(adds)]) / adds
    graph = wall_us(capture(call, adds).replay) / adds
    print_row(count_text(elements), adds, *(f"{float(us):.1f}" for us in ours), f"{eager:.1f}", f"{graph:.1f}")


def print_wall_times(latency: Path, profile: Path | None) -> None:
    """Time lists of f32 adds from the first call to the end of the wait. tftune's time includes recording them."""
    print_header("f32 add, us each", "Adds per wait", "tftune wall", "tftune device", "PyTorch wall", "CUDA graph wall")
    for line in output_of([str(latency)], profile).splitlines()[1:]:
        elements, adds, *ours = line.split()
        print_wall_row(int(elements), int(adds), ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tftune", type=Path, required=True, help="the executable, with the examples beside it")
    parser.add_argument("--profile", type=Path, help="default: the one that the library would find")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    tftune = arguments.tftune.resolve()
    latency = tftune.with_name("example-gpu-latency")
    for program in (tftune, latency):
        if not program.is_file():
            parser.error(f"no such file: {program}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")

    cases = standard_cases()
    sides: dict[str, Callable[[], Any]] = {
        "PyTorch": lambda: [torch_device_us(case) for case in cases],
        "tftune": lambda: bench_tftune(tftune, arguments.profile, cases),
    }
    rounds = interleave(sides, arguments.rounds)
    ours, theirs = rounds["tftune"][0][0]["hardware"]["name"], torch.cuda.get_device_name()
    print(f"tftune on {ours}; PyTorch {torch.__version__} on {theirs}. Medians of {arguments.rounds} rounds.")
    print_device_times(cases, rounds)
    print_wall_times(latency, arguments.profile)


if __name__ == "__main__":
    main()
