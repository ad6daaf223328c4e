"""The short way to gemm and matmul, for plain arrays without gaps. It declines all else, errors included."""

import sys
from typing import Any

import numpy as np

from . import _native

_FLOAT32 = np.dtype("float32")


def is_plain(tensor: Any) -> bool:
    """Whether it is a PyTorch tensor of values in host memory, and nothing more."""
    torch = sys.modules.get("torch")
    return bool(
        torch is not None
        and (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not tensor.is_neg()
    )


def _memory(array: Any, dtype: Any) -> Any:
    """What the extension takes for an array of that type, or None."""
    if type(array) is np.ndarray:
        return array if array.dtype is dtype and array.flags.carray else None
    if not (is_plain(array) and array.dtype is dtype and array.is_contiguous()):
        return None
    if array.requires_grad and sys.modules["torch"].is_grad_enabled():
        return None
    address = array.data_ptr()
    return address if address and address % dtype.itemsize == 0 else None


def product(context: _native.Context, x: Any, w: Any, bias: Any, out: Any) -> Any:
    """The result, or None. `w` is Weights for matmul, and else for gemm."""
    dtype = getattr(x, "dtype", None)
    source = _memory(x, dtype)
    if source is None:
        return None
    is_tensor, is_matmul = source is not x, type(w) is _native.Weights
    torch: Any = sys.modules["torch"] if is_tensor else None
    bf16 = is_tensor and is_matmul and dtype is torch.bfloat16
    if not (bf16 or dtype is (torch.float32 if is_tensor else _FLOAT32)):
        return None
    weights = w if is_matmul or type(w) is _native.PackedMatrix else _memory(w, dtype)
    if weights is None or len(sizes := w.shape) != 2:
        return None
    n, k = sizes
    shape = [*x.shape]
    if not shape or shape[-1] != k or k == 0:
        return None
    shape[-1] = n
    offsets = 0 if bias is None else _memory(bias, dtype)
    if offsets is None or (bias is not None and bias.shape != (n,)):
        return None
    if out is None:
        out = x.new_empty(*shape) if is_tensor else np.empty(shape, _FLOAT32)
        target = out.data_ptr() if is_tensor else out
    elif (target := _memory(out, dtype)) is None or [*out.shape] != shape:
        return None
    elif is_tensor:
        torch.autograd.graph.increment_version(out)
    m = (x.numel() if is_tensor else x.size) // k
    if is_matmul:
        _native.dense_matmul(context, source, w, offsets, target, m, bf16, 0, 0, 0, False)
    else:
        _native.dense_gemm(context, source, weights, offsets, target, m, n, k, True, 0)
    return out
