"""The memory on which a launch's configs are timed and checked. Afterwards the caller's tensors are as they were.

A tensor that fills most of its storage is replaced by a private copy of that storage. Any other is used where it lies,
and what it spans is saved and put back: a view of a large pool, or a tensor that the kernel reaches by its address. A
kernel that gets the whole of a large pool runs on a stand-in for it.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Literal

import torch

from ._arguments import View, addresses_in, integers_in, replaced, storage_of, tensor_on, views_at
from ._memory import wait_for_gpu
from ._pools import Pool
from ._source import Accesses
from ._spans import REAL, Span

# A storage is copied whole if it is at most twice what its arguments span, plus this.
_SLACK_BYTES = 1 << 16

# Saved tensors take no more of the host than this, since a container's limit may be far below the free memory.
_MOST_HOST_BYTES = 4 << 30

# A tensor of this size may be a pool.
_LARGE_BYTES = 512 << 20

# Which tensors are copied: the small ones; all; or those that the kernel may write, and only to the host.
Copies = Literal["small", "all", "to host"]


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _merged(views: list[View]) -> list[tuple[int, int, list[View]]]:
    """The ranges of bytes in which views of one type overlap, each with its views."""
    ranges: list[tuple[int, int, list[View]]] = []
    for view in sorted(views, key=lambda view: (str(view.dtype), view.bytes)):
        low, high = view.bytes
        if ranges and ranges[-1][2][0].dtype == view.dtype and low < ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(high, ranges[-1][1]), [*ranges[-1][2], view]
        else:
            ranges.append((low, high, [view]))
    return ranges


class Workspace:
    def __init__(self, named: Mapping[str, Any], declared: Collection[str], accesses: Accesses, copies: Copies) -> None:
        """`declared` names the arguments that the kernel is said to write."""
        self.spans: list[Span] = []
        self.pools: list[Pool] = []
        self.sees_all = not accesses.makes_pointers
        self.tight = copies == "to host"
        self.spared = False  # A large tensor was not copied.
        self._declared, self._accesses, self._named = declared, accesses, named
        self._copies: dict[tuple[int, int], Any] = {}
        self._host_bytes = min(_MOST_HOST_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)
        wait_for_gpu()
        by_storage = defaultdict(list)
        for view in self._views_of(named):
            by_storage[storage_of(view.tensor)].append(view)
        for storage, views in by_storage.items():
            # NumPy and DLPack can give one memory several storages.
            alone = not any(_overlap(storage, other) for other in by_storage if other != storage)
            self._add(views, alone, spares=copies == "small")

    def _views_of(self, named: Mapping[str, Any]) -> list[View]:
        views: list[View] = []
        addresses: dict[int, str] = {}

        def note(value: Any, opaque: bool) -> None:
            if not isinstance(value, torch.Tensor):
                self.sees_all &= not hasattr(value, "data_ptr")
            elif value.numel() and value.untyped_storage().nbytes():
                views.append(View(name, value, opaque, value.is_cpu and value.is_pinned()))
            if isinstance(value, torch.Tensor) or self._accesses.makes_pointers:
                addresses.update(dict.fromkeys(addresses_in(value), name))

        for name in named:
            replaced(named[name], note)
        return [*views, *views_at(addresses)]

    def _add_pool(self, views: list[View]) -> None:
        tables = (torch.int32, torch.int64, torch.uint32, torch.uint64)
        pool = Pool(views, {number for value in self._named.values() for number in integers_in(value, tables)})
        self.pools.append(pool)
        self._copies[storage_of(views[0].tensor)] = pool.addresses.untyped_storage()
        work, first = pool.memory.view(views[0].dtype), pool.first.view(views[0].dtype)
        names = list(dict.fromkeys(view.name for view in views))
        self.spans.append(Span(names, work, first, [(0, (len(work),), (1,))], private=True, pure=True))

    def _add(self, views: list[View], alone: bool, spares: bool) -> None:
        """The views are those of one storage."""
        storage, ranges = views[0].tensor.untyped_storage(), _merged(views)
        spanned, movable = sum(high - low for low, high, _ in ranges), alone and not any(one.pinned for one in views)
        spared = spares and spanned >= _LARGE_BYTES
        self.spared |= spared
        one_type = len({view.dtype for view in views}) == 1
        if spared and movable and one_type and self._may_write([view.name for view in views]):
            self._add_pool(views)
            return
        declared = any(view.name in self._declared for view in views)
        small = storage.nbytes() <= 2 * spanned + _SLACK_BYTES
        private = small and movable and not (self.tight or spared or declared)
        if private:
            self._copies[storage_of(views[0].tensor)] = tensor_on(storage, torch.uint8).clone().untyped_storage()
        if private and one_type:
            # A kernel may go past the end of a view that it gets only as an address.
            cuts = [0, *(low for low, _, _ in ranges[1:]), storage.nbytes()]
            ranges = [(cuts[index], cuts[index + 1], inside) for index, (_, _, inside) in enumerate(ranges)]
        for low, high, inside in ranges:
            dtype, names = inside[0].dtype, list(dict.fromkeys(view.name for view in inside))
            layout = low // dtype.itemsize, ((high - low) // dtype.itemsize,)
            callers = tensor_on(storage, dtype, *layout)
            if private:
                work, first = tensor_on(self._copies[storage_of(callers)], dtype, *layout), callers
            else:
                saved = self._may_write(names) or not (self.tight or spared)
                work, first = callers, self.keep(callers) if saved else callers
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
            if not isinstance(value, torch.Tensor) or storage_of(value) not in self._copies:
                return value
            layout = value.storage_offset(), value.size(), value.stride()
            return tensor_on(self._copies[storage_of(value)], value.dtype, *layout)

        return replaced(argument, replace)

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
