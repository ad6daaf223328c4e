"""Describes arrays as the matrices of a product. An input is copied only if no leading dimension describes it."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from . import _native
from ._arrays import FLOAT, FLOAT_OR_BF16, INDICES, Array, View, view, writable

# Whether it is stored by columns, the distance between stored rows, and that between the matrices of a batch.
Placement: TypeAlias = tuple[bool, int, int]


def _placement(matrices: View) -> Placement | None:
    *batch, rows, columns = matrices.shape
    *batch_step, row_step, column_step = (stride // matrices.itemsize for stride in matrices.strides)
    step = batch_step[0] if batch and batch[0] > 1 else 0
    if matrices.size == 0:
        return False, 0, 0
    if step < 0:
        return None
    if (columns == 1 or column_step == 1) and (rows == 1 or row_step >= columns):
        return False, row_step if rows > 1 else 0, step
    if (rows == 1 or row_step == 1) and (columns == 1 or column_step >= rows):
        return True, column_step if columns > 1 else 0, step
    return None


def _placed(matrices: View) -> tuple[View, Placement]:
    placement = _placement(matrices)
    return (matrices, placement) if placement else _placed(matrices.copy())


def _weights(op: str, w: Array, ranks: tuple[int, ...]) -> tuple[View, Placement]:
    """The library's B is [K, N], so weights that are stored by rows are its transposed form."""
    weights = view(f"{op}: w", w, FLOAT)
    if weights.ndim not in ranks:
        raise ValueError(
            f"{op}: w must have {' or '.join(map(str, ranks))} axes, ending in [N, K]; got {weights.shape}"
        )
    weights, (by_columns, leading, step) = _placed(weights)
    return weights, (not by_columns, leading, step)


def _operands(
    op: str, x: Array, w_shape: tuple[int, ...], bias: Array | None, out: Array | None
) -> tuple[View, View | None, View]:
    *batch, n, k = w_shape
    inputs = view(f"{op}: x", x, FLOAT)
    if inputs.shape[-1:] != (k,) or (batch and inputs.shape[:-2] != tuple(batch)):
        expected = f"[{batch[0]}, M, {k}]" if batch else f"[..., {k}]"
        raise ValueError(f"{op}: for w of the shape {w_shape}, x must be {expected}; got {inputs.shape}")
    offsets = None if bias is None else view(f"{op}: bias", bias, FLOAT)
    if offsets is not None and offsets.shape != (n,):
        raise ValueError(f"{op}: bias must have the shape {(n,)}; got {offsets.shape}")
    shape = (*inputs.shape[:-1], n)
    outputs = np.empty(shape, np.float32) if out is None else writable(f"{op}: out", out, FLOAT, shape)
    return inputs, None if offsets is None else np.ascontiguousarray(offsets), outputs


def pack(context: _native.Context, w: Array) -> _native.PackedMatrix:
    weights, placement = _weights("pack", w, (2,))
    return _native.pack(context, weights, placement, weights.shape[0], weights.shape[1])


def gemm(
    context: _native.Context,
    x: Array,
    w: Array | _native.PackedMatrix,
    bias: Array | None,
    alpha: float,
    beta: float,
    out: Array | None,
    config: Mapping[str, int | str],
) -> View:
    if beta != 0 and out is None:
        raise ValueError("gemm: beta scales what out holds, so it needs out")
    weights, w_at = (w, (False, 0, 0)) if isinstance(w, _native.PackedMatrix) else _weights("gemm", w, (2, 3))
    inputs, offsets, outputs = _operands("gemm", x, weights.shape, bias, out)
    *batch, n, k = weights.shape
    rows = inputs.shape[:-1] if batch else (math.prod(inputs.shape[:-1]),)
    inputs, x_at = _placed(inputs.reshape(*rows, k))
    target = outputs.reshape(*rows, n)
    out_at = _placement(target)
    if out_at is None or out_at[0] or (outputs.size and not np.may_share_memory(target, outputs)):
        raise ValueError(f"gemm: out must have contiguous, evenly spaced rows; got the strides {outputs.strides}")
    sizes = (math.prod(batch), rows[-1], n, k)
    _native.gemm(context, sizes, inputs, x_at, weights, w_at, target, out_at, offsets, alpha, beta, config)
    return outputs


def _row_stride(rows: View) -> int | None:
    placement = _placement(rows)
    return None if placement is None or placement[0] else placement[1]


def matmul(
    context: _native.Context,
    x: Array,
    w: _native.Weights,
    bias: Array | None,
    routes: Array | None,
    out: Array | None,
    config: Mapping[str, int | str],
) -> View:
    if not isinstance(w, _native.Weights):
        raise TypeError(f"matmul: w must come from weights(); got {type(w).__name__}")
    *experts, n, k = w.shape
    inputs = view("matmul: x", x, FLOAT_OR_BF16)
    if inputs.shape[-1:] != (k,):
        raise ValueError(f"matmul: for w of the shape {w.shape}, x must be [..., {k}]; got {inputs.shape}")
    rows, used, chosen = inputs.shape[:-1], 0, None
    if routes is not None:
        given = view("matmul: routes", routes, INDICES)
        if given.shape[-1:] in ((), (0,)) or rows not in (given.shape, given.shape[:-1]):
            raise ValueError(
                f"matmul: routes must be [..., U] with U of at least 1, and x [..., K] or [..., U, K]; "
                f"got {given.shape} and {inputs.shape}"
            )
        rows, used, chosen = given.shape, given.shape[-1], given.astype(np.int32, order="C")
        if not np.array_equal(chosen, given):
            raise ValueError(f"matmul: routes must be from -1 to {math.prod(experts) - 1}")
    elif experts:
        raise ValueError(f"matmul: weights of {experts[0]} experts need routes")

    offsets = None
    if bias is not None:
        offsets = view("matmul: bias", bias, FLOAT_OR_BF16)
        if offsets.shape != (*experts, n):
            raise ValueError(f"matmul: bias must have the shape {(*experts, n)}; got {offsets.shape}")
        offsets = np.ascontiguousarray(offsets if offsets.itemsize == 4 else offsets.astype(np.int32) << 16)
    outputs = (
        np.empty((*rows, n), inputs.dtype) if out is None else writable("matmul: out", out, FLOAT_OR_BF16, (*rows, n))
    )
    target = outputs.reshape(math.prod(rows), n)
    if (ldy := _row_stride(target)) is None or (outputs.size and not np.may_share_memory(target, outputs)):
        raise ValueError(f"matmul: out must have contiguous, evenly spaced rows; got the strides {outputs.strides}")
    source = inputs.reshape(math.prod(inputs.shape[:-1]), k)
    if (ldx := _row_stride(source)) is None:
        source, ldx = source.copy(), 0
    _native.matmul(context, source, ldx, w, target, ldy, offsets, chosen, used, config)
    return outputs.view(x.dtype) if isinstance(x, np.ndarray) and out is None else outputs
