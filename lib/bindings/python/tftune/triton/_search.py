"""Tunes one launch of a Triton kernel with tftune.tune."""

import contextlib
import dataclasses
import functools
import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import triton
from triton.errors import TritonError
from triton.runtime import driver

from .._context import Context
from .._knobs import Config
from .._tuning import TuneResult, tune
from ._builds import BuildError, Builds
from ._compilers import compilers
from ._kernel import Launch
from ._trial import OUT_OF_MEMORY, Trial, with_trial

_T = TypeVar("_T")

# More compilers would only make a search with a budget guess further ahead of its results.
_MOST_USUAL_JOBS = 16

# A search that will try every config asks for this many builds at once, so that no compiler waits for it.
_MOST_QUEUED_BUILDS = 256

# So many of a library's configs have a say in whether an output depends on the config.
_MOST_VOTERS = 32


@functools.cache
def _usual_jobs() -> int:
    """OMP_NUM_THREADS, which torchrun sets to 1, does not limit a context that asks for more."""
    return max(Context(threads=_MOST_USUAL_JOBS, use_profile=False).threads, 2)


def first_time(times: Any) -> float:
    """Of what a `do_bench` returns."""
    return float(times[0] if isinstance(times, list | tuple) else times)


class _Stop(BaseException):
    """Ends tftune.tune, which would blame an Exception on the config. With no cause, the search starts again."""


