"""Knows whether a weight may have been written since a packed copy was made of it.

A tensor's version counter misses writes through `.data`, NumPy and DLPack. But all of them must ask the storage for a
writable pointer, and PyTorch clears a storage's copy-on-write mark when one does. So a weight is marked, which copies
nothing as no clone is kept, and it is unchanged for as long as that mark stays. This holds only if nobody had such a
pointer before, so a weight is marked only while nothing else refers to its memory.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch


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


def address(tensor: torch.Tensor) -> int:
    """The first element's address, for reading only: data_ptr() would clear the copy-on-write mark."""
    return int(_storage_address(tensor) + tensor.storage_offset() * tensor.element_size())


def _has_other_users(weight: torch.Tensor, readers: int = 0) -> bool:
    # Two references to the storage are expected: the weight and the storage's Python object.
    return bool(weight._use_count() > 1 + readers or torch._C._storage_Use_Count(weight.untyped_storage()._cdata) > 2)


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


def unmap(weight: torch.Tensor, mappings: Iterable[range]) -> int:
    """Copies a weight that is memory-mapped from a checkpoint, and so cannot be marked, into PyTorch's own memory.

    Returns the bytes moved.
    """
    start = address(weight)
    if _has_other_users(weight) or not any(start in mapping for mapping in mappings):
        return 0
    with torch.inference_mode(weight.is_inference()):
        weight.data = weight.detach().clone()
    return int(weight.nbytes)
