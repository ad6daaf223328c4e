"""The short way to gemm and matmul, for plain arrays without gaps. It declines all else, errors included."""

import sys
from typing import Any

import numpy as np

from ._native import Context, PackedMatrix, Weights, dense_gemm, dense_matmul

_FLOAT32 = np.dtype("float32")


def _array(array: Any, dtype: Any, _: Any, /) -> Any:
    return array if type(array) is np.ndarray and array.dtype is dtype and array.flags.carray else None


def _address(tensor: Any, dtype: Any, torch: Any, /) -> Any:
    """A tensor that has no memory of its own, such as a sparse one or one under vmap, raises RuntimeError."""
    if (
        (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and tensor.dtype is dtype
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and not (tensor.requires_grad and torch.is_grad_enabled())
    ):
        address: int = tensor.data_ptr()
        return address if address and not address & 3 else None
    return None


def product(context: Context, x: Any, w: Any, bias: Any, out: Any) -> Any:
    """The result, or None. `w` is Weights for matmul, and else for gemm."""
    kind, torch = type(w), None
    if type(x) is np.ndarray:
        memory, dtype, bf16 = _array, _FLOAT32, False
    elif (torch := sys.modules.get("torch")) is not None and type(x) is torch.Tensor:
        bf16 = kind is Weights and x.dtype is torch.bfloat16
        memory, dtype = _address, torch.bfloat16 if bf16 else torch.float32
    else:
        return None
    try:
        source = memory(x, dtype, torch)
        weights = w if kind is Weights or kind is PackedMatrix else memory(w, dtype, torch)
        offsets = 0 if bias is None else memory(bias, dtype, torch)
        target = 0 if out is None else memory(out, dtype, torch)
        if source is None or weights is None or offsets is None or target is None:
            return None
        (n, k), shape = w.shape, [*x.shape]
    except (RuntimeError, ValueError):
        return None
    if not shape or shape[-1] != k or k == 0 or (bias is not None and bias.shape != (n,)):
        return None
    shape[-1] = n
    if out is not None and [*out.shape] != shape:
        return None
    if torch is None:
        m = x.size // k
        if out is None:
            out = target = np.empty(shape, dtype)
    else:
        m = x.numel() // k
        if out is None:
            out = x.new_empty(*shape)
            target = out.data_ptr()
        else:
            torch.autograd.graph.increment_version(out)
    if kind is Weights:
        dense_matmul(context, source, w, offsets, target, m, bf16, 0, 0, 0, False)
    else:
        dense_gemm(context, source, weights, offsets, target, m, n, k, True, 0)
    return out
