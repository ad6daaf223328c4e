"""Searches the spaces of triton_kernels.py exhaustively, and writes them to a folder as tftune-replay reads them.

Every config is compiled, in parallel and from an empty cache, and is then timed with triton.testing.do_bench, which
flushes L2. Shapes that run the same binaries share the compiling, and its time counts for each of them.
"""

import argparse
import csv
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import triton
from triton.errors import TritonError
from triton_kernels import CASES, Case, Launch, Meta

from tftune.triton._builds import Builds
from tftune.triton._compilers import compilers

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import interleave

# One short timing is partly luck, so this many of the fastest are timed again, in turns.
FINALISTS = 12


def milliseconds(case: Case, launch: Launch, configs: list[Meta], rounds: int, span_ms: float) -> list[list[float]]:
    """Each config's time in each round."""

    def sample(config: Meta) -> float:
        kernel = case.kernel[launch.grid]
        return float(
            triton.testing.do_bench(lambda: kernel(*launch.arguments, **config), 0, span_ms, None, None, "median")
        )

    return list(interleave({index: partial(sample, config) for index, config in enumerate(configs)}, rounds).values())


def file_of(folder: Path, case: Case, shape: tuple[int, ...]) -> Path:
    return folder / f"{case.kernel.__name__}-{'x'.join(map(str, shape))}.csv"


def read_space(folder: Path, case: Case, shape: tuple[int, ...]) -> tuple[list[Meta], float]:
    """Its configs, the fastest first, and the seconds that its search took."""
    file = file_of(folder, case, shape)
    rows = sorted(csv.DictReader(file.read_text().splitlines()), key=lambda row: float(row["time_ms"]))
    configs = [{name: int(row[name]) for name in case.space} for row in rows]
    return configs, float(file.with_suffix(".seconds").read_text())


def neighbour_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Its largest dimension is halved, or doubled where it would otherwise be smaller than a tile."""
    place = shape.index(max(shape))
    return (*shape[:place], shape[place] // 2 if shape[place] > 256 else 2 * shape[place], *shape[place + 1 :])


def legal_configs(case: Case, launch: Launch) -> list[Meta]:
    """The default comes first."""
    named = dict(zip(case.kernel.arg_names, launch.arguments, strict=False))
    grid = (dict(zip(case.space, values, strict=True)) for values in itertools.product(*case.space.values()))
    return sorted((config for config in grid if case.constraint(named | config)), key=case.settings()[0].__ne__)


def compile_all(case: Case, launch: Launch, configs: list[Meta]) -> tuple[list[Meta], float]:
    """Those that compile, and the seconds that it took."""
    start, jobs = time.monotonic(), len(os.sched_getaffinity(0))

    def warm_up(config: Meta) -> Any:
        return case.kernel.run(*launch.arguments, grid=launch.grid, warmup=True, **config)

    builds = Builds(case.kernel, warm_up, None)
    with compilers.lent([case.kernel], jobs, jobs), builds.intercepting(), ThreadPoolExecutor(jobs) as threads:
        done = [threads.submit(builds.build, config, config) for config in configs]
        built = [config for config, build in zip(configs, done, strict=True) if build.exception() is None]
    return built, time.monotonic() - start


def time_all(case: Case, launch: Launch, configs: list[Meta]) -> dict[tuple[int, ...], list[float]]:
    times = {}
    for config in configs:
        try:
            (times[tuple(config.values())],) = milliseconds(case, launch, [config], 1, 1.5)
        except TritonError:
            continue  # It needs more registers or shared memory than the GPU has.
    fastest = sorted(times, key=times.__getitem__)[:FINALISTS]
    finalists = [dict(zip(case.space, values, strict=True)) for values in fastest]
    again = dict(zip(fastest, milliseconds(case, launch, finalists, 9, 1.5), strict=True))
    # A run of fast configs alone can reach the GPU's power limit, which slows them all against the rest of the space.
    drift = statistics.median(statistics.median(again[values]) / times[values][0] for values in fastest)
    return times | {values: [time / drift for time in samples] for values, samples in again.items()}


def record(case: Case, files: dict[tuple[int, ...], Path]) -> None:
    compiled: dict[int, tuple[list[Meta], float]] = {}
    for shape, file in files.items():
        launch = case.launch("cuda", *shape)
        configs = legal_configs(case, launch)
        # Only a constant of the kernel, such as attention's width, makes Triton compile the configs again.
        constant = shape[-1] if case.key[-1].isupper() else 0
        if constant not in compiled:
            compiled[constant] = compile_all(case, launch, configs)
        built, compiling = compiled[constant]
        start = time.monotonic()
        times = time_all(case, launch, built)
        timing = time.monotonic() - start
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w") as stream:
            rows = csv.writer(stream, lineterminator="\n")
            rows.writerow([*case.space, "time_ms", "stddev_ms", "status"])
            for values in (tuple(config.values()) for config in configs):
                if samples := times.get(values):
                    rows.writerow(
                        [*values, f"{statistics.median(samples):.5g}", f"{statistics.pstdev(samples):.2g}", "ok"]
                    )
                else:
                    rows.writerow([*values, math.inf, "", "failed"])
        file.with_suffix(".seconds").write_text(f"{compiling + timing:.1f}\n")
        print(f"{file}: {len(times)} of {len(configs)} ran; {compiling:.1f} s to compile, {timing:.1f} s to time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kernels", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--neighbours", action="store_true", help="also records a shape near each, in FOLDER/shape")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        triton.knobs.cache.dir = cache
        for case in (CASES[name] for name in arguments.kernels):
            files = {shape: file_of(arguments.folder, case, shape) for shape in case.shapes}
            if arguments.neighbours:
                files |= {
                    neighbour_of(shape): file_of(arguments.folder / "shape", case, shape) for shape in case.shapes
                }
            record(case, files)


if __name__ == "__main__":
    main()
