"""Gates the suites of benchmarks/gate many times, and prints a table for docs/results.md."""

import argparse
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gating import neighbours, report_of, tally, verdict_on
from sides import Json

SUITES = Path(__file__).resolve().parents[1] / "gate"


def gate(tftune: Path, command: str, slowed: str, options: list[str]) -> Json:
    # Both sides get a variable of one length, so that their stacks lie alike.
    sides = [f"SLOWED={shlex.quote(name)} {command}" for name in ("-" * len(slowed), slowed)]
    report = report_of([tftune, "gate", "--baseline-cmd", sides[0], "--cmd", sides[1], *options])
    return report | {"verdict": verdict_on(report, slowed)}


def cells(reports: list[Json]) -> str:
    counts = tally([report["verdict"] for report in reports])
    together = statistics.mean(one.get("schedule") == "together" for report in reports for one in report["results"])
    seconds = [report["seconds"] for report in reports]
    return f"{counts} | {together:.0%} | {statistics.median(seconds):.1f} s | {max(seconds):.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--harness", choices=["gbench", "pytest"], default="gbench")
    parser.add_argument("--schedule", choices=["auto", "turns"], default="auto")
    parser.add_argument("--budget", default="30s", help="empty to leave it to the gate")
    parser.add_argument("--threshold", default="2%")
    parser.add_argument("--copies", type=int, default=1, help="of each benchmark")
    parser.add_argument("--slowdown", type=int, default=3, help="percent more work in the slowed benchmark")
    parser.add_argument("--unchanged", type=int, default=150, help="runs on each machine")
    parser.add_argument("--slowed", type=int, default=50, help="runs on each machine")
    parser.add_argument("--machines", nargs="+", choices=["idle", "busy"], default=["idle", "busy"])
    parser.add_argument("--at-once", type=int, default=1, help="gates at a time, which disturb each other")
    parser.add_argument("--log", type=Path, help="gets each gate's JSON, on a line")
    arguments = parser.parse_args()
    tftune = arguments.build.resolve() / "tftune"
    options = [f"--schedule={arguments.schedule}", f"--threshold={arguments.threshold}"]
    options += [f"--budget={arguments.budget}"] if arguments.budget else []
    os.environ.update(COPIES=str(arguments.copies), UNITS=str(100 + arguments.slowdown))
    print("| Machine | Slowdown | Pass | Inconclusive | Regression | Blames another | Together | Median | Longest |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.at_once) as pool:
        command = shlex.join([sys.executable, "-B", "-m", "pytest", str(SUITES / "python_suite.py")])
        if arguments.harness == "gbench":
            command = f"{folder}/suite"
            subprocess.run(["c++", "-O2", SUITES / "suite.cpp", "-lbenchmark", "-o", command], check=True)
        names = [result["name"] for result in gate(tftune, command, "", ["--budget=4s"])["results"]]
        random.shuffle(names)
        for machine in arguments.machines:
            plans = {"none": [""] * arguments.unchanged}
            plans[f"{arguments.slowdown}%"] = (names * arguments.slowed)[: arguments.slowed]
            with neighbours(1 if machine == "busy" else 0):
                for change, plan in plans.items():
                    reports = []
                    for report in pool.map(lambda slowed: gate(tftune, command, slowed, options), plan):
                        reports.append(report)
                        with (arguments.log or Path(folder, "log")).open("a") as log:
                            log.write(json.dumps(report) + "\n")
                    if reports:
                        print(f"| {machine} | {change} | {cells(reports)} |", flush=True)


if __name__ == "__main__":
    main()
