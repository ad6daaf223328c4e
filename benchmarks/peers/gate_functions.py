"""Plants the regressions of benchmarks/gate/planted, and counts how often the gate names the changed function first."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from gating import report_of

PLANTED = Path(__file__).resolve().parents[1] / "gate/planted"
CARGO = """CARGO_PROFILE_RELEASE_DEBUG={debug} cargo build --quiet --release --features criterion \
--target-dir ../target --config 'source.crates-io.replace-with="debian"' \
--config 'source.debian.directory="/usr/share/cargo/registry"'"""


class Suite(NamedTuple):
    source: str
    build: str
    command: str


SUITES = {
    "cpp": Suite("work.cpp", "c++ -O2 -g{debug} work.cpp -lbenchmark -o work", "./work"),
    "rust": Suite("work.rs", "rustc --edition 2021 -C opt-level=3 -C debuginfo={debug} work.rs", "./work"),
    "go": Suite("work_test.go", "echo module work >go.mod", "go test -bench ."),
    "criterion": Suite("work.rs", f"{CARGO} && cp ../target/release/work .", "./work"),
}


def built(suite: Suite, folder: Path, source: str, debug: int) -> str:
    """The command that runs the suite with this source."""
    folder.mkdir(parents=True)
    shutil.copy(PLANTED / "Cargo.toml", folder)
    (folder / suite.source).write_text(source)
    subprocess.run(suite.build.format(debug=debug), shell=True, cwd=folder, check=True)
    return f"cd {folder.name} && {suite.command}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, default=["cpp", "rust", "go"], help="criterion takes about ten minutes"
    )
    parser.add_argument("--debug", type=int, choices=[0, 1, 2], default=2, help="the level of C++'s and Rust's -g")
    parser.add_argument("--only", default="", help="a pattern for the changed functions")
    arguments = parser.parse_args()
    gate = [arguments.build.resolve() / "tftune", "gate", "--under-load", "--budget=120s"]
    changes = tomllib.loads((PLANTED / "changes.toml").read_text())
    print("| Suite | Changed function | Change | Slowdown | Named first | Note |\n|---|---|---|--:|---|---|")
    totals = []
    for name in arguments.suites:
        suite = SUITES[name]
        source = (PLANTED / suite.source).read_text()
        hits = []
        with tempfile.TemporaryDirectory() as scratch:
            baseline = built(suite, Path(scratch, "baseline"), source, arguments.debug)
            for function, (kind, old, new) in changes[suite.source].items():
                if source.count(old) != 1:
                    sys.exit(f"{suite.source} must have this text once: {old}")
                if not re.search(arguments.only, function):
                    continue
                candidate = built(suite, Path(scratch, function), source.replace(old, new), arguments.debug)
                result = report_of([*gate, "--baseline-cmd", baseline, "--cmd", candidate], Path(scratch))["results"][0]
                first = result["functions"][0]["name"] if "functions" in result else ""
                hits.append(function in re.findall(r"\w+", first))
                slowdown = f"{result['ratio'] - 1:.0%}" if result["verdict"] == "regression" else result["verdict"]
                cells = (name, function, kind, slowdown, first if hits[-1] else f"**{first or 'none'}**")
                print(f"| {' | '.join(cells)} | {result.get('functions_note', '')} |", flush=True)
        totals.append(f"{name} {sum(hits)} of {len(hits)}")
    print(f"\nThe changed function came first: {', '.join(totals)}")


if __name__ == "__main__":
    main()
