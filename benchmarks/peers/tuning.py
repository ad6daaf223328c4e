"""Measures what tuning loses to look-up, to a short budget and to a disturbed machine. It needs no peer."""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from arena import Arena
from sides import Json, Times, add_rounds, speedup
from suites import GPT2, PRODUCTS, QWEN3_06B, QWEN3_17B, shapes

# The linear layers of MiniLM, GPT-2, two sizes of Qwen3 and SmolLM2, as (n, k).
PAIRS = [(384, 384), (1536, 384), (384, 1536), *list(GPT2)[:-1], *list(QWEN3_06B)[:-1], *list(QWEN3_17B)[2:-1]]
PAIRS += [(2048, 2048), (576, 576), (192, 576), (1536, 576), (576, 1536), (960, 960)]

# Busy for up to a second, then idle for up to a second and a half. All copies keep the same beat.
BURSTS = """
import random, sys, time
beat, edge = random.Random(sys.argv[1]), float(sys.argv[1])
while True:
    edge += beat.uniform(0.1, 1)
    while time.time() < edge: pass
    edge += beat.uniform(0.1, 1.5)
    time.sleep(max(edge - time.time(), 0))
"""
COMPILER = "while :; do echo '#include <regex>\nstd::regex r(\"a\");' | c++ -O2 -xc++ -c -o /dev/null -; done"


def time_ratio(arena: Arena, problem: Json, config: Json, reference: Json) -> tuple[float, float]:
    """The time of `config` over that of `reference`, and the reference's nanoseconds."""
    times: Times = {}
    for _ in range(arena.allocations):
        arena.worker.ask({"open": problem, "parts": []})
        sides = {"config": config, "reference": reference}
        add_rounds(times, {name: partial(arena.worker.sample, side) for name, side in sides.items()}, rounds=7)
    return 1 if config == reference else speedup(times, "reference", "config"), statistics.median(times["reference"])


def losses(arena: Arena, selectors: Sequence[str], served: Path) -> list[tuple[float, float]]:
    """time_ratio for each problem, of the config that `served` gives to the one from tuning the problem itself."""
    direct = served.with_suffix(".direct")
    arena.tune(selectors, direct)
    pairs = zip(arena.choices(selectors, served), arena.choices(selectors, direct), strict=True)
    return [time_ratio(arena, near, near["config"], own["config"]) for near, own in pairs]


def lookup(arena: Arena) -> None:
    """Tunes GPT-2's layers, and asks for shapes between them."""
    for op, product in PRODUCTS.items():
        coarse = arena.profile.with_name(op)
        arena.tune(product + shapes(list(GPT2)[:-1], (1, 8, 64, 512)), coarse)
        between = product + shapes([(1536, 1024), (1152, 2048)], (2, 3, 24, 180))
        ratios = [ratio for ratio, _ in losses(arena, between, coarse)]
        print(f"look-up, {op}: mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def lengths(arena: Arena) -> None:
    """Tunes a recording of 2,000 shapes in 20 pairs for a minute, and a sample of its shapes directly."""
    draw = random.Random(0)
    recorded = [(m, n, k) for n, k in PAIRS for m in draw.sample(range(1, 513), 100)]
    problem = {"op": "gemm", "dtype": "f32", "attributes": {"b": "packed"}, "threads": arena.threads, "cache": "cold"}
    recording = arena.profile.with_name("lengths.jsonl")
    lines = ({"count": 6, "problem": problem | {"shape": dict(zip("mnk", shape, strict=True))}} for shape in recorded)
    recording.write_text("".join(json.dumps(line) + "\n" for line in lines))
    results = arena.run("tune", f"--workload={recording}", "--budget=60s", f"-o{arena.profile}")["results"]
    arena.run("profile", "check", str(arena.profile), f"--workload={recording}")
    sample = [f"--shape=m={m},n={n},k={k}" for m, n, k in draw.sample(recorded, 24)]
    measured = losses(arena, PRODUCTS["gemm"] + sample, arena.profile)
    total = sum(ratio * ns for ratio, ns in measured) / sum(ns for _, ns in measured)
    tuned = sum("config" in result for result in results)
    print(f"lengths: {tuned} of {len(results)} tuned; total time {total:.3f}, worst {max(measured)[0]:.3f}")


@contextmanager
def running(commands: Sequence[Sequence[str]]) -> Iterator[None]:
    processes = [subprocess.Popen(command, process_group=0) for command in commands]
    try:
        yield
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def load(arena: Arena, runs: int) -> None:
    """Tunes 20 problems beside other work, and times each stored winner against the default once that has ended."""
    selectors = ["--op=gemm", *shapes([(256, 256), (512, 512), (768, 768), (2048, 1024)], (1, 2, 4, 16, 64))]
    tune = [str(arena.tftune), "tune", *selectors, f"--budget={20 * arena.seconds_per_problem}", "--json"]
    arena.profile.write_text('{"format": 1, "devices": []}')
    defaults = arena.choices(selectors)
    for name in ("bursts", "compiler"):
        stored, ratios = 0, []
        for run in range(runs):
            bursts = [[sys.executable, "-c", BURSTS, str(time.time())]] * (3 * arena.threads)
            with running(bursts if name == "bursts" else [["sh", "-c", COMPILER]] * max(arena.threads // 4, 1)):
                done = subprocess.run([*tune, f"-o{arena.profile}.{name}{run}"], capture_output=True, check=False)
            for result, default in zip(json.loads(done.stdout)["results"], defaults, strict=True):
                stored += "config" in result
                if result.get("config", default["config"]) != default["config"]:
                    ratios.append(time_ratio(arena, default, result["config"], default["config"])[0])
        slower = sum(ratio > 1.03 for ratio in ratios)
        print(
            f"{name}: {stored} of {20 * runs} stored, {len(ratios)} winners, {slower} over 3% slower when quiet;"
            f" the worst takes {max(ratios, default=1):.3f} of the default's time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="measure-tuning", description=__doc__)
    parser.add_argument("studies", nargs="+", choices=("lookup", "lengths", "load"))
    parser.add_argument("--tftune", type=Path, required=True)
    parser.add_argument("--tune-seconds", type=float, default=2, help="for each problem; default: 2")
    parser.add_argument("--runs", type=int, default=5, help="beside each kind of load; default: 5")
    arguments = parser.parse_args()
    studies: dict[str, Callable[[Arena], None]] = {
        "lookup": lookup,
        "lengths": lengths,
        "load": partial(load, runs=arguments.runs),
    }
    for study in arguments.studies:
        with tempfile.TemporaryDirectory() as folder:
            threads = len(os.sched_getaffinity(0))
            arena = Arena(arguments.tftune, Path(folder) / "profile.json", threads, arguments.tune_seconds, 3)
            try:
                studies[study](arena)
            finally:
                arena.worker.end()


if __name__ == "__main__":
    main()
