"""The tensors in a launch's arguments, and where in memory they lie."""

import bisect
import contextlib
import copy
import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._spans import INTEGERS_BY_BYTES

_LOWEST_ADDRESS = 1 << 22
_LONGEST_TABLE = 1 << 16

_PACKED_FLOATS = ("float4", "e8m0")


@dataclass
class View:
    name: str
    tensor: torch.Tensor
    opaque: bool = False  # The kernel reads it as another type.
    pinned: bool = False  # A copy cannot stand in for it.

    @property
    def dtype(self) -> torch.dtype:
        dtype = self.tensor.dtype
        numbers = dtype.is_floating_point and not self.opaque and not any(one in str(dtype) for one in _PACKED_FLOATS)
        return dtype if numbers else INTEGERS_BY_BYTES[dtype.itemsize]

    @property
    def bytes(self) -> tuple[int, int]:
        """From the start of the storage."""
        tensor, first = self.tensor, int(self.tensor.storage_offset())
        last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return first * tensor.element_size(), (last + 1) * tensor.element_size()


def storage_of(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def tensor_on(storage: Any, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def replaced(value: Any, replace: Callable[[Any, bool], Any], opaque: bool = False) -> Any:
    """The argument, with each tensor or scalar in it replaced."""
    if isinstance(value, tuple):
        parts = [replaced(part, replace) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if isinstance(getattr(value, "base", None), torch.Tensor):  # A tensor descriptor, or triton.reinterpret().
        value = copy.copy(value)
        value.base = replaced(value.base, replace, hasattr(value, "dtype"))
        return value
    return replace(value, opaque)


def integers_in(value: Any, dtypes: tuple[torch.dtype, ...]) -> list[int]:
    """Of a scalar, or of a table of one of these types."""
    if isinstance(value, torch.Tensor) and value.dtype in dtypes:
        return value.flatten().tolist() if value.numel() <= _LONGEST_TABLE else []
    return [value] if type(value) is int else []


def addresses_in(value: Any) -> list[int]:
    """The integers that are large enough to be addresses."""
    return [number for number in integers_in(value, (torch.int64, torch.uint64)) if number >= _LOWEST_ADDRESS]


def views_at(names: Mapping[int, str]) -> Iterator[View]:
    """The program's tensors that hold any of these addresses."""
    addresses = sorted(names)
    for tensor in gc.get_objects() if addresses else ():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_complex():
            with contextlib.suppress(RuntimeError):  # It may have no storage.
                low, high = (storage_of(tensor)[0] + offset for offset in View("", tensor).bytes)
                place = bisect.bisect_left(addresses, low)
                if storage_of(tensor)[0] and tensor.numel() and place < len(addresses) and addresses[place] < high:
                    yield View(names[addresses[place]], tensor, pinned=True)
