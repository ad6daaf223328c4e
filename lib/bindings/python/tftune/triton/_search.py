"""Tunes one launch of a Triton kernel with tftune.tune."""

import contextlib
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import triton
from triton.errors import TritonError
from triton.runtime import driver

from .._knobs import Config
from .._tuning import TuneResult, tune
from ._compilers import BuildError, Compilers
from ._configs import Knobs
from ._reference import Tolerance
from ._trial import OUT_OF_MEMORY, Trial

_T = TypeVar("_T")


@dataclass(frozen=True)
class Limits:
    budget: float | None
    max_evaluations: int | None
    jobs: int
    tolerance: Tolerance


class _Stop(BaseException):
    """Ends tftune.tune, which would blame an Exception on the config. With no cause, the search starts again."""


class Search:
    def __init__(self, tuner: Any, knobs: Knobs, limits: Limits, where: dict[str, Any], backend: str | None) -> None:
        """`where` has the arguments of tftune.tune that name the entry. The interpreter is no backend."""
        self._tuner, self._knobs, self._limits, self._where, self._backend = tuner, knobs, limits, where, backend
        self._wrong: Counter[str] = Counter()
        self._checks = True
        self._compilers: Compilers | None = None
        self._configs: dict[tuple[Any, ...], triton.Config] = {}
        self.default = knobs.defaults[0]  # Or the config that stands in for it.
        self._start_clock()

    def _start_clock(self) -> None:
        self._deadline = None if self._limits.budget is None else time.monotonic() + self._limits.budget
        if self._compilers is not None:
            self._compilers.deadline = self._deadline

    def _compile(self, row: Config) -> None:
        self._trial.compile(self._knobs.config_of(row))

    def _ready(self, row: Config) -> triton.Config:
        """Compiled in another process, where the compiler may crash or never end."""
        if (key := tuple(sorted(row.items()))) not in self._configs:
            if triton.knobs.autotuning.print:
                print(f"Autotuning kernel {self._tuner.base_fn.__name__} with config {self._knobs.config_of(row)}")
            if self._compilers is not None:
                self._compilers.build(row, needed=True)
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
            self._checks = self._trial.learn(self._defaults(proposed), self._limits.tolerance).checks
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

        times = self._tuner.do_bench(call, quantiles=(0.5, 0.2, 0.8))
        return 1e6 * float(times[0] if isinstance(times, list | tuple) else times)

    def _check(self, row: Config) -> bool:
        wrong = self._trial.wrong_outputs(self._ready(row))
        self._wrong.update(wrong)
        return not wrong

    @staticmethod
    def _blameless(callback: Callable[[Config], _T]) -> Callable[[Config], _T]:
        def call(row: Config) -> _T:
            try:
                return callback(row)
            except OUT_OF_MEMORY as error:
                raise _Stop from error
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # They would keep the copies alive.
                raise

        return call

    def _tune(self, **timing: Any) -> TuneResult:
        if self._compilers is not None:
            timing |= {"build": self._compilers.build, "jobs": self._limits.jobs}
        return tune(
            space=self._knobs.values,
            default=self._knobs.defaults[0],
            constraint=self._knobs.allows,
            setup=self._blameless(self._setup),
            check=self._blameless(self._check) if self._checks else None,
            # Copying and forking have spent some of it. However little is left, the default is measured.
            budget=None if self._deadline is None else max(self._deadline - time.monotonic(), 1e-3),
            max_evaluations=self._limits.max_evaluations,
            **self._where | timing,
        )

    def _tune_with_best_clock(self) -> TuneResult:
        if self._tuner._do_bench is None and self._backend is None:
            return self._tune(run=self._blameless(self._launch))
        if self._tuner._do_bench is None and self._where["device"] != "cpu":
            stream = driver.active.get_current_stream(driver.active.get_current_device())
            # PyTorch's cache may hold the memory that flushing L2 needs. Triton's clock takes it from there.
            with contextlib.suppress(MemoryError):
                return self._tune(run=self._blameless(self._launch), cache="cold", stream=stream)
        return self._tune(measure=self._blameless(self._measure))

    def run(self, trial: Trial) -> TuneResult:
        self._trial = trial
        self._configs.clear()
        with contextlib.ExitStack() as stack:
            if self._backend == "cuda":
                self._compilers = stack.enter_context(Compilers(self._compile, self._limits.jobs, self._deadline))
            while True:
                try:
                    return self._tune_with_best_clock()
                except _Stop as stop:
                    if stop.__cause__ is not None:
                        raise stop.__cause__ from None

    def notes(self, result: TuneResult) -> list[str]:
        notes = [
            f"{count} of the fastest configs were dropped, since `{name}` differed from the default's. If it may, give"
            f" it a larger tolerance, as in tolerance={{{name!r}: math.inf}}"
            for name, count in self._wrong.items()
        ]
        if len(result.history) == 1 and not result.exhaustive:
            notes.append("the limits left room only for the default. Raise them, and run with TFTUNE_AUTOTUNE=all")
        return notes
