"""Four benchmarks to measure the gate, each COPIES times. A call is 100 units of work, or UNITS if SLOWED names it."""

import json
import os
import random
import re
from collections.abc import Callable
from typing import Any

import pytest

NUMBERS = random.Random(1).sample(range(10**6), 100)
TEXT = json.dumps(NUMBERS)
UNITS: dict[str, Callable[[], object]] = {
    "loop": lambda: sum(number * number for number in NUMBERS),
    "sort": lambda: sorted(NUMBERS),
    "parse": lambda: json.loads(TEXT),
    "search": lambda: re.findall(r"\d+", TEXT),
}


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize("copy", range(int(os.environ.get("COPIES", "1"))))
def test(benchmark: Any, name: str, copy: int) -> None:
    slowed = os.environ.get("SLOWED") == f"python_suite.py::test[{copy}-{name}]"
    units = int(os.environ.get("UNITS", "103")) if slowed else 100
    assert benchmark(lambda: [UNITS[name]() and 1 for _ in range(units)]) == [1] * units
