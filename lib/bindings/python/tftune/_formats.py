"""Converts between fp32 weights and the bytes of GGUF's formats."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import FLOAT, FLOAT_OR_BF16, Array, integer, type_name, view

Blocks: TypeAlias = bytes | bytearray | memoryview | Array


def block_bytes(what: str, blocks: Blocks, format: str) -> NDArray[np.uint8]:
    """Weights of 16 bits may also come as an array of their own type."""
    if isinstance(blocks, bytes | bytearray | memoryview):
        return np.frombuffer(blocks, np.uint8)
    if (format, type_name(blocks)) in (("bf16", "bfloat16"), ("f16", "float16")):
        return np.ascontiguousarray(view(what, blocks, FLOAT_OR_BF16 if format == "bf16" else None)).view(np.uint8)
    return np.ascontiguousarray(view(what, blocks, (np.dtype("uint8"),)))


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
    blocks = block_bytes("dequantize: data", data, name)
    expected = integer("dequantize: n", n, 0) * _native.weights_bytes(name, integer("dequantize: k", k, 0))
    if blocks.size != expected:
        raise ValueError(f"dequantize: n={n},k={k} takes {expected} bytes as {name}; got {blocks.size}")
    weights = np.empty((n, k), np.float32)
    _native.convert_weights(name, weights, blocks, False)
    return weights


def quantize_q1(weights: Array) -> NDArray[np.uint8]:
    """The same as quantize(weights, "q1_0")."""
    return quantize(weights, "q1_0")


def dequantize_q1(blocks: Blocks, n: int, k: int) -> NDArray[np.float32]:
    """The same as dequantize(blocks, "q1_0", n, k)."""
    return dequantize(blocks, "q1_0", n, k)
