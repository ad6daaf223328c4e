"""The decorator, and the launch: it takes a config from memory, or else has one chosen."""

import copy
import dataclasses
import functools
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import triton
from triton.runtime import Autotuner, autotuner, driver

from .._arrays import integer
from .._knobs import Config, Space
from .._tuning import TuneResult, seconds_in
from ._choice import Chooser, may_wait, one_at_a_time
from ._configs import ConfigSpace, Knobs, listed_knobs, revision_of
from ._kernel import DOES_NOT_FIT, Kernel, Launch, Limits
from ._problem import dtype_of, kernel_name, named_arguments
from ._tracing import hide_from_dynamo

# Without a limit from the user. A search has usually found its best by then.
_USUAL_BUDGET_SECONDS = 60
_USUAL_EVALUATIONS = 150

# So many launches with one key may bring data on which configs can be checked. Then the default stays.
_MOST_ATTEMPTS = 4

# From its own module, since a program may put this decorator in the place of triton.autotune.
_TRITONS_SIGNATURE = inspect.signature(autotuner.autotune)


class Tuner(Autotuner):
    """It is Triton's Autotuner in all but the choice of a config. `result` is that of its latest search."""

    configs: list[triton.Config]

    def __init__(
        self,
        fn: Any,
        triton_options: dict[str, Any],
        space: ConfigSpace | None,
        constraint: Callable[[Config], object] | None,
        limits: Limits,
        profile: str | PathLike[str] | None,
    ) -> None:
        super().__init__(fn, fn.arg_names, **triton_options)
        self._space, self._constraint, self._limits, self._profile = space, constraint, limits, profile
        self.constrained = space is not None or constraint is not None
        positional = inspect.getfullargspec(self.base_fn).args
        self._key_places = [(positional.index(name) if name in positional else sys.maxsize, name) for name in self.keys]
        self._interpreted = triton.knobs.runtime.interpret
        self._warned: set[str] = set()
        self._narrowed: dict[str, Self] = {}
        self._attempts: Counter[tuple[Any, ...]] = Counter()
        self._keys_reset: set[tuple[Any, ...]] = set()
        self.result: TuneResult | None = None
        if unknown := [name for name in (*self.keys, *self.reset_to_zero) if name not in self.arg_names]:
            self.warn(f"it has no argument {', '.join(unknown)}")

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1 and not self.constrained:
            return self._launch(self.configs[0], args, kwargs)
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
        if conflicts := kwargs.keys() & self.configs[0].kwargs.keys():
            raise ValueError(f"autotune: the launch sets {', '.join(conflicts)}, which the configs set too")
        waits = may_wait(kwargs)
        with one_at_a_time:
            configs, final = self._choose(key, args, kwargs, waits)
        # An untried default may not fit this GPU.
        for config in configs:
            try:
                kernel = self._launch(config, args, kwargs)
            except DOES_NOT_FIT:
                if config is configs[-1]:
                    raise
                continue
            if waits and final:
                self.cache[key] = config
            return kernel

    def _choose(
        self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any], waits: bool
    ) -> tuple[list[triton.Config], bool]:
        """The config to launch and those to fall back on, and whether that holds for later launches."""
        if key in self.cache:  # Another thread has chosen meanwhile.
            return [self.cache[key]], True
        launch = self.launch_of(args, kwargs)
        knobs = launch.knobs
        defaults = [knobs.config_of(row) for row in knobs.defaults]
        if len(defaults) == 1 and self._space is None:
            return defaults, True
        chooser = Chooser(launch, None if self._interpreted else driver.active)
        chosen = knobs.config_of(chooser.choose(waits))
        chooser.close()
        # Triton's key has neither the device nor the places of the arguments that have no data type.
        tritons_key = (
            *key[1 : len(self.keys) + 1],
            *(str(one) for one in key[len(self.keys) + 1 :] if one is not None),
        )
        if waits and tritons_key not in self._keys_reset:
            self._keys_reset.add(tritons_key)
            self.kernel.reset(dict(zip(self.arg_names, args, strict=False)) | kwargs | chosen.all_kwargs())
        if chooser.result is not None:
            self._report(tritons_key, chosen, chooser)
        self._attempts[key] += waits
        final = chooser.final or self._attempts[key] >= _MOST_ATTEMPTS
        return [chosen, *(config for config in defaults if config is not chosen)], final

    def _report(self, key: tuple[Any, ...], best: triton.Config, chooser: Chooser) -> None:
        """In all the ways in which Triton's tuner tells of a search."""
        self.result, self.configs_timings = chooser.result, chooser.timings()
        self.bench_time = seconds = chooser.seconds
        if triton.knobs.autotuning.print:
            print(
                f"Triton autotuning for function {self.base_fn.__name__},\nwith key as {key},\n"
                f"finished after {seconds:.2f}s,\nbest config selected: {best};"
            )
        if (listener := getattr(triton.knobs.autotuning, "listener", None)) is not None:
            jitted, timings = self.kernel.jitted, self.configs_timings
            listener(fn=jitted, key=key, best_config=best, configs_timings=timings, duration=seconds, cache_hit=False)

    def warn(self, message: str, category: type[Warning] = UserWarning) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"autotune: {kernel_name(self.base_fn)}: {message}", category, stacklevel=2)

    @functools.cached_property
    def kernel(self) -> Kernel:
        return Kernel(self, kernel_name(self.base_fn), self._profile, self._limits, self.warn)

    def launch_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
        return Launch(self.kernel, args, kwargs, self._knobs(args, kwargs), revision_of(self.configs, self._space))

    def _knobs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Knobs:
        """The configs that the constraint and Triton's pruning leave."""
        named = named_arguments(self.base_fn, args, kwargs)
        if self._space is not None:
            return self._space.knobs(kernel_name(self.base_fn), self._constraint, named)
        legal = [one for one in self.configs if not self._constraint or self._constraint(named | one.all_kwargs())]
        if not legal:
            raise ValueError(f"autotune: {kernel_name(self.base_fn)}: no config keeps the constraint")
        pruner = copy.copy(self)
        pruner.configs, pruner.nargs = legal, dict(zip(self.arg_names, args, strict=False))
        return listed_knobs(self.configs, list(Autotuner.prune_configs(pruner, kwargs)) or legal[:1])

    def legal_configs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[triton.Config]:
        """For other tuners, which time all that they get. Of a space, that is only the default."""
        knobs = self._knobs(args, kwargs)
        return [knobs.config_of(row) for row in knobs.defaults]

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        return self.legal_configs(tuple(self.nargs.values()), kwargs)

    def narrowed(self, configs: list[triton.Config] | None, restore_value: list[str]) -> Self:
        """A tuner for one traced launch, whose grids are computed for just these configs. None leaves them all."""
        if (name := repr((configs and list(map(str, configs)), restore_value))) not in self._narrowed:
            tuner = self._narrowed[name] = copy.copy(self)
            tuner.cache, tuner.restore_value = {}, restore_value
            tuner.kernel = dataclasses.replace(self.kernel, tuner=tuner)
            if configs is not None:
                tuner.configs, tuner.constrained = configs, False
                tuner._space = tuner._constraint = tuner.early_config_prune = tuner.perf_model = None
        return self._narrowed[name]


