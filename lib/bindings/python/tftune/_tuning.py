"""Tunes a kernel of the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, SupportsFloat, TypeVar

from . import _native
from ._arrays import integer, thread_budget
from ._knobs import (
    Config,
    Shape,
    Space,
    Stored,
    read_config,
    stored_config,
    stored_constraint,
    stored_shape,
    stored_space,
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Evaluation:
    """One config that was tried. It has a cost, or else the reason why it failed."""

    config: Config
    cost: float | None
    failure: str | None


@dataclass(frozen=True)
class TuneResult:
    """Costs are what `measure` returned, or nanoseconds for a call of `run`."""

    best: Config
    cost: float
    default_cost: float
    exhaustive: bool
    history: list[Evaluation] = field(repr=False)
    _report: _native.TuneReport = field(repr=False, compare=False)

    def to_t4(self) -> str:
        """The history as JSON in T4, the open autotuning results format."""
        return self._report.to_t4()


def _evaluation(tried: _native.Evaluation) -> Evaluation:
    config = read_config(tried.config)
    return Evaluation(config, None, tried.reason) if tried.failed else Evaluation(config, tried.cost, None)


def _cost(value: Any) -> float:
    if not isinstance(value, SupportsFloat):
        raise TypeError(f"measure must return a number; got {value!r}")
    return float(value)


def _verdict(value: Any) -> bool:
    return value is None or bool(value)


def tune(
    name: str,
    space: Space,
    *,
    measure: Callable[[Config], SupportsFloat] | None = None,
    run: Callable[[Config], object] | None = None,
    constraint: Callable[[Config], object] | None = None,
    check: Callable[[Config], object] | None = None,
    default: Mapping[str, Any] | None = None,
    max_evaluations: int | None = None,
    budget: float | None = None,
    seed: int = 0,
    shape: Shape = None,
    device: str = "cpu",
    threads: int | None = None,
    revision: int = 0,
    output: str | PathLike[str] | None = None,
    on_evaluation: Callable[[Evaluation], object] | None = None,
) -> TuneResult:
    """Searches `space`, a list of values for each knob, for the config of the least cost.

    Give `measure`, which returns a config's cost, or `run`, which calls the kernel once and which tftune times.
    `check` runs the kernel too, and returns False or raises if the result is wrong. An Exception from any of the three
    fails only that config. `constraint` says whether a config is legal, and is called often. A winner must beat
    `default`, whose missing knobs take their first values.

    The search ends after `max_evaluations` or `budget` seconds; with neither, after 200 evaluations. Ctrl-C ends it at
    once, and stores nothing. With `output`, that profile gets an entry for `shape`, `device`, `threads` and `revision`,
    which Context.lookup finds.
    """
    callbacks = {
        "measure": measure,
        "run": run,
        "constraint": constraint,
        "check": check,
        "on_evaluation": on_evaluation,
    }
    for what, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise TypeError(f"tune: {what} must be callable; got {callback!r}")
    if budget is not None and not budget > 0:
        raise ValueError(f"tune: budget must be more than 0 seconds; got {budget}")
    first_failure: list[Exception] = []

    def adapted(
        callback: Callable[[Config], Any] | None, convert: Callable[[Any], _T]
    ) -> Callable[[Stored], _T] | None:
        if callback is None:
            return None

        def call(config: Stored) -> _T:
            try:
                return convert(callback(read_config(config)))
            except Exception as error:
                if not first_failure:
                    first_failure.append(error)
                raise

        return call

    try:
        report = _native.tune(
            name,
            stored_space(space),
            stored_config(default),
            stored_constraint(constraint),
            integer("tune: revision", revision, 0, 2**31 - 1),
            stored_shape(shape),
            adapted(measure, _cost),
            adapted(run, lambda _: None),
            adapted(check, _verdict),
            0 if max_evaluations is None else integer("tune: max_evaluations", max_evaluations, 1),
            budget or 0,
            integer("tune: seed", seed, 0, 2**64 - 1),
            output,
            device,
            thread_budget(threads),
            None if on_evaluation is None else lambda tried: on_evaluation(_evaluation(tried)),
        )
    except ValueError as error:
        # Where no config works, the first one's traceback most likely shows why.
        if first_failure and error.__cause__ is None:
            raise error from first_failure[0]
        raise
    history = [_evaluation(tried) for tried in report.history]
    return TuneResult(read_config(report.best), report.cost, report.default_cost, report.exhaustive, history, report)
