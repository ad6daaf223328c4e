"""Tunes problems with the tftune executable, and times the tuned configs against peers."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sides import Json, Side, WorkerError

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

OURS = "tftune"
LIMIT = "bandwidth"
ROUNDS_PER_ALLOCATION = 9

Times = dict[str, list[float]]


@dataclass
class Peer:
    side: Side
    variants: Sequence[str]


@dataclass
class Result:
    times: Times

    def median_ns(self, name: str) -> float:
        return statistics.median(self.times[name])

    def over(self, name: str) -> float:
        """How many times as fast as `name` tftune is."""
        return Ratio.paired(self.times[name], self.times[OURS]).estimate


@dataclass
class Arena:
    tftune: Path
    profile: Path
    threads: int
    seconds_per_problem: float
    allocations: int

    def __post_init__(self) -> None:
        self.worker = Side(OURS, [str(self.tftune), "worker"])

    def run(self, *arguments: str) -> Json:
        command = [str(self.tftune), *arguments, "--json", f"--threads={self.threads}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise WorkerError(f"tftune {arguments[0]} failed: {done.stderr}")
        report: Json = json.loads(done.stdout)
        return report

    def tune(self, selectors: Sequence[str], profile: Path | None = None) -> None:
        problems = len(self.run("tune", "--dry-run", *selectors)["problems"])
        print(f"problems to tune: {problems}", file=sys.stderr)
        self.run("tune", *selectors, f"--budget={problems * self.seconds_per_problem}", f"-o{profile or self.profile}")

    def choices(self, selectors: Sequence[str], profile: Path | None = None) -> list[Json]:
        """Each selected problem with the config that the library would run."""
        results: list[Json] = self.run("profile", "explain", str(profile or self.profile), *selectors)["results"]
        return results

    def compare(self, choice: Json, peers: Sequence[Peer], parts: Sequence[int] = (), *, limit: bool = False) -> Result:
        """Every side is checked, each peer runs its fastest variant, and all allocate anew between blocks of rounds."""
        times: Times = {}
        samplers: dict[str, Callable[[], float]] = {OURS: partial(self.worker.sample, choice["config"])}
        for _ in range(self.allocations):
            opening = {"open": choice, "parts": list(parts)}
            self.worker.ask(opening)
            self.worker.ask({"check": choice["config"]})
            if limit and LIMIT not in samplers:
                probes = self.worker.ask({"probes": True})["probes"]
                probing = {str(index): partial(self.worker.probe, index) for index in range(probes)}
                samplers[LIMIT] = _fastest(probing)
            for peer in peers:
                peer.side.ask(opening)
                if peer.side.name not in samplers:
                    samplers[peer.side.name] = _best_variant(peer)
            for name, samples in interleave(samplers, ROUNDS_PER_ALLOCATION).items():
                times.setdefault(name, []).extend(samples)
        for side in (self.worker, *(peer.side for peer in peers)):
            side.ask({"close": True})
        return Result(times)


def _best_variant(peer: Peer) -> Callable[[], float]:
    for variant in peer.variants:
        peer.side.ask({"check": {"variant": variant}})
    return _fastest({variant: partial(peer.side.sample, {"variant": variant}) for variant in peer.variants})


def _fastest(samplers: Mapping[str, Callable[[], float]]) -> Callable[[], float]:
    """By each one's better of two samples."""
    if len(samplers) == 1:
        return next(iter(samplers.values()))
    times = interleave(samplers, 2)
    return samplers[min(times, key=lambda name: min(times[name]))]
