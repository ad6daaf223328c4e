"""The memory on which a launch's configs are timed and checked. Afterwards the caller's tensors are as they were.

A tensor that fills most of its storage is replaced by a private copy of that storage. Any other is used where it lies,
and what it spans is saved and put back: a view of a large pool, or a tensor that the kernel reaches by its address.
"""

import bisect
import contextlib
import copy
import gc
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._source import Accesses
from ._spans import INTEGERS_BY_BYTES, REAL, Span

# A storage is copied whole if it is at most twice what its arguments span, plus this.
_SLACK_BYTES = 1 << 16

# Saved tensors take no more of the host than this, since a container's limit may be far below the free memory.
_MOST_HOST_BYTES = 4 << 30

_LOWEST_ADDRESS = 1 << 22
_LONGEST_TABLE = 1 << 16

_PACKED_FLOATS = ("float4", "e8m0")


@dataclass
class _View:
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


def _view(storage: Any, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def _storage_of(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _replaced(value: Any, replace: Callable[[Any, bool], Any], opaque: bool = False) -> Any:
    """The argument, with each tensor or scalar in it replaced."""
    if isinstance(value, tuple):
        parts = [_replaced(part, replace) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if isinstance(getattr(value, "base", None), torch.Tensor):  # A tensor descriptor, or triton.reinterpret().
        value = copy.copy(value)
        value.base = _replaced(value.base, replace, hasattr(value, "dtype"))
        return value
    return replace(value, opaque)


def _addresses_in(value: Any) -> list[int]:
    """The integers that are large enough to be addresses."""
    if isinstance(value, torch.Tensor) and value.dtype in (torch.int64, torch.uint64):
        numbers = value.flatten().tolist() if value.numel() <= _LONGEST_TABLE else []
    else:
        numbers = [value] if type(value) is int else []
    return [number for number in numbers if number >= _LOWEST_ADDRESS]


def _views_at(names: Mapping[int, str]) -> Iterator[_View]:
    """The program's tensors that hold any of these addresses."""
    addresses = sorted(names)
    for tensor in gc.get_objects() if addresses else ():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_complex():
            with contextlib.suppress(RuntimeError):  # It may have no storage.
                low, high = (_storage_of(tensor)[0] + offset for offset in _View("", tensor).bytes)
                place = bisect.bisect_left(addresses, low)
                if _storage_of(tensor)[0] and tensor.numel() and place < len(addresses) and addresses[place] < high:
                    yield _View(names[addresses[place]], tensor, pinned=True)


def _merged(views: list[_View]) -> list[tuple[int, int, list[_View]]]:
    """The ranges of bytes in which views of one type overlap, each with its views."""
    ranges: list[tuple[int, int, list[_View]]] = []
    for view in sorted(views, key=lambda view: (str(view.dtype), view.bytes)):
        low, high = view.bytes
        if ranges and ranges[-1][2][0].dtype == view.dtype and low < ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(high, ranges[-1][1]), [*ranges[-1][2], view]
        else:
            ranges.append((low, high, [view]))
    return ranges


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Workspace:
    def __init__(self, named: Mapping[str, Any], declared: Collection[str], accesses: Accesses, tight: bool) -> None:
        """`declared` names the arguments that the kernel is said to write. If `tight`, no copy is on the GPU."""
        self.spans: list[Span] = []
        self.sees_all = not accesses.makes_pointers
        self._declared, self._accesses, self.tight = declared, accesses, tight
        self._copies: dict[tuple[int, int], Any] = {}
        self._host_bytes = min(_MOST_HOST_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)
        wait_for_gpu()
        by_storage = defaultdict(list)
        for view in self._views_of(named):
            by_storage[_storage_of(view.tensor)].append(view)
        for storage, views in by_storage.items():
            # NumPy and DLPack can give one memory several storages.
            self._add(views, alone=not any(_overlap(storage, other) for other in by_storage if other != storage))

    def _views_of(self, named: Mapping[str, Any]) -> list[_View]:
        views: list[_View] = []
        addresses: dict[int, str] = {}

        def note(value: Any, opaque: bool) -> None:
            if not isinstance(value, torch.Tensor):
                self.sees_all &= not hasattr(value, "data_ptr")
            elif value.numel() and value.untyped_storage().nbytes():
                views.append(_View(name, value, opaque, name in self._declared or (value.is_cpu and value.is_pinned())))
            if isinstance(value, torch.Tensor) or self._accesses.makes_pointers:
                addresses.update(dict.fromkeys(_addresses_in(value), name))

        for name in named:
            _replaced(named[name], note)
        return [*views, *_views_at(addresses)]

    def _add(self, views: list[_View], alone: bool) -> None:
        """The views are those of one storage."""
        storage, ranges = views[0].tensor.untyped_storage(), _merged(views)
        small = storage.nbytes() <= 2 * sum(high - low for low, high, _ in ranges) + _SLACK_BYTES
        private = small and alone and not self.tight and not any(view.pinned for view in views)
        if private:
            self._copies[_storage_of(views[0].tensor)] = _view(storage, torch.uint8).clone().untyped_storage()
        if private and len({view.dtype for view in views}) == 1:
            # A kernel may go past the end of a view that it gets only as an address.
            cuts = [0, *(low for low, _, _ in ranges[1:]), storage.nbytes()]
            ranges = [(cuts[index], cuts[index + 1], inside) for index, (_, _, inside) in enumerate(ranges)]
        for low, high, inside in ranges:
            dtype, names = inside[0].dtype, list(dict.fromkeys(view.name for view in inside))
            layout = low // dtype.itemsize, ((high - low) // dtype.itemsize,)
            callers = _view(storage, dtype, *layout)
            if private:
                work, first = _view(self._copies[_storage_of(callers)], dtype, *layout), callers
            else:
                work, first = callers, self.keep(callers) if self._may_write(names) or not self.tight else callers
            tensors = [view.tensor for view in inside]
            places = [(int(one.storage_offset()) - layout[0], tuple(one.shape), one.stride()) for one in tensors]
            pure = alone and sum(_overlap((low, high), other[:2]) for other in ranges) == 1
            only_stored_to = set(names) <= self._accesses.written - self._accesses.read
            written = only_stored_to or any(name in self._declared for name in names)
            self.spans.append(Span(names, work, first, places, private, pure, written))

    def _may_write(self, names: list[str]) -> bool:
        return self._accesses.makes_pointers or any(
            name in {*self._accesses.written, *self._declared} for name in names
        )

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy, for as long as the workspace lasts."""
        if not self.tight:
            return tensor.clone()
        self._host_bytes -= tensor.nbytes
        if self._host_bytes < 0:
            raise MemoryError("the copies are too large for the host")
        return tensor.to("cpu", copy=True)

    def stand_in(self, argument: Any) -> Any:
        """What the kernel gets for an argument. Copies have the originals' layout, and share what those share."""

        def replace(value: Any, _opaque: bool) -> Any:
            if not isinstance(value, torch.Tensor) or _storage_of(value) not in self._copies:
                return value
            layout = value.storage_offset(), value.size(), value.stride()
            return _view(self._copies[_storage_of(value)], value.dtype, *layout)

        return _replaced(argument, replace)

    def restore_outputs(self) -> None:
        """For a launch that is timed. From the host, it fetches only what may steer the kernel."""
        for span in self.spans:
            steers = not span.work.is_floating_point() or any(name in self._declared for name in span.names)
            if span.start != REAL or (span.written and (steers or not self.tight)):
                span.begin(REAL)

    def put_back(self) -> None:
        """Gives the caller's tensors their first content."""
        wait_for_gpu()
        spans = [span for span in self.spans if not span.private]
        for span in spans:
            span.written |= self._may_write(span.names)
        # These come first, since they need no comparison, which could run out of memory.
        for span in sorted(spans, key=lambda span: not span.written):
            span.begin(REAL)
        wait_for_gpu()
