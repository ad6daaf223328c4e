"""Converts between fp32 weights and Q1_0 blocks: 18 bytes for each 128 weights, as GGUF stores them."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import FLOAT, Array, View, integer, view

Blocks: TypeAlias = bytes | bytearray | memoryview | Array


def block_bytes(what: str, blocks: Blocks) -> View:
    if isinstance(blocks, bytes | bytearray | memoryview):
        return np.frombuffer(blocks, np.uint8)
    return np.ascontiguousarray(view(what, blocks, (np.dtype("uint8"),)))


def quantize_q1(weights: Array) -> NDArray[np.uint8]:
    """The blocks of weights [..., K], a row for each row. K must be a multiple of 128."""
    values = np.ascontiguousarray(view("quantize_q1: weights", weights, FLOAT))
    blocks = np.empty((*values.shape[:-1], _native.q1_bytes(values.shape[-1])), np.uint8)
    _native.convert_q1(values, blocks, True)
    return blocks


def dequantize_q1(blocks: Blocks, n: int, k: int) -> NDArray[np.float32]:
    """The weights [n, k] that the blocks stand for."""
    data = block_bytes("dequantize_q1: blocks", blocks)
    expected = integer("dequantize_q1: n", n, 0) * _native.q1_bytes(integer("dequantize_q1: k", k, 0))
    if data.size != expected:
        raise ValueError(f"dequantize_q1: n={n},k={k} takes {expected} bytes; got {data.size}")
    weights = np.empty((n, k), np.float32)
    _native.convert_q1(weights, data, False)
    return weights
