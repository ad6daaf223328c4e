"""Takes over Triton's own Autotuner, for kernels whose decorator nobody can change.

Its `run` stays as it is, with its keys, its cache and whatever a subclass adds, so a launch costs what it did. Only the
two methods that it calls for a new key are replaced. It asks `_bench` for each config's time, and takes the least. The
first of those calls chooses, and all of them answer so that the choice wins.
"""

import contextlib
import copy
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import triton
from triton.runtime import Autotuner

from .._knobs import Config
from ._account import Account, account
from ._choice import Chooser, active_gpu, may_wait, mode, one_at_a_time, why_unchecked
from ._configs import listed_knobs, revision_of
from ._entries import Entry
from ._kernel import Kernel, Launch, Limits
from ._problem import kernel_name
from ._search import Search, first_time
from ._tracing import hide_from_dynamo, trace_libraries

_Timings = dict[triton.Config, Any]

# Triton's methods, or what another package has put in their place.
_tritons: dict[str, Callable[..., Any]] = {}
_profile: Path | None = None


class _Arguments(dict[str, Any]):
    """Takes the place of the Autotuner's `nargs`, which lasts for just one launch, to hold the answers."""

    disk_key: Any = None  # Set if the kernel uses Triton's cache of results on disk.
    timings: _Timings | None = None
    timed = False


def _arguments_of(tuner: Any) -> _Arguments:
    if not isinstance(arguments := tuner.nargs, _Arguments):
        arguments = tuner.nargs = _Arguments(arguments)
    return arguments


def _name_of(tuner: Any) -> str:
    """A script is no library, and has another name in the processes that it spawns."""
    library = str(tuner.base_fn.__module__).partition(".")[0]
    return kernel_name(tuner.base_fn, "" if library in ("__main__", "__mp_main__") else library)


def _launch_of(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], kept: list[triton.Config]) -> Launch:
    """Like Triton, the search tries every config that pruning has `kept`, however long that takes."""
    name, limits = _name_of(tuner), Limits(max_evaluations=2 * len(kept) + 64)
    kernel = Kernel(tuner, name, _profile, limits, lambda text, _: account.warn(f"{name}: {text}"), vouched=True)
    return Launch(kernel, args, kwargs, listed_knobs(tuner.configs, kept), revision_of(tuner.configs, None))


@dataclasses.dataclass
class _TritonsTuner:
    """Triton's own way, for one launch."""

    tuner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    configs: list[triton.Config]
    arguments: _Arguments

    def _through_disk(self, on_a_miss: Callable[[], None]) -> _Timings:
        self.tuner.nargs = self.arguments
        if self.arguments.disk_key is None:
            on_a_miss()
        else:
            _tritons["check_disk_cache"](self.tuner, self.arguments.disk_key, self.configs, on_a_miss)
        return dict(self.tuner.configs_timings)

    def remembered(self) -> _Timings | None:
        def miss() -> None:
            raise LookupError

        with contextlib.suppress(LookupError):
            return self._through_disk(miss)
        return None

    def timed(self) -> _Timings:
        def time_all() -> None:
            bench, self.arguments.timed = _tritons["_bench"], True
            self.tuner.configs_timings = {
                config: bench(self.tuner, *self.args, config=config, **self.kwargs) for config in self.configs
            }

        self.arguments.timings = self._through_disk(time_all)
        return self.arguments.timings


class _LeftError(Exception):
    """Triton's tuner gets the launch, and the profile gets nothing."""


