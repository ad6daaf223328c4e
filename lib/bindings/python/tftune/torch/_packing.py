"""Turns a PyTorch weight into the copy that tftune's products read."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
import torch

from .. import _native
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


@functools.cache
def _context_with(threads: int) -> _native.Context:
    return Context(threads=threads, use_profile=False)._native


def pack(context: _native.Context, weight: torch.Tensor, rows_are_outputs: bool, format: str) -> Packed:
    """It only reads the weight, as _watch needs."""
    (n, k), threads = sizes(weight, rows_are_outputs), torch.get_num_threads()
    if threads < context.threads():  # Packing takes the context's whole budget.
        context = _context_with(threads)
    if format == "f32":
        return _native.pack_dense(context, _watch.address(weight), n, k, rows_are_outputs, threads)
    rows = weight.detach() if rows_are_outputs else copied(weight.detach().mT, torch.contiguous_format)
    address = _watch.address(rows)
    if format != OWN_FORMATS[weight.dtype]:
        blocks = np.empty((rows.numel() // k, _native.weights_bytes(format, k)), np.uint8)
        step = max(_WEIGHTS_AT_A_TIME // k, 1)

        def quantize_from(first: int) -> None:
            blocks[first : first + step] = quantize(
                rows.view(-1, k)[first : first + step].to(torch.float32, copy=True), format
            )

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(quantize_from, range(0, len(blocks), step)))
        address = blocks.ctypes.data
    return _native.pack_dense_blocks(context, address, format, n, k, weight.numel() // (n * k), threads)
