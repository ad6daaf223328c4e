"""Measures what a profile does to other shapes, and tuning on a short budget or a disturbed machine."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from arena import Arena
from safety import compare, configs_of, product_base, safety
from suites import GPT2, QWEN3_06B, QWEN3_17B, shapes

# The linear layers of MiniLM, GPT-2, two sizes of Qwen3 and SmolLM2, as (n, k).
PAIRS = [(384, 1536), *list(GPT2)[:-1], *list(QWEN3_06B)[:-1], *list(QWEN3_17B)[2:-1], (2048, 2048), (576, 1536)]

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


def lengths(arena: Arena) -> None:
    """Tunes a recording of 14 layers at 100 row counts each for a minute, and times a sample of them."""
    draw = random.Random(0)
    recorded = [(m, n, k) for n, k in PAIRS for m in draw.sample(range(1, 513), 100)]
    problem = product_base(arena)
    problems = [problem | {"shape": dict(zip("mnk", shape, strict=True))} for shape in recorded]
    recording = arena.profile.with_name("lengths.jsonl")
    recording.write_text("".join(json.dumps({"count": 6, "problem": one}) + "\n" for one in problems))
    tuned = arena.run("tune", f"--workload={recording}", "--budget=60s", f"-o{arena.profile}")
    measured = [
        compare(arena, choice, choice["config"], default)
        for choice, default in configs_of(arena, draw.sample(problems, 50), arena.profile)
    ]
    gain = sum(ns for _, ns in measured) / sum(ratio.estimate * ns for ratio, ns in measured)
    print(
        f"lengths: {sum('config' in result for result in tuned['results'])} of {len(problems)} tuned, for an estimated"
        f" gain of {tuned['speedup']:.3f}; the sample gains {gain:.3f}, and its worst shape takes"
        f" {max(ratio.estimate for ratio, _ in measured):.3f} of the default's time"
    )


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
                    ratios.append(compare(arena, default, result["config"], default["config"])[0].estimate)
        slower = sum(ratio > 1.03 for ratio in ratios)
        print(
            f"{name}: {stored} of {20 * runs} stored, {len(ratios)} winners, {slower} over 3% slower when quiet;"
            f" the worst takes {max(ratios, default=1):.3f} of the default's time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="measure-tuning", description=__doc__)
    parser.add_argument("studies", nargs="+", choices=("safety", "lengths", "load"))
    parser.add_argument("--tftune", type=Path, required=True)
    parser.add_argument("--tune-seconds", type=float, default=2, help="for each problem under load; default: 2")
    parser.add_argument("--runs", type=int, default=5, help="of each kind of tuning; default: 5")
    arguments = parser.parse_args()
    studies: dict[str, Callable[[Arena], None]] = {
        "safety": partial(safety, runs=arguments.runs),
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