class _LibraryChooser(Chooser):
    """What cannot be checked goes to Triton's tuner, where the decorator would run its default."""

    def __init__(self, launch: Launch, triton_tuner: _TritonsTuner) -> None:
        super().__init__(launch, active_gpu())
        self._triton, self._config_fits = triton_tuner, functools.cache(launch.fits)

    def choose(self, waits: bool) -> Config:
        if self._backend not in (None, "cuda"):
            raise _LeftError("profiles hold only NVIDIA's GPUs")
        if os.environ.get("WORLD_SIZE", "1") != "1" and self._kernel.accesses.makes_pointers:
            raise _LeftError("it makes pointers of integers, so it may wait for the same launch in other ranks")
        return super().choose(waits)

    def _fits(self, row: Config) -> bool:
        return self._config_fits(self._knobs.config_of(row))

    def _serves(self, entry: Entry | None) -> bool:
        """An argument that is not in the key may have made the config too large."""
        return entry is not None and entry.current and self._fits(entry.choice)

    def _look_up(self, entry: Entry | None, waits: bool) -> Config:
        if mode() != "off" and not (entry and self._trusts(entry) and self._fits(entry.choice)):
            raise _LeftError("a graph is being captured, or the launch is a warm-up")
        row = super()._look_up(entry, waits)
        return row if self._fits(row) else self._default("the profile's config does not fit the GPU")

    def _default(self, reason: str) -> Config:
        if timings := self._triton.remembered():
            self.outcome, self.detail = "left to Triton", "its own cache has the key, and the profile does not serve"
            return self._fastest(timings)
        return next(filter(self._fits, self._knobs.defaults), super()._default(reason))

    def _fastest(self, timings: _Timings) -> Config:
        return min(self._knobs.defaults, key=lambda row: first_time(timings[self._knobs.config_of(row)]))

    def _search_without_profile(self, entry: Entry | None) -> Config:
        if entry is not None:
            account.warn(
                f"Triton's own tuner gets the kernels that have no entry, since {entry.profile} cannot be written"
            )
        raise _LeftError("its result could not be stored")

    def _search_failed(self, search: Search, error: Exception) -> Config:
        """Triton's choice is stored too, so that other ranks and later runs take it."""
        self.outcome, self.detail = "left to Triton", why_unchecked(error)
        error.__traceback__ = None  # It would keep the copies alive.
        timings = self._triton.timed()
        try:
            search.store(timings)
        except Exception as failure:
            account.warn(f"Triton's own tuner chooses, and nothing is stored: {failure}")
        return self._fastest(timings)


def _answers(best: triton.Config, known: _Timings) -> _Timings:
    """The times that are known, with the best config's as the least. In a tie, the search may have kept another."""
    least = known.get(best, [0.0] * 3)
    above = math.nextafter(first_time(least), math.inf)
    return {config: [max(first_time(times), above)] * 3 for config, times in known.items()} | {best: least}


def _choose(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: _Arguments) -> _Timings:
    mode()  # A wrong value is the user's to mend, and no reason to leave a kernel.
    tuner.nargs = arguments
    kept = list(tuner.prune_configs(kwargs))
    if len(kept) == 1:
        return _answers(kept[0], {})
    started, tritons = time.monotonic(), _TritonsTuner(tuner, args, kwargs, kept, arguments)
    try:
        launch = _launch_of(tuner, args, kwargs, kept)
        chooser = _LibraryChooser(launch, tritons)
        best = launch.knobs.config_of(chooser.choose(may_wait(kwargs)))
    except Exception as error:
        reason = str(error) if isinstance(error, _LeftError) else why_unchecked(error)
    else:
        chooser.close()
        arguments.timed |= chooser.result is not None
        return arguments.timings or _answers(best, chooser.timings())
    timings = tritons.timed()
    account.note("left to Triton", time.monotonic() - started, _name_of(tuner), started, reason)
    return timings


def _bench(tuner: Any, /, *args: Any, config: triton.Config, **kwargs: Any) -> Any:
    arguments = _arguments_of(tuner)
    if arguments.timings is None:
        with one_at_a_time:
            arguments.timings = _choose(tuner, args, kwargs, arguments)
        tuner.nargs = arguments  # Another thread's launch may have cleared it.
    return arguments.timings.get(config, [math.inf] * 3)


def _check_disk_cache(tuner: Any, key: Any, _configs: Any, bench_all: Callable[[], None]) -> bool:
    """The profile comes first. Returns whether nothing was timed."""
    arguments = _arguments_of(tuner)
    arguments.disk_key = key
    bench_all()
    return not arguments.timed


def _traced_launch(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
    pruner = copy.copy(tuner)
    pruner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return _launch_of(tuner, args, kwargs, list(pruner.prune_configs(kwargs)))


def take_over(profile: str | PathLike[str] | None = None) -> Account:
    """From now on, tftune chooses the configs of every `triton.autotune` kernel in this process, as `tftune run` does.

    That includes kernels which are already imported, and subclasses of Triton's Autotuner. Results go into `profile`,
    by default the one that the library reads, and with TFTUNE_AUTOTUNE=off they are only looked up. What it returns
    counts the kernels as they are met, and its `str` is one line for a log.
    """
    global _profile
    mode()
    if profile is not None:
        _profile = Path(profile).absolute()
    for name, ours in (("_bench", _bench), ("check_disk_cache", _check_disk_cache)):
        if name not in _tritons:
            _tritons[name] = getattr(Autotuner, name)
            hide_from_dynamo(ours)
            setattr(Autotuner, name, ours)
    trace_libraries(_traced_launch)
    return account