class Search:
    def __init__(self, launch: Launch, where: dict[str, Any], backend: str | None) -> None:
        """`where` has the arguments of tftune.tune that name the entry. The interpreter is no backend."""
        self._of, self._where, self._backend = launch, where, backend
        self._tuner, self._knobs, self._limits = launch.kernel.tuner, launch.knobs, launch.kernel.limits
        self._vouched, self._tolerance = launch.kernel.vouched, self._limits.tolerance
        self._jobs = self._limits.jobs or _usual_jobs()
        self._wrong: Counter[str] = Counter()
        self._checks = True
        self._builds: Builds | None = None
        self._configs: dict[tuple[Any, ...], triton.Config] = {}
        self.default = self._knobs.defaults[0]  # Or the config that stands in for it.
        self._start_clock()

    def _start_clock(self) -> None:
        self._deadline = None if self._limits.budget is None else time.monotonic() + self._limits.budget
        if self._builds is not None:
            self._builds.deadline = self._deadline

    def _build(self, row: Config, needed: bool = False) -> None:
        if self._builds is not None:
            self._builds.build(row, self._knobs.config_of(row), needed)

    def _ready(self, row: Config) -> triton.Config:
        """Compiled in another process, where the compiler may crash or never end."""
        if (key := tuple(sorted(row.items()))) not in self._configs:
            if triton.knobs.autotuning.print:
                print(f"Autotuning kernel {self._tuner.base_fn.__name__} with config {self._knobs.config_of(row)}")
            self._build(row, needed=True)
            self._configs[key] = self._knobs.config_of(row)
        return self._configs[key]

    def _defaults(self, proposed: Config) -> Iterator[triton.Config]:
        for row in (*self._knobs.defaults, proposed):
            with contextlib.suppress(BuildError):
                config, self.default = self._ready(row), row
                yield config

    def _learn(self, proposed: Config) -> None:
        """It waits for the first launch, so that the other configs compile meanwhile."""
        try:
            self._checks = self._trial.learn(self._defaults(proposed), self._tolerance).checks
        except TritonError:
            raise  # The search proposes another config to stand in.
        except Exception as error:
            raise _Stop from error
        if self._trial.workspace.tight:
            self._start_clock()  # Copies on the host are slow, and may have taken all of the budget.
        if self._trial.workspace.tight or not self._checks:
            raise _Stop from None

    def _setup(self, row: Config) -> None:
        if self._trial.reference is None:
            self._learn(row)
        self._ready(row)
        self._trial.workspace.restore_outputs()
        self._trial.reset_to_zero()

    def _launch(self, row: Config) -> None:
        self._trial.launch(self._ready(row))

    def _measure(self, row: Config) -> float:
        def call() -> None:
            self._setup(row)
            self._launch(row)

        if self._tuner._do_bench is not None or self._backend is not None:
            return 1e6 * first_time(self._tuner.do_bench(call, quantiles=(0.5, 0.2, 0.8)))
        started = time.perf_counter_ns()  # Triton has no clock for its interpreter.
        call()
        return time.perf_counter_ns() - started

    def _varying_outputs(self) -> list[str]:
        """Those that differ from the default's under at least half of the configs, as partial sums do."""
        rows, wrong = self._knobs.defaults, []
        for row in rows[:: math.ceil(len(rows) / _MOST_VOTERS)]:
            with contextlib.suppress(BuildError, TritonError):
                wrong.append(set(self._trial.wrong_outputs(self._ready(row))))
        return [name for name in set().union(*wrong) if 2 * sum(name in one for one in wrong) >= len(wrong)]

    def _check(self, row: Config) -> bool:
        wrong = self._trial.wrong_outputs(self._ready(row))
        # Nobody can give a library's kernel a tolerance, and its first config may be the odd one.
        if wrong and self._vouched and self._tolerance is None:
            self._tolerance = dict.fromkeys(self._varying_outputs(), math.inf)
            if self._tolerance:
                self._trial.reference = None
                raise _Stop from None
        self._wrong.update(wrong)
        return not wrong

    def _blameless(self, callback: Callable[[Config], _T]) -> Callable[[Config], _T]:
        def call(row: Config) -> _T:
            try:
                return callback(row)
            except OUT_OF_MEMORY as error:
                raise _Stop from error
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # They would keep the copies alive.
                raise
            except (KeyboardInterrupt, SystemExit):
                if self._builds is not None:
                    self._builds.deadline = 0  # The search waits for its builds before it ends.
                raise

        return call

    def _tune(self, **options: Any) -> TuneResult:
        return tune(
            space=self._knobs.values,
            default=self._knobs.defaults[0],
            constraint=self._knobs.allows,
            max_evaluations=self._limits.max_evaluations,
            **self._where | options,
        )

    def _tune_on_trial(self, **timing: Any) -> TuneResult:
        if self._builds is not None:
            queued = min(len(self._knobs.defaults), _MOST_QUEUED_BUILDS) if self._vouched else self._jobs
            timing |= {"build": self._build, "jobs": queued}
        return self._tune(
            setup=self._blameless(self._setup),
            check=self._blameless(self._check) if self._checks else None,
            # Copying and forking have spent some of it. However little is left, the default is measured.
            budget=None if self._deadline is None else max(self._deadline - time.monotonic(), 1e-3),
            **timing,
        )

    def _tune_with_best_clock(self) -> TuneResult:
        # Libraries give a do_bench that wraps Triton's, which takes an eighth of a second for each config.
        if self._where["device"] != "cpu" and (self._vouched or self._tuner._do_bench is None):
            stream = driver.active.get_current_stream(driver.active.get_current_device())
            # PyTorch's cache may hold the memory that flushing L2 needs. Triton's clock takes it from there.
            with contextlib.suppress(MemoryError):
                return self._tune_on_trial(run=self._blameless(self._launch), cache="cold", stream=stream)
        return self._tune_on_trial(measure=self._blameless(self._measure))

    def _run_on(self, trial: Trial) -> TuneResult:
        self._trial = trial
        while True:
            try:
                return self._tune_with_best_clock()
            except _Stop as stop:
                if stop.__cause__ is not None:
                    raise stop.__cause__ from None

    def run(self) -> TuneResult:
        with contextlib.ExitStack() as stack:
            if self._backend == "cuda":
                configs = math.prod(map(len, self._knobs.values.values()))
                stack.enter_context(compilers.lent(self._of.functions(), self._jobs, wanted=configs))
                self._builds = Builds(self._of.kernel.jitted, self._of.warm_up, self._deadline)
                stack.enter_context(self._builds.intercepting())
            return dataclasses.replace(with_trial(self._of, self._run_on), _in_nanoseconds=True)

    def store(self, timings: Mapping[triton.Config, Any]) -> None:
        """An unchecked entry, from the times that Triton's tuner has measured."""
        self._tune(measure=lambda row: 1e6 * first_time(timings[self._knobs.config_of(row)]), fresh=True)

    def notes(self, result: TuneResult) -> list[str]:
        advice = "" if self._vouched else ". If it may, give it a larger tolerance, as in tolerance={{{!r}: math.inf}}"
        notes = [
            f"{count} of the fastest configs were dropped, since `{name}` differed from the default's"
            + advice.format(name)
            for name, count in self._wrong.items()
        ]
        if len(result.history) == 1 and not result.exhaustive:
            notes.append("the limits left room only for the default. Raise them, and run with TFTUNE_AUTOTUNE=all")
        return notes
