"""Tunes one launch of a Triton kernel with tftune.tune."""

import contextlib
import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime import driver

from .._knobs import Config
from .._tuning import TuneResult, tune
from ._compilers import Compilers
from ._configs import Knobs
from ._copies import Copies


@dataclass(frozen=True)
class Limits:
    budget: float | None
    max_evaluations: int | None
    jobs: int
    tolerance: float | Mapping[str, float] | None


class _NothingToCheck(BaseException):
    """Ends a search, which then starts again without a check, so that its entry is marked unchecked."""


class Search:
    def __init__(self, tuner: Any, knobs: Knobs, limits: Limits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`tuner` is a triton.runtime.Autotuner."""
        self._tuner, self._knobs, self._limits = tuner, knobs, limits
        self._deadline = None if limits.budget is None else time.monotonic() + limits.budget
        self._copies = Copies(limits.tolerance)
        self._args = tuple(self._copies.of(name, value) for name, value in zip(tuner.arg_names, args, strict=False))
        self._args += args[len(self._args) :]
        self._kwargs = {name: self._copies.of(name, value) for name, value in kwargs.items()}
        self._named = dict(zip(tuner.arg_names, self._args, strict=False)) | self._kwargs
        self._wrong: dict[str, int] = {}
        self._checks = True
        self._compilers: Compilers | None = None

    def _launch(self, row: Config) -> None:
        """As in production, but for the post_hook, which Triton's tuner times too."""
        config = self._knobs.config_of(row)
        settings = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(self._named | settings)
        failure = None
        try:
            self._tuner.fn.run(*self._args, **self._kwargs, **settings)
        except Exception as error:
            failure = error
            raise
        finally:
            if self._tuner.user_defined_post_hook:
                self._tuner.post_hook(self._named | settings, exception=failure)

    def _compile(self, row: Config) -> None:
        config = self._knobs.config_of(row)
        settings = config.all_kwargs()
        if config.pre_hook is not None:
            with contextlib.suppress(Exception):  # It may set a descriptor's block, or need the GPU.
                config.pre_hook(self._named | settings)
        self._tuner.fn.run(*self._args, **self._kwargs | {"warmup": True}, **settings)

    def _reset(self, row: Config) -> None:
        for name in self._tuner.reset_to_zero:
            if self._named.get(name) is not None:
                self._named[name].zero_()
        if self._tuner.user_defined_pre_hook:
            self._tuner.pre_hook(self._named | self._knobs.config_of(row).all_kwargs())

    def _reset_and_launch(self, row: Config) -> None:
        self._reset(row)
        self._launch(row)

    def _setup(self, row: Config) -> None:
        if not self._copies.learnt:
            self._copies.learn(lambda: self._reset_and_launch(row))
        if self._checks and not self._copies.checkable:
            raise _NothingToCheck
        self._copies.restore()
        self._reset(row)

    def _measure(self, row: Config) -> float:
        def call() -> None:
            self._setup(row)
            self._launch(row)

        return 1e6 * float(self._tuner.do_bench(call, quantiles=(0.5, 0.2, 0.8))[0])

    def _check(self, row: Config) -> bool:
        wrong = self._copies.wrong_outputs(lambda: self._reset_and_launch(row))
        for name in wrong:
            self._wrong[name] = self._wrong.get(name, 0) + 1
        return not wrong

    def _tune(self, where: dict[str, Any]) -> TuneResult:
        if self._tuner._do_bench is not None:
            timing: dict[str, Any] = {"measure": self._measure}
        elif where["device"] == "cpu":
            timing = {"run": self._launch}
        else:
            stream = driver.active.get_current_stream(driver.active.get_current_device())
            timing = {"run": self._launch, "cache": "cold", "stream": stream}
        if self._compilers is not None:
            timing |= {"build": self._compilers.build, "jobs": self._limits.jobs}
        return tune(
            space=self._knobs.values,
            default=self._knobs.default,
            constraint=self._knobs.allows,
            setup=self._setup,
            check=self._check if self._checks else None,
            # Copying and forking have spent some of it. However little is left, the default is measured.
            budget=None if self._deadline is None else max(self._deadline - time.monotonic(), 1e-3),
            max_evaluations=self._limits.max_evaluations,
            **where | timing,
        )

    def run(self, compiles: bool, **where: Any) -> TuneResult:
        """`where` has the arguments of tftune.tune that name the entry and its profile."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if compiles:
                self._compilers = stack.enter_context(Compilers(self._compile, self._limits.jobs, self._deadline))
            try:
                result = self._tune(where)
            except _NothingToCheck:
                self._checks = False
                result = self._tune(where)
        if self._tuner.user_defined_pre_hook:
            self._tuner.pre_hook(self._named | self._knobs.config_of(result.best).all_kwargs(), reset_only=True)
        for note in self._notes(result):
            warnings.warn(f"autotune: {where['name']}: {note}", stacklevel=2)
        return result

    def _notes(self, result: TuneResult) -> list[str]:
        notes = [
            f"{count} of the fastest configs were dropped, since `{name}` differed from the default's. If it may, give"
            f" it a larger tolerance, as in tolerance={{{name!r}: math.inf}}"
            for name, count in self._wrong.items()
        ]
        notes += [f"`{name}` is not checked, since the default does not reproduce it" for name in self._copies.unsteady]
        if not self._checks and not self._copies.unsteady and self._limits.tolerance != math.inf:
            notes.append("no config was checked, since the kernel wrote to none of the tensors that could be")
        if len(result.history) == 1 and not result.exhaustive:
            notes.append("the limits left room only for the default. Raise them, and run with TFTUNE_AUTOTUNE=all")
        return notes
