"""Compares tftune.triton.autotune with an exhaustive search and with triton.autotune, and prints a Markdown table.

Every search starts with no compiled kernel and no history. The exhaustive one is tftune's own without a limit, so it
compiles in parallel too. It compiles a kernel's configs only once, and that time counts for each shape. All winners are
then checked against PyTorch and timed in turns with triton.testing.do_bench, which flushes L2.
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

import tftune


def config_of(settings: Meta) -> triton.Config:
    options = {name: value for name, value in settings.items() if name.startswith("num_")}
    return triton.Config({name: value for name, value in settings.items() if name not in options}, **options)


class Comparison:
    def __init__(self, case: Case, scratch: Path) -> None:
        self.case, self.scratch = case, scratch
        self.compile_seconds: dict[int, float] = {}

    def search(
        self, decorator: Callable[[Any], Any], launch: Launch, compiled: Path | None = None
    ) -> tuple[Any, float]:
        """The tuner after its first launch, and the seconds that this took."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        os.environ.update(TFTUNE_PROFILE=str(folder / "profile.json"), XDG_CACHE_HOME=str(folder))
        triton.knobs.cache.dir = str(compiled or folder)
        tuner = decorator(triton.jit(self.case.kernel.fn))
        start = time.monotonic()
        tuner[launch.grid](*launch.arguments)
        torch.cuda.synchronize()
        return tuner, time.monotonic() - start

    def ours(self, **limits: Any) -> Any:
        case = self.case
        options: dict[str, Any] = {"space": case.space, "constraint": case.constraint, "default": case.settings()[0]}
        return tftune.triton.autotune(key=case.key, reset_to_zero=case.zeroed, **options | limits)

    def microseconds(self, launch: Launch, configs: list[triton.Config]) -> list[float]:
        def run(config: triton.Config) -> Callable[[], object]:
            return lambda: self.case.kernel[launch.grid](*launch.arguments, **config.all_kwargs())

        expected = launch.expected()
        for config in configs:
            launch.out.fill_(0 if self.case.zeroed else torch.nan)
            run(config)()
            torch.testing.assert_close(launch.out.float(), expected, rtol=0.02, atol=0.02 * float(expected.std()))
        rounds = [[triton.testing.do_bench(run(one), 2, 15, return_mode="median") for one in configs] for _ in range(7)]
        return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]

    def row(self, shape: tuple[int, ...]) -> tuple[str, float, float]:
        case, launch = self.case, self.case.launch("cuda", *shape)
        whole, whole_seconds = self.search(self.ours(max_evaluations=10**6), launch, self.scratch / "compiled")
        assert whole.result.exhaustive
        # Only a constant of the kernel, such as attention's width, makes Triton compile the configs again.
        constant = shape[-1] if case.key[-1].isupper() else 0
        whole_seconds = max(whole_seconds, self.compile_seconds.setdefault(constant, whole_seconds))
        listed = triton.autotune([config_of(one) for one in case.settings()], case.key, reset_to_zero=case.zeroed)
        theirs, their_seconds = self.search(listed, launch)
        tenth, tenth_seconds = self.search(self.ours(budget=whole_seconds / 10), launch)
        same, same_seconds = self.search(self.ours(budget=their_seconds), launch)
        times = self.microseconds(launch, [tuner.best_config for tuner in (whole, theirs, tenth, same)])
        share, gain = min(times) / times[2], times[1] / times[3]
        cells = [
            f"{case.kernel.__name__} {'x'.join(map(str, shape))}",
            f"{min(times):.1f} us, of {len(whole.result.history)} in {whole_seconds:.0f} s",
            f"{share:.3f}, of {len(tenth.result.history)} in {tenth_seconds:.1f} s",
            f"{min(times) / times[1]:.3f} in {their_seconds:.1f} s",
            f"{gain:.3f}, of {len(same.result.history)} in {same_seconds:.1f} s",
        ]
        return f"| {' | '.join(cells)} |", share, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--shapes", type=int, default=5, help="how many of each kernel's shapes")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}\n")
    print("| Problem | The optimum | tftune's share in a tenth of that | triton.autotune's share | tftune over it |")
    print("|---|---|---|---|---|")
    shares, gains = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.kernels:
            comparison = Comparison(CASES[name], Path(scratch))
            # What a process does only once, such as starting the drivers, counts for no search.
            comparison.search(comparison.ours(max_evaluations=2), CASES[name].launch("cuda", *CASES[name].shapes[0]))
            for shape in CASES[name].shapes[: arguments.shapes]:
                line, share, gain = comparison.row(shape)
                print(line, flush=True)
                shares.append(share)
                gains.append(gain)
    for what, ratios in (("Share of the optimum", shares), ("Over triton.autotune", gains)):
        print(f"\n{what}: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
