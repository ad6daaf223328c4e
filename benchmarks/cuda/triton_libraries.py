"""Compares `tftune run` with Triton's own tuner on layers of flash-linear-attention and Liger, on an NVIDIA GPU.

    pip install flash-linear-attention liger-kernel transformers
    python benchmarks/cuda/triton_libraries.py FOLDER

Each side's first step runs in a process of its own, from empty caches. A side whose result is in the folder is kept.
Later steps run here, in interleaved rounds, with each side's configs put into the libraries' tuners in turn.
"""

import argparse
import functools
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton_layers
from torch.profiler import ProfilerActivity, profile

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave


def first_step(folder: Path, side: str, prefix: list[str], layers: list[str], **variables: str) -> dict[str, Any]:
    result, cache = folder / f"{side}.pt", folder / side
    if not result.exists():
        print(f"== {side}", flush=True)
        shutil.rmtree(cache, ignore_errors=True)
        variables |= {"TRITON_CACHE_DIR": str(cache / "triton"), "XDG_CACHE_HOME": str(cache)}
        command = [*prefix, sys.executable, triton_layers.__file__, str(result), *layers]
        subprocess.run(command, env=os.environ | variables, check=True)
    binaries = len(list(cache.glob("triton/*/*.cubin")))
    return dict(torch.load(result, weights_only=False), binaries=binaries)


def error_of(outputs: list[Any], references: list[Any]) -> float:
    """The measure of flash-linear-attention's tests: the error's root mean square over the reference's."""
    pairs = zip(outputs, references, strict=True)
    errors = [(one.double() - other.double()).norm() / other.double().norm() for one, other in pairs]
    return float(torch.stack(errors).nan_to_num(math.inf).max())


def gpu_seconds(step: Callable[[], object]) -> float:
    """The kernels' own times, added up, so that gaps which the host leaves do not count."""
    with profile(activities=[ProfilerActivity.CUDA]) as events:
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    return float(sum(event.device_time_total for event in events.key_averages())) / 3e6


def launch_seconds(step: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def later_steps(folder: Path, sides: dict[str, dict[str, Any]], layers: list[str], rounds: int) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton/triton")  # It has every config.
    tuners = triton_layers.autotuners()

    def sample(side: str, clock: Callable[[Any], float], step: Callable[[], object]) -> float:
        for name, chosen in sides[side]["chosen"].items():
            configs = tuners[name].configs
            tuners[name].cache = {
                key: next(one for one in configs if one.all_kwargs() == settings) for key, settings in chosen.items()
            }
        step()
        return clock(step)

    print(f"\nLater steps, tftune's time over Triton's\n{'':10} {'GPU':>30} {'launching':>30}")
    for layer in layers:
        step, cells = triton_layers.step_of(layer), []
        for clock in (gpu_seconds, launch_seconds):
            times = interleave({side: functools.partial(sample, side, clock, step) for side in sides}, rounds)
            ratio = Ratio.paired(times["tuning"], times["triton"])
            cells.append(f"{ratio:.3f} of {1e3 * statistics.median(times['triton']):5.2f} ms")
        print(f"{layer:10}", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tftune", default="tftune", help="the executable")
    parser.add_argument("--layers", nargs="+", choices=triton_layers.LAYERS, default=list(triton_layers.LAYERS))
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()
    folder, layers = arguments.folder.resolve(), arguments.layers
    folder.mkdir(exist_ok=True)
    if not (folder / "tuning.pt").exists():
        (folder / "profile.json").unlink(missing_ok=True)
    run = [arguments.tftune, "run", "--explain", "--profile", str(folder / "profile.json"), "--"]
    sides = {
        "tuning": first_step(folder, "tuning", run, layers),
        "shipped": first_step(folder, "shipped", run, layers, TFTUNE_AUTOTUNE="off"),
        "triton": first_step(folder, "triton", [], layers),
    }
    print(f"\nFirst step, seconds\n{'':10} {'tuning':>8} {'shipped':>8} {'Triton':>8} {'speed-up':>8} {'error':>8}")
    for layer in layers:
        seconds = [side["seconds"][layer] for side in sides.values()]
        error = max(error_of(side["outputs"][layer], sides["triton"]["outputs"][layer]) for side in sides.values())
        print(f"{layer:10}", *(f"{one:8.1f}" for one in (*seconds, seconds[2] / seconds[0])), f"{error:8.1e}")
    seconds = [sum(side["seconds"][layer] for layer in layers) for side in sides.values()]
    print(f"{'all':10}", *(f"{one:8.1f}" for one in (*seconds, seconds[2] / seconds[0])))
    print(f"{'binaries':10}", *(f"{side['binaries']:8}" for side in sides.values()))
    print(
        "The shipped profile gives the configs that were tuned:",
        sides.pop("shipped")["chosen"] == sides["tuning"]["chosen"],
    )
    later_steps(folder, sides, layers, arguments.rounds)


if __name__ == "__main__":
    main()
