"""The two tests that the benchmarks of llama.cpp's speed run, and their table."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from rounds import Ratio

PROMPT, GENERATED = 512, 32


class Speeds(NamedTuple):
    """In tokens a second."""

    prompt: float
    generation: float


def print_heading(labels: list[str]) -> None:
    cells = [*labels, "Side", "Over", "Prompt, tokens/s", "Ratio", "Generation, tokens/s", "Ratio"]
    print("|", " | ".join(cells), "|", flush=True)


def print_row(labels: list[str], samples: Mapping[str, list[Speeds]], side: str, base: str) -> None:
    cells = [*labels, side, base]
    for test in range(len(Speeds._fields)):
        over, under = ([speeds[test] for speeds in samples[name]] for name in (side, base))
        cells += [f"{statistics.median(over):.1f}", f"{Ratio.paired(over, under):.2f}"]
    print("|", " | ".join(cells), "|", flush=True)
