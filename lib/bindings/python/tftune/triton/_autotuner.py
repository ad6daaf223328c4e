"""The decorator, and the launch: it takes a config from memory, else from the profile, else from a search."""

import contextlib
import functools
import logging
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, driver
from triton.runtime.errors import OutOfResources, PTXASError

from .._arrays import integer
from .._context import Context, ProfileWarning
from .._knobs import Config, Space
from .._tuning import TuneResult, seconds_in
from ._configs import ConfigSpace, Knobs, listed_knobs, revision_of
from ._problem import describe, dtype_of, kernel_name, source_hash
from ._search import Limits, Search

# Without a limit from the user. A search has usually found its best by then.
_USUAL_BUDGET_SECONDS = 60
_USUAL_EVALUATIONS = 150

# More compilers would only make the search guess further ahead of its results.
_MOST_USUAL_JOBS = 16

# The errors for which Triton's own tuner passes over a config.
_DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)

# Two searches at once would disturb each other's times.
_lock = threading.RLock()


def _mode() -> str:
    mode = os.environ.get("TFTUNE_AUTOTUNE", "").strip().lower() or "new"
    if mode not in ("off", "0", "new", "all"):
        raise ValueError(f"TFTUNE_AUTOTUNE must be off, new or all; got {mode!r}")
    return "off" if mode == "0" else mode


def _usual_profile() -> Path:
    """The one that a Context reads."""
    config = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    users = (config if config.is_absolute() else Path.home() / ".config") / "tftune/profile.json"
    return Path(os.environ.get("TFTUNE_PROFILE") or users)


@functools.lru_cache(maxsize=4)
def _context(profile: Path | None, _stamp: object) -> Context:
    return Context(profile, use_profile=profile is not None)


def _context_for(profile: Path) -> Context:
    """It reads the file again once that has changed, as when another process has tuned."""
    if not profile.exists():
        return _context(None, None)
    status = profile.stat()
    return _context(profile, (status.st_ino, status.st_mtime_ns))


def _writable(profile: Path) -> bool:
    with contextlib.suppress(OSError):
        profile.parent.mkdir(parents=True, exist_ok=True)
    return os.access(profile.parent, os.W_OK)


class Tuner(Autotuner):
    """It is Triton's Autotuner in all but the choice of a config. `result` is that of its latest search."""

    configs: list[triton.Config]
    nargs: dict[str, Any] | None

    def __init__(
        self,
        fn: Any,
        triton_options: dict[str, Any],
        space: ConfigSpace | None,
        constraint: Callable[[Config], object] | None,
        limits: Callable[[Context], Limits],
        profile: str | PathLike[str] | None,
    ) -> None:
        super().__init__(fn, fn.arg_names, **triton_options)
        if unknown := [name for name in (*self.keys, *self.reset_to_zero) if name not in self.arg_names]:
            warnings.warn(f"autotune: {kernel_name(fn)} has no argument {', '.join(unknown)}", stacklevel=3)
        self._space, self._constraint, self._limits, self._profile = space, constraint, limits, profile
        self._key_places = [(self.arg_names.index(name), name) for name in self.keys if name in self.arg_names]
        self._warned: set[str] = set()
        self._interpreted = triton.knobs.runtime.interpret
        self.result: TuneResult | None = None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        count = len(args)
        values = [args[place] if place < count else kwargs.get(name) for place, name in self._key_places]
        key = (
            None if self._interpreted else driver.active.get_current_device(),
            *[value if type(value) is int else getattr(value, "shape", None) or value for value in values],
            *[None if type(value) is int else dtype_of(value) for value in (*args, *kwargs.values())],
        )
        config = self.cache.get(key)
        return self._first_run(key, args, kwargs) if config is None else self._launch(config, args, kwargs)

    def _launch(self, config: triton.Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.best_config = config
        settings = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook({**dict(zip(self.arg_names, args, strict=False)), **kwargs, **settings})
        return self.fn.run(*args, **kwargs, **settings)

    def _first_run(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._interpreted and driver.active.get_current_target().backend != "cuda":
            self._warn("only NVIDIA GPUs are supported, so Triton's own tuner chooses among the listed configs")
            return super().run(*args, **kwargs)
        # Nothing may wait for the GPU while a graph is captured, and a warm-up has no data.
        may_wait = not kwargs.get("warmup") and (self._interpreted or not torch.cuda.is_current_stream_capturing())
        with _lock:
            configs = self._choose(args, kwargs, _mode() if may_wait else "off")
        # An entry for another shape may not fit this one, and an untried default may not fit this GPU.
        for config in configs:
            try:
                kernel = self._launch(config, args, kwargs)
            except _DOES_NOT_FIT:
                if config is configs[-1]:
                    raise
                continue
            if may_wait:
                self.cache[key] = config
            return kernel

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"autotune: {kernel_name(self.fn)}: {message}", ProfileWarning, stacklevel=2)

    def _listed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[triton.Config]:
        """The configs that the constraint and Triton's pruning leave."""
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        everything, named = self.configs, self.nargs | kwargs
        try:
            self.configs = [
                one for one in everything if not self._constraint or self._constraint(named | one.all_kwargs())
            ]
            if not self.configs:
                raise ValueError(f"autotune: {kernel_name(self.fn)}: no config keeps the constraint")
            return list(self.prune_configs(kwargs)) or self.configs[:1]
        finally:
            self.configs, self.nargs = everything, None

    @functools.cached_property
    def _source(self) -> str:
        return source_hash(self.fn)

    @functools.cached_property
    def _revision(self) -> int:
        return revision_of(self.configs, self._space)

    def _device(self) -> str:
        return "cpu" if self._interpreted else f"cuda:{driver.active.get_current_device()}"

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], mode: str) -> list[triton.Config]:
        """The config to launch, and those to fall back on."""
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        if conflicts := named.keys() & self.configs[0].kwargs.keys():
            raise ValueError(f"autotune: the launch sets {', '.join(conflicts)}, which the configs set too")
        listed = self._listed(args, kwargs) if self._space is None else []
        if len(listed) == 1:
            return listed
        knobs = self._space.knobs(self._constraint, named) if self._space else listed_knobs(self.configs, listed)
        shape, attributes = describe({name: named[name] for name in self.arg_names if name in named}, self.keys)
        where: dict[str, Any] = {
            "name": kernel_name(self.fn),
            "shape": shape,
            "attributes": attributes | {"source": self._source},
            "device": self._device(),
            "revision": self._revision,
        }
        profile = Path(self._profile or _usual_profile())
        context = _context_for(profile)
        options: dict[str, Any] = {"space": knobs.values, "default": knobs.default, "constraint": knobs.allows}
        choice = context.lookup(**where, **options)
        row: Config = choice
        if mode == "all" or (mode == "new" and (choice.source != "exact" or "; stale: " in choice.reason)):
            output = profile if _writable(profile) else None
            if output is None:
                self._warn(f"the results will be lost, since the profile {profile} cannot be written")
            row = self._search(knobs, self._limits(context), args, kwargs, where | {"output": output}) or row
        elif choice.source == "default":
            self._warn(f"the default config runs, untuned: {choice.reason}")
        fallback = listed or [knobs.config_of(_context(None, None).lookup(**where, **options))]
        chosen = knobs.config_of(row)
        return [chosen, *(config for config in fallback if config is not chosen)]

    def _search(
        self, knobs: Knobs, limits: Limits, args: tuple[Any, ...], kwargs: dict[str, Any], where: dict[str, Any]
    ) -> Config | None:
        try:
            self.result = Search(self, knobs, limits, args, kwargs).run(not self._interpreted, **where)
        except (torch.OutOfMemoryError, MemoryError):
            self._warn("it is not tuned, since the GPU has no room for copies of its tensors")
            return None
        logging.getLogger("tftune").info("%s %s: %s", where["name"], where["shape"], self.result.summary())
        return self.result.best


