"""Converts between fp32 weights and the bytes of GGUF's formats."""

import math
from mmap import mmap
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import ANY_FLOAT, FLOAT, Array, View, integer, type_name, view

Blocks: TypeAlias = bytes | bytearray | memoryview | mmap | Array


def _require_rows(what: str, shape: tuple[int, ...], wanted: tuple[int, int, int]) -> None:
    """An array of the right size must be flat, or have axes that end where the rows and the experts end.

    `wanted` is the experts, the rows of each, and the elements of a row.
    """
    experts, n, row = wanted
    axes = tuple(size for size in shape if size != 1)
    if math.prod(shape) != math.prod(wanted) or 0 in shape or len(axes) <= 1:
        return
    ends = {math.prod(axes[axis:]) for axis in range(len(axes) + 1)}
    if not ({row, n * row} <= ends or axes in ((experts * n, row), (experts, n * row))):
        raise ValueError(
            f"{what} must be flat, or have a row for each output as in the shape {wanted[experts == 1 :]}; got {shape}"
        )


def block_bytes(
    what: str, blocks: Blocks, format: str, n: int, k: int, experts: int = 1, may_copy: bool = True
) -> NDArray[np.uint8]:
    """Floats may also come as an array of their own type. The caller checks the size."""
    given: View | memoryview
    if isinstance(blocks, bytes | bytearray | memoryview | mmap):
        given, data = memoryview(blocks), np.frombuffer(blocks, np.uint8)
    elif not (may_copy or isinstance(blocks, np.ndarray)):
        # Holding a tensor does not hold its memory, which share_memory_() or resize_() would free.
        raise TypeError(f"{what} must be bytes, a mapping or a NumPy array for copy=False; got {type(blocks).__name__}")
    else:
        own_type = (format, type_name(blocks)) in (("bf16", "bfloat16"), ("f16", "float16"), ("f32", "float32"))
        given = view(what, blocks, ANY_FLOAT if own_type else (np.dtype("uint8"),))
        if not (may_copy or np.asarray(given).flags.c_contiguous):
            raise ValueError(f"{what} must be contiguous for copy=False; got the strides {given.strides}")
        data = np.ascontiguousarray(given).view(np.uint8)
    if given.ndim > 1:
        _require_rows(what, given.shape or (), (experts, n, _native.weights_bytes(format, k) // given.itemsize))
    return data


def format_name(what: str, format: object) -> str:
    if not isinstance(format, str):
        raise TypeError(f'{what}: the format must be a name, such as "q4_k"; got {format!r}')
    return format.strip().lower()


def weight_formats() -> list[str]:
    """The names of the formats that Context.weights takes."""
    return _native.weight_formats()


def quantize(weights: Array, format: str) -> NDArray[np.uint8]:
    """The blocks of fp32 weights [..., K], a row for each row. K must be a whole number of the format's blocks."""
    name = format_name("quantize", format)
    values = np.ascontiguousarray(view("quantize: weights", weights, FLOAT))
    blocks = np.empty((*values.shape[:-1], _native.weights_bytes(name, values.shape[-1])), np.uint8)
    _native.convert_weights(name, values, blocks, True)
    return blocks


def dequantize(data: Blocks, format: str, n: int, k: int) -> NDArray[np.float32]:
    """The weights [n, k] that the bytes stand for."""
    name = format_name("dequantize", format)
    n, k = integer("dequantize: n", n, 0), integer("dequantize: k", k, 0)
    blocks, expected = block_bytes("dequantize: data", data, name, n, k), n * _native.weights_bytes(name, k)
    if blocks.size != expected:
        raise ValueError(f"dequantize: n={n},k={k} takes {expected} bytes as {name}; got {blocks.size}")
    weights = np.empty((n, k), np.float32)
    _native.convert_weights(name, weights, blocks, False)
    return weights