hide_from_dynamo(Tuner.run)


def autotune(
    configs: Sequence[triton.Config] | None = None,
    key: Sequence[str] | None = (),
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    *triton_arguments: Any,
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

    The first launch with a new key searches until `budget` or `max_evaluations` is spent, and then runs once.
    `jobs` processes compile meanwhile. The result goes into `profile`, by default the one that the library reads. With
    TFTUNE_AUTOTUNE=off in the environment, a launch only looks its config up.
    """
    if (configs is None) == (space is None):
        raise TypeError("autotune: give exactly one of configs and space")
    if default is not None and space is None:
        raise TypeError("autotune: default is for a space; of configs, the first is the default")
    whole = None if space is None else ConfigSpace(space, default)
    if whole is not None:
        configs = whole.listed() if prune_configs_by else [whole.config_of(whole.default)]
    if budget is None and max_evaluations is None:
        budget, max_evaluations = _USUAL_BUDGET_SECONDS, _USUAL_EVALUATIONS
    seconds = None if budget is None else seconds_in(budget)
    given_jobs = None if jobs is None else integer("autotune: jobs", jobs, 1, 1024)
    evaluations = None if max_evaluations is None else integer("autotune: max_evaluations", max_evaluations, 1)
    limits = Limits(seconds, evaluations, given_jobs, tolerance)
    leading = list(configs or ()), list(key or ()), prune_configs_by, reset_to_zero, restore_value
    options = dict(_TRITONS_SIGNATURE.bind(*leading, *triton_arguments, **triton_options).arguments)
    return lambda fn: Tuner(fn, options, None if prune_configs_by else whole, constraint, limits, profile)
