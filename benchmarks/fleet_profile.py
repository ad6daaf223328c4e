#!/usr/bin/env python3
"""Time and peak memory of the commands that read a fleet's profile. Its entries are synthetic, in the real form."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

GEMM = ("--op", "gemm", "--shape", "m=64,n=256,k=256")
EVIDENCE = {"tuned_ns": 81230.0, "default_ns": 95410.0, "ratio": 0.8514, "ratio_low": 0.8322, "ratio_high": 0.8711}


def write_machine(file: Path, measured: dict[str, Any], number: int, entries: int) -> None:
    """Machine 0 is this one."""
    hardware = measured["hardware"] | ({"name": f"CPU {number}", "microarchitecture": f"V-{number}"} if number else {})
    problem = {key: measured[key] for key in ("op", "dtype", "attributes", "threads", "cache")}
    entry = {"config": measured["config"], "revision": 1, "evidence": EVIDENCE}
    stored = [entry | {"problem": problem | {"shape": {"m": 64 + m, "n": 256, "k": 256}}} for m in range(entries)]
    file.write_text(json.dumps({"format": 1, "devices": [{"hardware": hardware, "entries": stored}]}))


def measure(command: list[str | Path], repeats: int) -> str:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"failed: {command[:3]}")
        seconds.append(time.perf_counter() - start)
    return f"{statistics.median(seconds):6.2f} s {usage.ru_maxrss / 1024:6.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tftune", type=Path, default=Path(__file__).resolve().parents[1] / "build/tftune")
    parser.add_argument("--machines", type=int, default=100)
    parser.add_argument("--entries", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    measured = json.loads(subprocess.check_output([options.tftune, "bench", *GEMM, "--json"]))["results"][0]
    with tempfile.TemporaryDirectory() as folder:
        parts = [Path(folder, f"{number}.json") for number in range(options.machines)]
        for number, part in enumerate(parts):
            write_machine(part, measured, number, options.entries)
        fleet, own = Path(folder, "fleet.json"), Path(folder, "own.json")
        steps: dict[str, list[str | Path]] = {
            "merge": ["merge", *parts, "-o", fleet],
            "load and look up": ["explain", fleet, *GEMM],
            "check": ["check", fleet],
            "extract": ["extract", fleet, "-o", own],
            "load the extract": ["explain", own, *GEMM],
            "diff": ["diff", fleet, fleet],
        }
        for name, arguments in steps.items():
            repeats = 1 if name in ("merge", "diff") else options.repeats
            print(f"{name:18}{measure([options.tftune, 'profile', *arguments], repeats)}", flush=True)
        print(f"the profile has {fleet.stat().st_size / 2**20:.1f} MiB, the extract {own.stat().st_size / 2**20:.2f}")


if __name__ == "__main__":
    main()
