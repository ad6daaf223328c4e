"""The host's time for a launch whose config is known, through triton.autotune and through tftune's.

The kernel under both does nothing, so this is the decorators' own time. It needs no GPU: set TRITON_INTERPRET=1, which
leaves out one call for the current device.
"""

import os
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
from triton_kernels import CASES

import tftune

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

case = CASES["matmul"]
launch = case.launch("cuda" if torch.cuda.is_available() else "cpu", 64, 64, 64)
configs = [triton.Config({"BM": 64, "BN": 64, "BK": 32, "GROUP": group}) for group in (1, 8)]
options: dict[str, Any] = {"configs": configs, "key": case.key, "do_bench": lambda call, quantiles: [1.0] * 3}
tuners = {"triton": triton.autotune(**options)(case.kernel), "tftune": tftune.triton.autotune(**options)(case.kernel)}
with tempfile.TemporaryDirectory() as folder:
    os.environ.update(TFTUNE_PROFILE=str(Path(folder, "profile.json")), XDG_CACHE_HOME=folder)
    for tuner in tuners.values():
        tuner[launch.grid](*launch.arguments)
case.kernel.run = lambda *args, **kwargs: None


def microseconds(tuner: Any) -> float:
    return timeit.timeit(lambda: tuner[launch.grid](*launch.arguments), number=2000) / 2000 * 1e6


times = interleave({name: partial(microseconds, tuner) for name, tuner in tuners.items()}, 50)
for name in tuners:
    print(f"{name}: {statistics.median(times[name]):.2f} us")
print(f"tftune / triton: {Ratio.paired(times['tftune'], times['triton']):.2f}")
