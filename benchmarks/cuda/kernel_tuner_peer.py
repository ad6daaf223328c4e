"""Gives tftune and Kernel Tuner the same seconds for the CuPy example's kernel, and compares what they find.

Both compile with NVRTC through CuPy, from an empty cache. The winners are then timed in turns, by neither tuner.
"""

import argparse
import os
import runpy
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import cupy as cp
import kernel_tuner.strategies.bayes_opt  # Loading scikit-learn would otherwise use up its first search's time.
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import interleave

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/tune_cupy.py"))
Config = dict[str, Any]


def by_kernel_tuner(blur: Any, strategy: str, seconds: float) -> tuple[Config, int]:
    space = EXAMPLE["SPACE"]
    results, _ = kernel_tuner.tune_kernel(
        "blur",
        EXAMPLE["SOURCE"],
        (blur.n, blur.n),
        [blur.out, blur.image, np.int32(blur.n)],
        dict(space),
        block_size_names=["THREADS_X", "THREADS_Y"],
        grid_div_x=["THREADS_X", "EACH_X"],
        grid_div_y=["THREADS_Y", "EACH_Y"],
        restrictions=[
            "32 <= THREADS_X * THREADS_Y <= 1024",
            "4 * (THREADS_X * EACH_X + 6) * (THREADS_Y * EACH_Y + 6) * STAGED <= 49152",
        ],
        lang="cupy",
        strategy=strategy,
        strategy_options={"time_limit": seconds, "max_fevals": 10_000},
        quiet=True,
    )
    timed = [one for one in results if isinstance(one.get("time"), float)]
    best = min(timed, key=lambda one: one["time"], default=EXAMPLE["DEFAULT"])
    return {name: best[name] for name in space}, len(results)


def by_tftune(blur: Any, jobs: int, seconds: float, seed: int) -> tuple[Config, int]:
    result = blur.tune(budget=seconds, jobs=jobs, seed=seed)
    return result.best, len(result.history)


def microseconds(blur: Any, config: Config) -> float:
    """The kernel takes several times as long as its launch, so the stream stays full."""
    start, end = cp.cuda.Event(), cp.cuda.Event()
    for call in range(55):
        if call == 5:
            start.record()
        blur.run(config)
    end.record()
    end.synchronize()
    return float(cp.cuda.get_elapsed_time(start, end) * 1e3 / 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    blur = EXAMPLE["Blur"](8192)
    found: dict[str, list[tuple[Config, int, float]]] = {"the default": [(EXAMPLE["DEFAULT"], 1, 0)]}
    for seed in range(arguments.repeats):
        for way in (1, 8, "simulated_annealing", "genetic_algorithm", "bayes_opt"):
            with tempfile.TemporaryDirectory() as cache:
                os.environ["CUPY_CACHE_DIR"] = cache
                cp.clear_memo()
                start = time.monotonic()
                if isinstance(way, int):
                    name, winner = f"tftune, jobs={way}", by_tftune(blur, way, arguments.seconds, seed)
                else:
                    name, winner = f"Kernel Tuner, {way}", by_kernel_tuner(blur, way, arguments.seconds)
                found.setdefault(name, []).append((*winner, time.monotonic() - start))
    del os.environ["CUPY_CACHE_DIR"]

    configs = {str(config): config for runs in found.values() for config, _, _ in runs}
    for config in configs.values():
        blur.build(config)
        assert blur.check(config), config
    times = interleave({name: partial(microseconds, blur, config) for name, config in configs.items()}, 9)
    print("| Tuner | Seconds | Configs tried | The winners, in us |\n|---|--:|--:|---|")
    for name, runs in found.items():
        winners = ", ".join(f"{statistics.median(times[str(config)]):.1f}" for config, _, _ in runs)
        _, tried, seconds = zip(*runs, strict=True)
        print(f"| {name} | {statistics.mean(seconds):.1f} | {statistics.mean(tried):.0f} | {winners} |")


if __name__ == "__main__":
    main()
