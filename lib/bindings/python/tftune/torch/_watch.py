"""Knows whether a weight may have been written since a packed copy was made of it.

A tensor's version counter misses writes through `.data`, NumPy and DLPack. But all of them must ask the storage for a
writable pointer, and PyTorch clears a storage's copy-on-write mark when one does. So a weight is marked, which copies
nothing as no clone is kept, and it is unchanged for as long as that mark stays. This holds only if nobody had such a
pointer before, so a weight is marked only while nothing else refers to its memory.
"""

import ctypes
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from ._copy import copied


@dataclass(frozen=True, eq=False)
class Seal:
    """Stands for one storage's content, from its marking to its next write."""


@dataclass(frozen=True)
class Unwatchable:
    reason: str


_IN_USE = Unwatchable("a view, a state_dict or an autograd graph refers to its memory")
# Unlike _IN_USE, this lasts as long as the storage.
FOREIGN = Unwatchable("its memory is shared, or is not PyTorch's")

# The attribute in which a storage keeps its seal, or FOREIGN. Layers may share a storage, and a mark that one of them
# renews must not pass for the mark that another saw.
_STATE = "_tftune_seal"

_storage_address: Callable[[torch.Tensor], int] = vars(torch._C)["_data_address"]  # PyTorch's stubs lack it.
# PyTorch 2.7 has this function only in its builds for CUDA. There, a storage's count follows its vtable pointer.
_storage_uses: Callable[[int], int] = vars(torch._C).get(
    "_storage_Use_Count", lambda storage: ctypes.c_uint32.from_address(storage + 8).value
)


def address(tensor: torch.Tensor) -> int:
    """The first element's address, for reading only: data_ptr() would clear the copy-on-write mark."""
    return int(_storage_address(tensor) + tensor.storage_offset() * tensor.element_size())


def _has_other_users(weight: torch.Tensor, readers: int = 0) -> bool:
    # Two references to the storage are expected: the weight and the storage's Python object. Before PyTorch 2.10 that
    # object counts only while it is held.
    storage = weight.untyped_storage()
    return bool(weight._use_count() > 1 + readers or _storage_uses(storage._cdata) > 2)


def seal(weight: torch.Tensor, readers: int) -> Seal | Unwatchable:
    """The same seal as last time if, and only if, nothing can have written to the weight's storage since.

    `readers` counts the references to the tensor that the caller knows to be harmless.
    """
    attributes = vars(weight.untyped_storage())
    current: Seal | Unwatchable | None = attributes.get(_STATE)
    if current is FOREIGN or (current and torch._C._is_cow_tensor(weight)):
        return current
    if _has_other_users(weight, readers):
        return _IN_USE
    # The new seal comes before the mark, so that another thread never sees the mark beside the old one.
    attributes[_STATE] = fresh = Seal()
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        attributes[_STATE] = FOREIGN
        return FOREIGN
    return fresh


def _version(weight: torch.Tensor) -> tuple[int, int, int]:
    return address(weight), weight.nbytes, 0 if weight.is_inference() else weight._version


class Checksums:
    """Stands for the content of a weight in shared memory, which takes no mark, and which other processes may write.

    Reading all of it would cost more than the product, so each call compares one part, and the next call the next.
    """

    _PART_BYTES = 8192

    def __init__(self, weight: torch.Tensor) -> None:
        self._version, self._calls = _version(weight), 0
        self._sums = [self._sum(0)]

    def _sum(self, part: int) -> int:
        (start, size, _), first = self._version, part * self._PART_BYTES
        return zlib.crc32((ctypes.c_char * min(self._PART_BYTES, size - first)).from_address(start + first))

    def complete(self) -> None:
        """Until this call only the first part is compared, so that a weight that keeps changing costs little."""
        self._sums = self._sums[:1] + [self._sum(part) for part in range(1, -(-self._version[1] // self._PART_BYTES))]

    def match(self, weight: torch.Tensor) -> bool:
        self._calls += 1
        part = self._calls % len(self._sums)
        return _version(weight) == self._version and self._sum(part) == self._sums[part]


def unmap(weight: torch.Tensor, mappings: Iterable[range]) -> int:
    """Copies a weight that is memory-mapped from a checkpoint, and so cannot be marked, into PyTorch's own memory.

    Returns the bytes moved.
    """
    start = address(weight)
    if _has_other_users(weight) or not any(start in mapping for mapping in mappings):
        return 0
    with torch.inference_mode(weight.is_inference()):
        weight.data = copied(weight.detach())
    return int(weight.nbytes)
