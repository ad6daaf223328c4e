"""Turns a PyTorch weight into the copy that tftune's products read, and back."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeAlias

import numpy as np
import torch

from .. import _native
from .._formats import dequantize, quantize
from . import _watch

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


def pack(context: _native.Context, weight: torch.Tensor, rows_are_outputs: bool, format: str) -> Packed:
    """It only reads the weight, as _watch needs."""
    (n, k), threads = sizes(weight, rows_are_outputs), torch.get_num_threads()
    if format == "f32":
        return _native.pack_dense(context, _watch.address(weight), n, k, rows_are_outputs, threads)
    rows = weight.detach() if rows_are_outputs else weight.detach().mT.contiguous()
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


class FreedWeight(torch.Tensor):
    """Stands in for a weight of which only the packed copy is left. It has the weight's shape, type and device."""

    packed: _native.Weights
    rows_are_outputs: bool
    was_trainable: bool
    _is_param = True

    @staticmethod
    def __new__(
        cls: type["FreedWeight"], weight: torch.Tensor, packed: _native.Weights, rows_are_outputs: bool
    ) -> "FreedWeight":
        with torch.inference_mode(False):
            freed: FreedWeight = torch.Tensor._make_wrapper_subclass(
                cls, weight.shape, dtype=weight.dtype, device="cpu"
            )
        freed.packed, freed.rows_are_outputs, freed.was_trainable = packed, rows_are_outputs, weight.requires_grad
        return freed

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(f"{function} needs a weight that accelerate(keep_weights=False) has freed; undo that first")

    def __repr__(self, **_: Any) -> str:
        return f"FreedWeight({self.packed.format}, shape={tuple(self.shape)}, dtype={self.dtype})"

    def values(self) -> torch.Tensor:
        """What the products multiply by."""
        n, k = sizes(self, self.rows_are_outputs)
        rows, format = self.numel() // k, self.packed.format
        blocks = torch.empty(rows * _native.weights_bytes(format, k), dtype=torch.uint8, device="cpu")
        _native.unpack_dense(self.packed, blocks.data_ptr())
        own = format == OWN_FORMATS[self.dtype]
        flat = blocks.view(self.dtype) if own else torch.from_numpy(dequantize(blocks, format, rows, k)).to(self.dtype)
        stack = flat.view(*self.shape[:-2], n, k)
        return stack if self.rows_are_outputs else stack.mT.contiguous()

    def require_exact(self) -> None:
        if self.packed.format != OWN_FORMATS[self.dtype]:
            raise RuntimeError(
                f"accelerate(keep_weights=False) has freed the weights, and their {self.packed.format} copies cannot "
                "give them back; load the model again"
            )

    def original(self) -> torch.nn.Parameter:
        self.require_exact()
        with torch.inference_mode(False):
            return torch.nn.Parameter(self.values().clone(), self.was_trainable)

    def detach(self) -> torch.Tensor:
        """For state_dict. As an inference tensor the copy refuses writes, which would not reach the model."""
        self.require_exact()
        with torch.inference_mode():
            return self.values()

    def __deepcopy__(self, _: object) -> torch.nn.Parameter:
        return self.original()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.original().__reduce_ex__(protocol)
