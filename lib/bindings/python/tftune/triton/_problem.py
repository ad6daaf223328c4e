"""What a profile files a Triton launch under: the kernel's name and source, its key, and its arguments' data types."""

import ast
import hashlib
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from numbers import Integral
from types import ModuleType
from typing import Any

import triton.language as tl

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}


def _function_of(kernel: Any) -> Any:
    """The Python function under Triton's decorators; None for anything else."""
    if not type(kernel).__module__.startswith(("triton.", "tftune.")):
        return None
    inner = getattr(kernel, "fn", None)
    return inner if inspect.isfunction(inner) else _function_of(inner)


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    if function in seen or function.__module__.startswith("triton."):
        return
    seen.add(function)
    source = "".join(inspect.getsourcelines(function)[0])
    # The decorators hold the configs, which may change without changing the kernel.
    start = re.search(r"^[ \t]*def\s", source, re.MULTILINE)
    tree = ast.parse(textwrap.dedent(source[start.start() if start else 0 :]))
    yield ast.unparse(tree)
    scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
    for node in ast.walk(tree):
        value = _resolve(node, scope)
        if isinstance(value, tl.constexpr):
            value = value.value
            yield repr(value) if _function_of(value) is None else ""
        if (callee := _function_of(value)) is not None:
            yield from _sources(callee, seen)


def source_hash(kernel: Any) -> str:
    """Of the kernel, the jitted functions that it calls and the constants that it reads.

    Triton's own key would change with the kernel's line number and with Triton's version. This one also ignores
    comments and formatting.
    """
    return hashlib.sha256("\n".join(_sources(_function_of(kernel), set())).encode()).hexdigest()[:12]


def kernel_name(kernel: Any) -> str:
    return re.sub(r"[^a-z0-9_]", "_", _function_of(kernel).__name__.lower())


def dtype_of(argument: Any) -> Any:
    """Of a tensor, or of the one behind a tensor descriptor; None for any other argument."""
    dtype = getattr(argument, "dtype", None)
    return getattr(getattr(argument, "base", None), "dtype", None) if dtype is None else dtype


def _type_name(dtype: Any) -> str:
    return re.sub(r"^(bfloat|float|uint|int)", lambda kind: _SHORT_TYPES[kind[1]], str(dtype).removeprefix("torch."))


def describe(arguments: Mapping[str, Any], key: list[str]) -> tuple[dict[str, list[int]], dict[str, str]]:
    """The shape and the attributes. Sizes go into the shape, so that near ones can serve each other."""
    shape: dict[str, list[int]] = {}
    dtypes = [_type_name(dtype) for value in arguments.values() if (dtype := dtype_of(value)) is not None]
    attributes = {"dtypes": "+".join(dtypes)} if dtypes else {}
    for name in key:
        value = arguments.get(name)
        value = value.value if isinstance(value, tl.constexpr) else value
        extents = value if isinstance(value, tuple) else tuple(getattr(value, "shape", ())) or (value,)
        sized = all(isinstance(one, Integral) and not isinstance(one, bool) and int(one) > 0 for one in extents)
        if sized and extents and name.lower() not in shape:
            shape[name.lower()] = [int(one) for one in extents]
        else:
            attributes[f"key.{name}"] = getattr(value, "__name__", None) or str(value)
    return shape, attributes
