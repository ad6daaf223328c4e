"""A kernel's Triton configs as knobs that a search can vary and a profile can store."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import triton

from .._context import Context
from .._knobs import Config, Space, stored_config

# What triton.Config takes beside the kernel's own parameters.
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")

# A search finds the configs of a list by walking the grid of their values, which must not be much larger than the list.
_LARGEST_SPARSE_GRID = 100_000
_MOST_LISTED = 100_000


@dataclass(frozen=True)
class Knobs:
    """The configs that one call may use."""

    values: dict[str, list[Any]]
    defaults: list[Config]  # The default, and then those that stand in for it if it does not compile.
    allows: Callable[[Config], object]
    config_of: Callable[[Config], triton.Config]


def _plain(value: Any) -> Any:
    """The value itself if a profile can hold it, and else its name, as for `tl.float16` or a jitted function."""
    try:
        stored_config({"value": value})
    except TypeError:
        return getattr(value, "__name__", None) or str(value)
    return value


def _key(config: Config) -> frozenset[tuple[str, Any]]:
    return frozenset(config.items())


def listed_knobs(configs: list[triton.Config], kept: list[triton.Config]) -> Knobs:
    """`kept` is what pruning has left of `configs`, or put in their place. Its first config is the default."""
    everything = [config.all_kwargs() for config in (*kept, *configs)]
    names = sorted({name for settings in everything for name in settings})
    rows = [{name: _plain(settings.get(name, "unset")) for name in names} for settings in everything]
    grid = math.prod(len({row[name] for row in rows[len(kept) :]}) for name in names)
    if grid > max(_LARGEST_SPARSE_GRID, 100 * len(configs)):
        rows = [{"config": ",".join(f"{name}={value}" for name, value in row.items())} for row in rows]
    values = {name: list(dict.fromkeys(row[name] for row in rows)) for name in rows[0]}
    by_key = {_key(row): config for row, config in reversed(list(zip(rows, kept, strict=False)))}
    return Knobs(values, rows[: len(kept)], lambda row: _key(row) in by_key, lambda row: by_key[_key(row)])


class ConfigSpace:
    """Every combination of some values. The default's other settings, and its pre_hook, hold for all of them."""

    def __init__(self, space: Space, default: Mapping[str, Any] | triton.Config | None) -> None:
        if not isinstance(space, Mapping) or not space:
            raise TypeError(f"autotune: space must be a dict with a list of values for each knob; got {space!r}")
        self._values: dict[str, dict[Any, Any]] = {}
        for name, values in space.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"autotune: the knob {name!r} must have a list of values; got {values!r}")
            self._values[name] = {_plain(value): value for value in values}
            if not self._values[name]:
                raise ValueError(f"autotune: the knob {name!r} has no values")
        self._pre_hook = getattr(default, "pre_hook", None)
        self._settings = default.all_kwargs() if isinstance(default, triton.Config) else dict(default or {})
        self.default = {
            name: _plain(self._settings[name]) if name in self._settings else next(iter(values))
            for name, values in self._values.items()
        }
        for name, value in self.default.items():
            if value not in self._values[name]:
                raise ValueError(
                    f"autotune: the default's {name} must be one of {list(self._values[name])}; got {value}"
                )

    @property
    def values(self) -> dict[str, list[Any]]:
        return {name: list(values) for name, values in self._values.items()}

    def _settings_of(self, row: Config) -> dict[str, Any]:
        return self._settings | {name: self._values[name][value] for name, value in row.items()}

    def config_of(self, row: Config) -> triton.Config:
        settings = self._settings_of(row)
        options = {name: settings.pop(name) for name in _OPTIONS if name in settings}
        return triton.Config(settings, pre_hook=self._pre_hook, **options)

    def knobs(self, name: str, constraint: Callable[[Config], object] | None, arguments: Mapping[str, Any]) -> Knobs:
        def allows(row: Config) -> object:
            return constraint is None or constraint({**arguments, **self._settings_of(row)})

        default = self.default
        if not allows(default):  # A look-up without a profile finds a legal one.
            options: dict[str, Any] = {"space": self.values, "default": default, "constraint": allows}
            default = dict(Context(use_profile=False).lookup(name, **options))
        return Knobs(self.values, [default], allows, self.config_of)

    def listed(self) -> list[triton.Config]:
        """All of it, with the default first, for Triton's pruning."""
        if (size := math.prod(map(len, self._values.values()))) > _MOST_LISTED:
            raise ValueError(
                f"autotune: prune_configs_by needs a list, and {size} configs are past the limit of {_MOST_LISTED};"
                " use a constraint"
            )
        rows = (dict(zip(self._values, row, strict=True)) for row in itertools.product(*self._values.values()))
        return [self.config_of(row) for row in sorted(rows, key=self.default.__ne__)]


def revision_of(configs: list[triton.Config], space: ConfigSpace | None) -> int:
    """Changes with the configs that the decorator names, so that an entry goes stale when there are new ones to try."""
    named: list[Any] = [{name: _plain(value) for name, value in config.all_kwargs().items()} for config in configs]
    named += [] if space is None else [space.values]
    return zlib.crc32(repr(named).encode()) % (2**31 - 1) + 1
