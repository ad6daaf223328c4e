"""How long a search takes to start, for each of a library's 300 kernels, on an NVIDIA GPU.

The kernels are one function, so only the first really compiles. The start lasts from the program's launch to the first
trial, and includes the profile, the copies of the tensors and the round trip to a compiler.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import tftune

KERNELS = 300


def double(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, 2 * tl.load(x + index, index < n), index < n)


def times_of(kernel: Any, n: int) -> tuple[float, float]:
    x, launches = torch.randn(n, device="cuda"), []

    def grid(meta: dict[str, int]) -> tuple[int]:
        launches.append(time.perf_counter())
        return (triton.cdiv(n, meta["BLOCK"]),)

    started = time.perf_counter()
    kernel[grid](x, torch.empty_like(x), n)
    return launches[0] - started, launches[-1] - started


configs = [triton.Config({"BLOCK": 64 << shift}) for shift in range(4)]
kernels = [triton.autotune(configs, ["n"])(triton.jit(double)) for _ in range(KERNELS)]
with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_CACHE_HOME"] = folder
    account = tftune.triton.take_over(Path(folder, "profile.json"))
    first, *later = (times_of(kernel, 1024 * (1024 + place)) for place, kernel in enumerate(kernels))
print(account)
for name, at_first, times in zip(("start", "whole search"), first, zip(*later, strict=True), strict=True):
    print(f"{name}: {at_first:.3f} s at first, then {statistics.median(times):.3f} s, and at most {max(times):.3f} s")
