"""Turns a PyTorch weight into the copy that tftune's products read."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
import torch

from .. import _native
from .._arrays import Placed
from .._context import Context
from .._formats import quantize
from . import _watch
from ._copy import copied

Packed: TypeAlias = _native.PackedMatrix | _native.Weights

OWN_FORMATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
# For rows that are no whole number of a format's blocks: the smallest one with blocks of 32 that is as accurate.
_FALLBACKS = {"q4_k": "q5_0", "q1_0": "q4_0"}
_WEIGHTS_AT_A_TIME = 1 << 20


def fitting_format(wanted: str | None, dtype: torch.dtype, k: int) -> str:
    """The weight's own type, if none is wanted or none fits rows of k."""
    for name in (wanted, _FALLBACKS.get(wanted or "")):
        try:
            if name and _native.weights_bytes(name, k):
                return name
        except ValueError:
            continue
    return OWN_FORMATS[dtype]


def sizes(weight: torch.Tensor, rows_are_outputs: bool) -> tuple[int, int]:
    """n and k: the outputs and the inputs."""
    *_, rows, columns = weight.shape
    return (rows, columns) if rows_are_outputs else (columns, rows)


def placed(dense: torch.Tensor) -> Placed:
    return dense, dense.data_ptr(), dense.itemsize, dense.shape, ()


def placed_weight(weight: torch.Tensor, n: int, k: int, rows_are_outputs: bool) -> Placed:
    """An fp32 matrix as [n, k], by an address that does not count as a write."""
    return weight, _watch.address(weight), 4, (n, k), () if rows_are_outputs else (1, n)


@functools.cache
def _context_with(threads: int) -> _native.Context:
    return Context(threads=threads, use_profile=False)._native


def pack(context: _native.Context, weight: torch.Tensor, rows_are_outputs: bool, format: str) -> Packed:
    """It only reads the weight, as _watch needs."""
    (n, k), threads = sizes(weight, rows_are_outputs), torch.get_num_threads()
    if threads < context.threads():  # Packing takes the context's whole budget.
        context = _context_with(threads)
    if format == "f32":
        return _native.pack(context, placed_weight(weight, n, k, rows_are_outputs), threads)
    rows = weight.detach() if rows_are_outputs else copied(weight.detach().mT, torch.contiguous_format)
    experts = weight.numel() // (n * k)
    if format == OWN_FORMATS[weight.dtype]:
        halves = rows, _watch.address(rows), 2, rows.shape, ()
        return _native.pack_weights(context, halves, format, n, k, experts, threads)
    blocks = np.empty((experts * n, _native.weights_bytes(format, k)), np.uint8)
    step = max(_WEIGHTS_AT_A_TIME // k, 1)

    def quantize_from(first: int) -> None:
        part = rows.view(-1, k)[first : first + step]
        blocks[first : first + step] = quantize(part.to(torch.float32, copy=True), format)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(quantize_from, range(0, len(blocks), step)))
    return _native.pack_weights(context, blocks, format, n, k, experts, threads)