def autotune(
    configs: Sequence[triton.Config] | None = None,
    key: Sequence[str] = (),
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    *,
    space: Space | None = None,
    constraint: Callable[[Config], object] | None = None,
    default: Mapping[str, Any] | triton.Config | None = None,
    budget: float | str | None = None,
    max_evaluations: int | None = None,
    jobs: int | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    profile: str | PathLike[str] | None = None,
    **triton_options: Any,
) -> Callable[[Any], Tuner]:
    """Decorates a `triton.jit` kernel as `triton.autotune` does, and takes all of its arguments.

    In place of `configs`, `space` gives a list of values for each parameter, `num_warps` and `num_stages` among them.
    `constraint` gets a dict of a config's values and the launch's arguments, and says whether the config is legal.
    A winner must beat `default`, or the first of the configs, and its outputs must agree with the default's within
    `tolerance`, which may also be given for each argument by name.

    The first launch with a new key searches, on copies of the tensors, until `budget` or `max_evaluations` is spent.
    `jobs` processes compile meanwhile. The result goes into `profile`, by default the one that the library reads. With
    TFTUNE_AUTOTUNE=off in the environment, a launch only looks its config up.
    """
    if (configs is None) == (space is None):
        raise TypeError("autotune: give exactly one of configs and space")
    if default is not None and space is None:
        raise TypeError("autotune: default is for a space; of configs, the first is the default")
    if isinstance(key, str):
        raise TypeError(f"autotune: key must be a list of the kernel's arguments, as in [{key!r}]")
    whole = None if space is None else ConfigSpace(space, default)
    if whole is not None:
        configs = whole.listed() if prune_configs_by else [whole.config_of(whole.default)]
    if budget is None and max_evaluations is None:
        budget, max_evaluations = _USUAL_BUDGET_SECONDS, _USUAL_EVALUATIONS
    seconds = None if budget is None else seconds_in(budget)
    given_jobs = None if jobs is None else integer("autotune: jobs", jobs, 1, 1024)

    def limits(context: Context) -> Limits:
        usual_jobs = min(max(context.threads - 1, 2), _MOST_USUAL_JOBS)
        return Limits(seconds, max_evaluations, given_jobs or usual_jobs, tolerance)

    triton_options |= {
        "configs": list(configs or ()),
        "key": list(key),
        "prune_configs_by": prune_configs_by,
        "reset_to_zero": reset_to_zero,
        "restore_value": restore_value,
    }
    return lambda fn: Tuner(fn, triton_options, None if prune_configs_by else whole, constraint, limits, profile)
