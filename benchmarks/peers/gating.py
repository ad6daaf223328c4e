"""What the scripts that measure the gate share."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sides import Json

# Copies 64 MiB over and over, in bursts: it takes a core, the shared cache and memory bandwidth, and then lets go.
NEIGHBOUR = """
import random, time
source, target = bytearray(1 << 26), bytearray(1 << 26)
while True:
    end = time.monotonic() + random.uniform(0.05, 1)
    while time.monotonic() < end:
        target[:] = source
    time.sleep(random.uniform(0, 0.25))
"""


@contextmanager
def neighbours(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def report_of(command: Sequence[str | Path], folder: Path | None = None, **environment: str) -> Json:
    """The JSON of a tftune command. Any verdict is a result, and anything else ends the script."""
    done = subprocess.run(
        [*command, "--json"], cwd=folder, env=os.environ | environment, capture_output=True, check=False
    )
    if done.returncode not in {0, 1, 3}:
        sys.exit(done.stderr.decode())
    report: Json = json.loads(done.stdout)
    return report


def verdict_on(report: Json, slowed: str) -> str:
    """The gate's verdict, or "misplaced" if it blames only other benchmarks than the one that was slowed."""
    blamed = {result["name"] for result in report["results"] if result["verdict"] in {"regression", "wrong"}}
    return "misplaced" if slowed and blamed and slowed not in blamed else str(report["verdict"])


def tally(verdicts: Sequence[str]) -> str:
    """As four cells of a table."""
    return " | ".join(str(verdicts.count(one)) for one in ("pass", "inconclusive", "regression", "misplaced"))
