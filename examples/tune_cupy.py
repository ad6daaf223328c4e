"""Tunes the CUDA kernel of blur.cu through CuPy, stores the winner, and looks it up as a deployment would.

usage: python tune_cupy.py [PROFILE.json]
"""

import os
import sys
from pathlib import Path
from typing import Any

import cupy as cp

import tftune

Config = dict[str, Any]

SOURCE = Path(__file__).with_name("blur.cu").read_text()
SPACE = {
    "THREADS_X": [16, 32, 64, 128, 256],
    "THREADS_Y": [1, 2, 4, 8, 16],
    "EACH_X": [1, 2, 4],
    "EACH_Y": [1, 2, 3, 4, 6, 8, 12, 16],
    "STAGED": [0, 1],
}
DEFAULT = {"THREADS_X": 32, "THREADS_Y": 8, "EACH_X": 1, "EACH_Y": 4, "STAGED": 1}


def fits(config: Config) -> bool:
    threads = config["THREADS_X"] * config["THREADS_Y"]
    tile_bytes = 4 * (config["THREADS_X"] * config["EACH_X"] + 6) * (config["THREADS_Y"] * config["EACH_Y"] + 6)
    return bool(32 <= threads <= 1024 and tile_bytes * config["STAGED"] <= 48 * 1024)


class Blur:
    def __init__(self, n: int) -> None:
        self.n = n
        self.image = cp.random.default_rng(0).random((n + 6, n + 6), cp.float32)
        self.out = cp.empty((n, n), cp.float32)
        self.expected = sum(self.image[y : y + n, x : x + n] for y in range(7) for x in range(7)) / 49
        self.kernels: dict[tuple[int, ...], Any] = {}

    def build(self, config: Config) -> None:
        kernel = cp.RawKernel(SOURCE, "blur", options=tuple(f"-D{name}={config[name]}" for name in SPACE))
        kernel.compile()
        self.kernels[tuple(config[name] for name in SPACE)] = kernel

    def run(self, config: Config) -> None:
        """It returns once the kernel is launched."""
        block = config["THREADS_X"], config["THREADS_Y"]
        grid = -(-self.n // (block[0] * config["EACH_X"])), -(-self.n // (block[1] * config["EACH_Y"]))
        self.kernels[tuple(config[name] for name in SPACE)](grid, block, (self.out, self.image, cp.int32(self.n)))

    def check(self, config: Config) -> bool:
        self.out.fill(cp.nan)  # What an earlier config left must not pass for this one's result.
        self.run(config)
        return bool(cp.allclose(self.out, self.expected, rtol=1e-5))

    def tune(self, jobs: int, **options: Any) -> tftune.TuneResult:
        return tftune.tune(
            "blur",
            SPACE,
            default=DEFAULT,
            constraint=fits,
            build=self.build,
            run=self.run,
            check=self.check,
            device="cuda:0",
            shape={"n": self.n},
            jobs=jobs,
            **options,
        )


if __name__ == "__main__":
    profile = sys.argv[1] if len(sys.argv) > 1 else "blur.json"
    print(Blur(4096).tune(jobs=min(len(os.sched_getaffinity(0)), 8), budget="10s", output=profile).summary())
    choice = tftune.Context(profile).lookup("blur", {"n": 4096}, space=SPACE, device="cuda:0")
    print(f"n=4096 gets {choice} ({choice.source})")
