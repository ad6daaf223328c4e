"""Four benchmarks for measuring the gate. A call is 100 units of work, and 103 in the one that SLOWED names."""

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
def test(benchmark: Any, name: str) -> None:
    units = 103 if os.environ.get("SLOWED") == f"python_suite.py::test[{name}]" else 100
    assert benchmark(lambda: [UNITS[name]() and 1 for _ in range(units)]) == [1] * units
