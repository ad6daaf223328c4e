"""Measures the gate between builds, beside a plain comparison of two runs."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gating import neighbours, report_of, tally, verdict_on
from sides import Json, Side

SHAPES = ("n=64Ki", "n=1Mi", "m=64,n=512,k=512")
SUITE = ("--op=adam,gemm,matmul", *(f"--shape={shape}" for shape in SHAPES))
THRESHOLD = 0.05
REPETITIONS = 10
REPETITION_SECONDS = 0.05


class Experiment:
    """Each method compares the build with itself, or with a build in which the benchmark `slowed` takes 10% longer."""

    def __init__(self, build: Path, compare_py: Path, threads: list[str], folder: Path) -> None:
        self.tftune, self.slowed_build = str(build / "tftune"), str(build / "tftune-slowed")
        self.compare_py, self.suite, self.folder = compare_py, [*SUITE, *threads], folder
        self.problems: list[Json] = report_of([self.tftune, "bench", *self.suite])["results"]
        quick = report_of([self.tftune, "gate", f"--baseline-exe={self.tftune}", *self.suite, "--budget=1ms"])
        self.names: list[str] = [result["name"] for result in quick["results"]]

    def gate(self, slowed: str) -> str:
        builds = [f"--baseline-exe={self.tftune}", f"--exe={self.slowed_build if slowed else self.tftune}"]
        command = [self.tftune, "gate", *builds, *self.suite, f"--threshold={THRESHOLD}", "--budget=10s"]
        return verdict_on(report_of(command, TFTUNE_SLOWED=slowed), slowed)

    def _plain_run(self, file: Path, slowed: str) -> None:
        worker = Side("run", [self.slowed_build if slowed else self.tftune, "worker"], {"TFTUNE_SLOWED": slowed})
        runs = []
        for name, problem in zip(self.names, self.problems, strict=True):
            worker.ask({"open": problem, "parts": []})
            for _ in range(REPETITIONS):
                ns = worker.ask({"sample": problem["config"], "seconds": REPETITION_SECONDS})["ns"]
                runs.append({"name": name, "run_type": "iteration", "real_time": ns, "cpu_time": ns, "time_unit": "ns"})
        worker.end()
        file.write_text(json.dumps({"benchmarks": runs}))

    def plain(self, slowed: str) -> str:
        """A regression is a median that is slower by the threshold, where compare.py's U test gives p < 0.05."""
        old, new, difference = (self.folder / name for name in ("old.json", "new.json", "difference.json"))
        self._plain_run(old, "")
        self._plain_run(new, slowed)
        command = [sys.executable, "-B", str(self.compare_py), "-d", str(difference), "benchmarks", str(old), str(new)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        blamed = set()
        for result in json.loads(difference.read_text()):
            before, after = (
                statistics.median(run[key] for run in result["measurements"])
                for key in ("real_time", "real_time_other")
            )
            if after > before * (1 + THRESHOLD) and result["utest"].get("time_pvalue", 1) < 0.05:
                blamed.add(result["name"])
        return "pass" if not blamed else "misplaced" if slowed and slowed not in blamed else "regression"


def table_row(method: Callable[[str], str], slowed_names: list[str], runs: int) -> str:
    verdicts, seconds = [], []
    for run in range(runs):
        start = time.monotonic()
        verdicts.append(method(slowed_names[run % len(slowed_names)]))
        seconds.append(time.monotonic() - start)
    return f"{tally(verdicts)} | {statistics.median(seconds):.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--compare-py", type=Path, default=Path("/usr/share/benchmark/compare.py"))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--methods", nargs="+", choices=["gate", "plain"], default=["gate", "plain"])
    parser.add_argument("--machines", nargs="+", choices=["idle", "busy"], default=["idle", "busy"])
    parser.add_argument("--changes", nargs="+", choices=["none", "10%"], default=["none", "10%"])
    arguments = parser.parse_args()
    print("| Method | Machine | Slowdown | Pass | Inconclusive | Regression | Blames only another | Median time |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        threads = [f"--threads={arguments.threads}"] if arguments.threads else []
        experiment = Experiment(arguments.build.resolve(), arguments.compare_py, threads, Path(folder))
        for machine in arguments.machines:
            with neighbours(1 if machine == "busy" else 0):
                for method in arguments.methods:
                    for change in arguments.changes:
                        names = [""] if change == "none" else experiment.names
                        row = table_row(getattr(experiment, method), names, arguments.runs)
                        print(f"| {method} | {machine} | {change} | {row} |", flush=True)


if __name__ == "__main__":
    main()
