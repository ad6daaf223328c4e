"""Compares tftune.triton.autotune with an exhaustive search and with triton.autotune, and prints a Markdown table.

triton_spaces.py makes the exhaustive search. Every search here starts with no compiled kernel and no history. The
winners and the exhaustive search's best few are then checked against PyTorch, and timed in turns by neither tuner.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
from triton_kernels import CASES, Case, Launch, Meta
from triton_spaces import milliseconds, read_space

import tftune

# The optimum is the fastest of the winners and of this many of the exhaustive search's best.
RECORDED_BEST = 4


def config_of(settings: Meta) -> triton.Config:
    options = {name: value for name, value in settings.items() if name.startswith("num_")}
    return triton.Config({name: value for name, value in settings.items() if name not in options}, **options)


class Comparison:
    def __init__(self, case: Case, spaces: Path, scratch: Path) -> None:
        self.case, self.spaces, self.scratch = case, spaces, scratch

    def search(self, decorator: Callable[[Any], Any], launch: Launch) -> tuple[Any, float]:
        """The tuner after its first launch, and the seconds that this took."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        os.environ.update(TFTUNE_PROFILE=str(folder / "profile.json"), XDG_CACHE_HOME=str(folder))
        triton.knobs.cache.dir = str(folder)
        tuner = decorator(triton.jit(self.case.kernel.fn))
        start = time.monotonic()
        tuner[launch.grid](*launch.arguments)
        torch.cuda.synchronize()
        return tuner, time.monotonic() - start

    def ours(self, **limits: Any) -> Any:
        case = self.case
        options: dict[str, Any] = {"space": case.space, "constraint": case.constraint, "default": case.settings()[0]}
        return tftune.triton.autotune(key=case.key, reset_to_zero=case.zeroed, **options | limits)

    def microseconds(self, launch: Launch, configs: list[Meta]) -> list[float]:
        distinct = list({str(config): config for config in configs}.values())
        expected = launch.expected()
        for config in distinct:
            launch.out.fill_(0 if self.case.zeroed else torch.nan)
            self.case.kernel[launch.grid](*launch.arguments, **config)
            torch.testing.assert_close(launch.out.float(), expected, rtol=0.02, atol=0.02 * float(expected.std()))
        times = milliseconds(self.case, launch, distinct, rounds=21, span_ms=8)
        return [1e3 * statistics.median(times[distinct.index(config)]) for config in configs]

    def row(self, shape: tuple[int, ...]) -> tuple[str, float, float]:
        case, launch = self.case, self.case.launch("cuda", *shape)
        recorded, whole_seconds = read_space(self.spaces, case, shape)
        listed = triton.autotune([config_of(one) for one in case.settings()], case.key, reset_to_zero=case.zeroed)
        theirs, their_seconds = self.search(listed, launch)
        tenth, tenth_seconds = self.search(self.ours(budget=whole_seconds / 10), launch)
        same, same_seconds = self.search(self.ours(budget=their_seconds), launch)
        winners = [{name: one.best_config.all_kwargs()[name] for name in case.space} for one in (theirs, tenth, same)]
        times = self.microseconds(launch, winners + recorded[:RECORDED_BEST])
        share, gain = min(times) / times[1], times[0] / times[2]
        cells = [
            f"{case.kernel.__name__} {'x'.join(map(str, shape))}",
            f"{min(times):.1f} us, of {len(recorded)} in {whole_seconds:.1f} s",
            f"{share:.3f}, of {len(tenth.result.history)} in {tenth_seconds:.1f} s",
            f"{min(times) / times[0]:.3f} in {their_seconds:.1f} s",
            f"{gain:.3f}, of {len(same.result.history)} in {same_seconds:.1f} s",
        ]
        return f"| {' | '.join(cells)} |", share, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", type=Path, help="the folder that triton_spaces.py wrote on this machine")
    parser.add_argument("kernels", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}\n")
    print("| Problem | The optimum | tftune's share in a tenth of that | triton.autotune's share | tftune over it |")
    print("|---|---|---|---|---|")
    shares, gains = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for case in (CASES[name] for name in arguments.kernels):
            comparison = Comparison(case, arguments.spaces, Path(scratch))
            # What a process does only once, such as starting the drivers, counts for no search.
            comparison.search(comparison.ours(max_evaluations=2), case.launch("cuda", *case.shapes[0]))
            for shape in case.shapes:
                line, share, gain = comparison.row(shape)
                print(line, flush=True)
                shares.append(share)
                gains.append(gain)
    for what, ratios in (("Share of the optimum", shares), ("Over triton.autotune", gains)):
        print(f"\n{what}: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
