"""Checks the arrays of Context.adam, and tells their precision from their types."""

from collections.abc import Sequence
from typing import TypeAlias

from ._arrays import ANY_FLOAT, Array, View, require_dense, type_name, view, writable

Arrays: TypeAlias = Array | Sequence[Array]

# By the types of the parameters and of the gradients.
PRECISIONS = {
    ("float32", "float32"): "f32",
    ("float32", "bfloat16"): "mixed_bf16",
    ("float32", "float16"): "mixed_f16",
    ("bfloat16", "bfloat16"): "bf16",
}


def norm_limit(what: str, max_norm: float | None) -> float:
    if max_norm is not None and not max_norm > 0:
        raise ValueError(f"{what} must be positive, or None; got {max_norm}")
    return 0.0 if max_norm is None else float(max_norm)


def _tensor(arrays: dict[str, Array]) -> tuple[str, dict[str, View]]:
    views = {"gradients": view("adam: gradients", arrays["gradients"], ANY_FLOAT)}
    for name, array in arrays.items():
        if name != "gradients":
            views[name] = writable(f"adam: {name}", array, ANY_FLOAT, views["gradients"].shape)
        require_dense(f"adam: {name}", views[name])
    types = {name: "bfloat16" if one.dtype.kind == "i" else type_name(one) for name, one in views.items()}
    precision = PRECISIONS.get((types["parameters"], types["gradients"]))
    if precision is None:
        raise TypeError(
            "adam: parameters must have the type float32, or bfloat16 with gradients of bfloat16; "
            f"got {types['parameters']} and {types['gradients']}"
        )
    for name, given in types.items():
        like = "gradients" if name in ("gradients", "copy") else "parameters"
        if given != types[like]:
            raise TypeError(f"adam: {name} must have the type {types[like]}, as the {like} have; got {given}")
    return precision, views


def tensors(**arguments: Arrays | None) -> list[tuple[str, dict[str, View]]]:
    """The precision and the arrays of each tensor. The arguments are all arrays, or all lists of them."""
    given = {name: value for name, value in arguments.items() if value is not None or name not in ("max_v", "copy")}
    lists = {name: value for name, value in given.items() if isinstance(value, list | tuple)}
    if len(lists) < len(given):
        return [_tensor(given)]  # type: ignore[arg-type]
    lengths = {name: len(value) for name, value in lists.items()}
    if len(set(lengths.values())) > 1 or not lengths["parameters"]:
        raise ValueError(f"adam: the lists must have one length, of at least 1; got {lengths}")
    return [_tensor(dict(zip(lists, arrays, strict=True))) for arrays in zip(*lists.values(), strict=True)]


def extents(views: dict[str, View]) -> list[tuple[int, int]]:
    """The address and the bytes of each array, in the extension's order."""
    arrays = map(views.get, ("parameters", "gradients", "m", "v", "max_v", "copy"))
    return [(0, 0) if array is None else (array.ctypes.data, array.nbytes) for array in arrays]
