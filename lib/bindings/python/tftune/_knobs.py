"""Python's values and shapes as a profile stores them, and back.

A profile holds integers and text. Any other literal is stored as its repr, and so is text that looks like one.
"""

import ast
import functools
import string
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import integer, integers

Config: TypeAlias = dict[str, Any]
Space: TypeAlias = Mapping[str, Iterable[Any]]
Shape: TypeAlias = Mapping[str, int | Sequence[int]] | Sequence[int] | int | None
Stored: TypeAlias = Mapping[str, int | str]

# Profiles hold the names of dimensions in lower case, and fold only ASCII.
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_INTO_THE_NAME = 'A shape holds sizes, as in {"m": 4}; put a type or a mode in the kernel\'s name, or in `attributes`'


class Choice(dict[str, Any]):
    """A config, which also says where it came from: `source` is "exact", "nearest" or "default".

    `stale` is "revision" or "driver" if that has changed since the entry was tuned, and else None. `unchecked` says
    that nothing verified the entry's output. `reason` is for people.
    """

    source: str
    reason: str
    stale: str | None
    unchecked: bool


@functools.lru_cache(maxsize=4096)
def _read(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        hash(value)  # Callers share the result, so it must be immutable.
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
    return value if repr(value) == text else text


def _store(knob: str, value: Any) -> int | str:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if type(value) is str and value and value == value.strip() and _read(value) == value:
        return value
    if type(_read(repr(value))) is not type(value):
        raise TypeError(f"the knob {knob!r} takes finite numbers, text, bools, None and tuples of them; got {value!r}")
    return repr(value)


def _require_names(what: str, mapping: object) -> None:
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping):
        raise TypeError(f"{what} must be a dict whose keys are names; got {mapping!r}")


def stored_config(config: Mapping[str, Any] | None) -> Stored:
    if config is None:
        return {}
    _require_names("a config", config)
    return {knob: _store(knob, value) for knob, value in config.items()}


def stored_space(space: Space) -> dict[str, list[int | str]]:
    _require_names("space", space)
    for knob, values in space.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"the knob {knob!r} must have a list of values; got {values!r}")
    return {knob: [_store(knob, value) for value in values] for knob, values in space.items()}


def _extents(name: str, value: Any, advice: str) -> list[int]:
    try:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        return integers(f"shape: {name}", value) if several else [integer(f"shape: {name}", value)]
    except TypeError:
        raise TypeError(f"shape: {name} must be an integer or a sequence of them; got {value!r}. {advice}") from None


def stored_shape(shape: Shape, advice: str = _INTO_THE_NAME) -> dict[str, list[int]]:
    """A number is short for {"n": number}, and an array's shape for {"dims": shape}.

    `advice` tells the caller where to put what is not a size.
    """
    named: Any = {} if shape is None else shape
    if not isinstance(named, Mapping):
        named = {"dims" if isinstance(named, Iterable) else "n": named}
    _require_names("shape", named)
    stored = {name.translate(_LOWER_CASE): _extents(name, value, advice) for name, value in named.items()}
    if len(stored) < len(named):
        raise ValueError(f"shape: names must differ in more than their case; got {', '.join(named)}")
    return stored


def stored_kernel(
    name: str,
    space: Space,
    default: Mapping[str, Any] | None,
    constraint: Callable[[Config], object] | None,
    revision: int,
    attributes: Mapping[str, object] | None,
) -> "_native.Kernel":
    _require_names("attributes", attributes or {})
    return (
        name,
        stored_space(space),
        stored_config(default),
        None if constraint is None else lambda config, _: bool(constraint(read_config(config))),
        integer("revision", revision, 0, 2**31 - 1),
        {attribute: str(value) for attribute, value in (attributes or {}).items()},
    )


def read_config(config: Stored) -> Config:
    return {knob: _read(value) if isinstance(value, str) else value for knob, value in config.items()}


def read_choice(found: _native.Choice) -> Choice:
    choice = Choice(read_config(found.config))
    choice.source, choice.reason = found.source, found.reason
    choice.stale, choice.unchecked = found.stale, found.unchecked
    return choice
