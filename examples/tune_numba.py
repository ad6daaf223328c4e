"""Tunes the tiles of a Numba kernel, stores the winner, and looks it up as a deployment would.

usage: python tune_numba.py [PROFILE.json]
"""

import sys
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

import tftune

Matrix = NDArray[np.float32]


@numba.njit
def symmetrize(a: Matrix, out: Matrix, rows: int, columns: int) -> None:
    """out = a + a.T, a tile at a time."""
    n = len(a)
    for top in range(0, n, rows):
        for left in range(0, n, columns):
            for i in range(top, min(top + rows, n)):
                for j in range(left, min(left + columns, n)):
                    out[i, j] = a[i, j] + a[j, i]


profile = sys.argv[1] if len(sys.argv) > 1 else "symmetrize.json"
n = 1024
a = np.random.default_rng(0).standard_normal((n, n), np.float32)
out = np.empty_like(a)
expected = a + a.T
space = {"rows": [1, 4, 16, 64, 256], "columns": [4, 8, 16, 64, 256, 1024]}


def run(config: dict[str, Any]) -> None:
    symmetrize(a, out, config["rows"], config["columns"])


def check(config: dict[str, Any]) -> bool:
    out.fill(np.nan)  # What an earlier config left must not pass for this one's result.
    run(config)
    return np.array_equal(out, expected)


symmetrize(a, out, n, n)  # Compiles it.
result = tftune.tune(
    "symmetrize",
    space,
    run=run,
    check=check,
    constraint=lambda config: config["rows"] * config["columns"] <= 16384,
    default={"rows": 1, "columns": 1024},  # The plain loops.
    budget=5,
    shape={"n": n},
    output=profile,
)
print(f"{result.best}: {result.cost / 1e6:.2f} ms, {result.default_cost / result.cost:.1f} times as fast as untiled")

choice = tftune.Context(profile).lookup("symmetrize", {"n": n}, space=space)
print(f"n={n} gets {choice} ({choice.source})")
