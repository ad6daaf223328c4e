"""What a profile files a Triton launch under: the kernel's name, its key, and its arguments' data types."""

import inspect
import math
import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import triton.language as tl

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}

# A profile's limit. A larger number is no size, but a seed or an address.
_LARGEST_SIZE = 2**48


def kernel_name(function: Any, library: str = "") -> str:
    return ".".join(re.sub(r"[^a-z0-9_]", "_", name.lower()) for name in (library, function.__name__) if name)


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A launch's arguments by name. Those that a parameter *rest takes are a tuple."""
    spec = inspect.getfullargspec(function)
    rest = {spec.varargs: args[len(spec.args) :]} if spec.varargs else {}
    return {**dict(zip(spec.args, args, strict=False)), **rest, **kwargs}


def dtype_of(argument: Any) -> Any:
    """Of a tensor, or of the one behind a tensor descriptor; None for any other argument."""
    dtype = getattr(argument, "dtype", None)
    return getattr(getattr(argument, "base", None), "dtype", None) if dtype is None else dtype


def _type_name(dtype: Any) -> str:
    return re.sub(r"^(bfloat|float|uint|int)", lambda kind: _SHORT_TYPES[kind[1]], str(dtype).removeprefix("torch."))


def describe(function: Any, named: Mapping[str, Any], key: list[str]) -> tuple[dict[str, list[int]], dict[str, str]]:
    """The shape and the attributes. Sizes go into the shape, so that near ones can serve each other."""
    spec = inspect.getfullargspec(function)
    values = [*map(named.get, spec.args), *named.get(spec.varargs or "", ()), *map(named.get, spec.kwonlyargs)]
    dtypes = [_type_name(dtype) for value in values if (dtype := dtype_of(value)) is not None]
    shape: dict[str, list[int]] = {}
    attributes = {"dtypes": "+".join(dtypes)} if dtypes else {}
    for name in key:
        value = named.get(name)
        value = value.value if isinstance(value, tl.constexpr) else value
        extents = value if isinstance(value, tuple) else tuple(getattr(value, "shape", ())) or (value,)
        sized = all(isinstance(one, Integral) and not isinstance(one, bool) and int(one) > 0 for one in extents)
        if sized and extents and math.prod(map(int, extents)) <= _LARGEST_SIZE and name.lower() not in shape:
            shape[name.lower()] = [int(one) for one in extents]
        else:
            attributes[f"key.{name}"] = getattr(value, "__name__", None) or str(value) or repr(value)
    return shape, attributes
