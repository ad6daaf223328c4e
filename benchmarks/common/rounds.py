"""Interleaved rounds, and the ratios that come from them. Every comparison in benchmarks/ uses these."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

Name = TypeVar("Name")
Sample = TypeVar("Sample")


def interleave(sides: Mapping[Name, Callable[[], Sample]], rounds: int) -> dict[Name, list[Sample]]:
    """Each side's sample in each round. A round takes the sides in random order, so that drift favours none."""
    samples: dict[Name, list[Sample]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name in random.sample(list(sides), len(sides)):
            samples[name].append(sides[name]())
    return samples


@dataclass
class Ratio:
    """The median of some ratios, and its 95% interval. Of fewer than six, that is their range, and covers less."""

    estimate: float = 1
    low: float = 1
    high: float = 1

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Self:
        """The sign test's interval, which holds however the ratios are distributed."""
        ordered, count = sorted(ratios), len(ratios)
        outside = 0
        while 40 * sum(math.comb(count, below) for below in range(outside + 2)) <= 2**count:
            outside += 1
        return cls(statistics.median(ordered), ordered[outside], ordered[-1 - outside])

    @classmethod
    def paired(cls, over: Sequence[float], under: Sequence[float]) -> Self:
        """Of two sides' samples, round by round."""
        return cls.of([one / other for one, other in zip(over, under, strict=True)])

    def __format__(self, spec: str) -> str:
        return f"{self.estimate:{spec}} ({self.low:{spec}}-{self.high:{spec}})"
