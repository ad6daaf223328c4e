"""The types of attention's arrays, and its mask as the library takes it."""

from numbers import Real

import numpy as np

from . import _native
from ._arrays import ANY_FLOAT, FLOAT, Array, Types, View, view
from ._formats import format_name

_CACHES: Types = [*ANY_FLOAT, np.dtype("uint8")]
_MASKS: Types = [*ANY_FLOAT, np.dtype("bool")]
# view() gives bfloat16 as int16.
NAMES = {np.dtype("float32"): "f32", np.dtype("float16"): "f16", np.dtype("int16"): "bf16"}
_QUANTISED = [name for name in _native.cache_types() if name not in NAMES.values()]
_HALF_MINUS_INFINITY = np.float16("-inf").view(np.uint16)


def cache(name: str, array: Array, keyword: str, format: str | None, usual: str | None = None) -> tuple[View, str]:
    """K or V, and its type. Bytes have the `format` that the caller gave by `keyword`, or else the `usual` one."""
    seen = view(f"attention: {name}", array, _CACHES)
    if seen.dtype in NAMES:
        if format is not None and format_name("attention", format) != NAMES[seen.dtype]:
            raise TypeError(f"attention: {keyword} is {format!r}, but {name} holds {NAMES[seen.dtype]}")
        return seen, NAMES[seen.dtype]
    given = usual if format is None else format
    if given is None or (quantised := format_name("attention", given)) not in _QUANTISED:
        raise ValueError(f"attention: {name} holds bytes, so {keyword} must be one of {_QUANTISED}; got {given!r}")
    return seen, quantised


def additive_mask(mask: Array, k: View, has_slopes: bool) -> View:
    """Copies only a mask that is boolean or has no contiguous rows, and not along the axes that it repeats."""
    seen = np.atleast_1d(view("attention: mask", mask, _MASKS))
    boolean = seen.dtype.kind == "b"
    if boolean and has_slopes:
        raise TypeError("attention: slopes multiply the mask, so it must hold floats; got bool")
    width = k.shape[-2] if k.ndim > 1 and seen.shape[-1] == 1 else seen.shape[-1]
    if not boolean and seen.shape[-1] == width and seen.strides[-1] == seen.itemsize and min(seen.strides) >= 0:
        return seen
    stored = seen[tuple(slice(None if stride else 1) for stride in seen.strides)]
    if boolean:
        stored = (~stored * _HALF_MINUS_INFINITY).view(np.float16)  # Several times as fast as np.where.
    rows = np.ascontiguousarray(np.broadcast_to(stored, (*stored.shape[:-1], width)))
    return np.broadcast_to(rows, (*seen.shape[:-1], width))


def per_head(name: str, values: Array | None) -> View | None:
    return None if values is None else np.ascontiguousarray(view(f"attention: {name}", values, FLOAT))


def number(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"attention: {name} must be a number; got {type(value).__name__}")
    return float(value)
