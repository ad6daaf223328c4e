"""Tunes a kernel of the user's own."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, SupportsFloat, TypeVar

from . import _native
from ._arrays import integer, thread_budget
from ._knobs import Config, Shape, Space, Stored, read_config, stored_kernel, stored_shape

_T = TypeVar("_T")

# The units of the command line's --budget.
_SECONDS_IN = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}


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
    _in_nanoseconds: bool = field(repr=False, compare=False)

    @property
    def disturbance(self) -> str:
        """What disturbed the timing of `run`, for people; empty if nothing did."""
        return self._report.disturbance

    @property
    def remembered(self) -> int:
        """How many of the history's configs were known from earlier searches."""
        return self._report.remembered

    @property
    def building_seconds(self) -> float:
        return self._report.building_seconds

    @property
    def measuring_seconds(self) -> float:
        return self._report.measuring_seconds

    def summary(self) -> str:
        """What was found, and where the budget went, for people."""
        failed = sum(tried.failure is not None for tried in self.history)
        if self._in_nanoseconds:
            found = f"takes {_time_text(self.cost)}, and the default {_time_text(self.default_cost)}"
        else:
            found = f"costs {self.cost:.6g}, and the default {self.default_cost:.6g}"
        if 0 < self.cost < self.default_cost:
            found += f": a speed-up of {self.default_cost / self.cost:.2f}"
        return (
            f"{self.best} {found}."
            f" Of {len(self.history)} configs, {self.remembered} were known from earlier searches and {failed} failed."
            f" Building took {self.building_seconds:.1f} s,"
            f" and measuring {self.measuring_seconds:.1f} s in {self._report.calls} calls."
        )

    def to_t4(self) -> str:
        """The history as JSON in T4, the open autotuning results format."""
        return self._report.to_t4()


def _time_text(nanoseconds: float) -> str:
    for unit, size in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if nanoseconds < 999.5 * size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds / 1e9:.3g} s"


def _evaluation(tried: _native.Evaluation) -> Evaluation:
    config = read_config(tried.config)
    return Evaluation(config, None, tried.reason) if tried.failed else Evaluation(config, tried.cost, None)


def _cost(value: Any) -> float:
    if not isinstance(value, SupportsFloat):
        raise TypeError(f"measure must return a number; got {value!r}")
    return float(value)


def _verdict(value: Any) -> bool:
    return value is None or bool(value)


def seconds_in(budget: object) -> float:
    wrong = f'tune: budget must be a time above zero, in seconds or as in "500ms", "30s", "5m" or "1h"; got {budget!r}'
    if isinstance(budget, str):
        parts = re.fullmatch(r"(\d*\.?\d+) *([a-z]*)", budget.strip().lower())
        seconds = float(parts[1]) * _SECONDS_IN.get(parts[2], math.nan) if parts else math.nan
    elif isinstance(budget, SupportsFloat):
        seconds = float(budget)
    else:
        raise TypeError(wrong)
    if not 0 < seconds < math.inf:
        raise ValueError(wrong)
    return seconds


def _stream_handle(stream: object) -> int:
    """Of PyTorch's stream or CuPy's, or the handle itself."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return 0 if handle is None else integer("tune: stream", handle, 0, 2**64 - 1)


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
    budget: float | str | None = None,
    seed: int = 0,
    shape: Shape = None,
    device: str = "cpu",
    threads: int | None = None,
    revision: int = 0,
    output: str | PathLike[str] | None = None,
    on_evaluation: Callable[[Evaluation], object] | None = None,
    under_load: bool = False,
    attributes: Mapping[str, object] | None = None,
    build: Callable[[Config], object] | None = None,
    setup: Callable[[Config], object] | None = None,
    jobs: int = 1,
    cache: Literal["hot", "cold"] = "hot",
    stream: object = None,
    fresh: bool = False,
    source_hash: str = "",
) -> TuneResult:
    """Searches `space`, a list of values for each knob, for the config of the least cost.

    Give `measure`, which returns a config's cost, or `run`, which calls the kernel once and which tftune times.
    `check` runs the kernel too, and returns False or raises if the result is wrong. An Exception from any of the three
    fails only that config. `constraint` says whether a config is legal, and is called often. A winner must beat
    `default`, whose missing knobs take their first values.

    `run` is called thousands of times. If the kernel changes its inputs, give a `setup` that restores them before each
    call. `build` compiles a config, and `jobs` threads call it side by side. Neither of the two is timed.

    On a `device` "cuda:N", `run` launches the kernel on `stream` and returns, and the GPU times it. With a "cold"
    `cache`, L2 is flushed before each call.

    The search ends after `max_evaluations` or `budget`, which is seconds or text such as "5m"; with neither, after 200
    evaluations. Ctrl-C ends it at once, and stores nothing. With `output`, that profile gets an entry for `shape`,
    `attributes`, `device`, `threads` and `revision`, which Context.lookup finds. A later search with the same output
    goes on where this one stopped, unless it is `fresh`. Budget that no new config needs measures the earlier ones
    again. Give `source_hash`, a hash of the code that is timed, to trust the costs that were found under the same hash.

    If other work disturbed the timing of `run`, a UserWarning says so and nothing is stored. Set `under_load` if that
    load is the deployment's own.
    """
    callbacks = {
        "measure": measure,
        "run": run,
        "constraint": constraint,
        "check": check,
        "build": build,
        "setup": setup,
        "on_evaluation": on_evaluation,
    }
    if cache not in ("hot", "cold"):
        raise ValueError(f'tune: cache must be "hot" or "cold"; got {cache!r}')
    if not isinstance(source_hash, str):
        raise TypeError(f"tune: source_hash must be a str; got {source_hash!r}")
    for what, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise TypeError(f"tune: {what} must be callable; got {callback!r}")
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
            stored_kernel(name, space, default, constraint, revision, attributes),
            stored_shape(shape),
            {
                "measure": adapted(measure, _cost),
                "run": adapted(run, lambda _: None),
                "check": adapted(check, _verdict),
                "build": adapted(build, lambda _: None),
                "setup": adapted(setup, lambda _: None),
                "on_evaluation": None if on_evaluation is None else lambda tried: on_evaluation(_evaluation(tried)),
            },
            0 if max_evaluations is None else integer("tune: max_evaluations", max_evaluations, 1),
            0 if budget is None else seconds_in(budget),
            integer("tune: seed", seed, 0, 2**64 - 1),
            output,
            device,
            thread_budget(threads),
            bool(under_load),
            integer("tune: jobs", jobs, 1, 1024),
            cache == "cold",
            _stream_handle(stream),
            bool(fresh),
            source_hash,
        )
    except ValueError as error:
        # Where no config works, the first one's traceback most likely shows why.
        if first_failure and error.__cause__ is None:
            raise error from first_failure[0]
        raise
    if report.doubtful:
        warnings.warn(
            f"tune: the result for {name} is doubtful and was not stored: the machine was disturbed"
            f" ({report.disturbance}). Tune again when it is quiet, or with under_load=True",
            stacklevel=2,
        )
    if report.warning:
        warnings.warn(f"tune: {name}: {report.warning}", stacklevel=2)
    history = [_evaluation(tried) for tried in report.history]
    best = read_config(report.best)
    return TuneResult(best, report.cost, report.default_cost, report.exhaustive, history, report, report.timed)
