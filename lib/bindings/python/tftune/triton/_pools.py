"""A stand-in for a pool that is too large to copy, of which a kernel touches a few rows.

It has as many addresses as the pool, and little memory. The rows that the launch's integers may name get pages of their
own, with the pool's content. All other addresses share a few spare pages. So a wrong guess at the rows can spoil a
search, but never the caller's pool.
"""

from collections.abc import Collection, Sequence

import torch

from ._arguments import View, tensor_on
from ._memory import GRANULE_BYTES, shared_pages

# Mapping a page takes up to 0.1 ms, so a larger pool gets larger pages.
_MOST_PAGES = 4096

# A prime, so that rows at a regular distance rarely meet in one page.
_SPARE_PAGES = 13

# If the integers name more of the pool than this, they are no list of a few rows.
_MOST_NAMED_SHARE = 0.125

# A kernel that changes more of the spare pages than this goes all over the tensor.
_MOST_CHANGED_SHARE = 0.25


def _named_pages(views: Sequence[View], integers: Collection[int], page_bytes: int) -> list[int]:
    pages: set[int] = set()
    for view in views:
        for row in {number for number in integers if 0 <= number < len(view.tensor)}:
            low, high = View("", view.tensor[row]).bytes
            pages.update(range(low // page_bytes, (high - 1) // page_bytes + 1))
    return sorted(pages)


class Pool:
    """`addresses` stands in for the whole storage. `memory` is each of its pages once, and `first` their content."""

    def __init__(self, views: Sequence[View], integers: Collection[int]) -> None:
        """The views are those of one storage."""
        storage = views[0].tensor.untyped_storage()
        real = tensor_on(storage, torch.uint8)
        page_bytes = -(-len(real) // (_MOST_PAGES * GRANULE_BYTES)) * GRANULE_BYTES
        count = -(-len(real) // page_bytes)
        named = _named_pages(views, integers, page_bytes)
        named = named if len(named) <= _MOST_NAMED_SHARE * count else []
        own = {page: place for place, page in enumerate(named, _SPARE_PAGES)}
        table = [own.get(page, page % _SPARE_PAGES) for page in range(count)]
        origins = [min(views[0].bytes[0] // page_bytes + page, count - 1) for page in range(_SPARE_PAGES)] + named
        self.addresses, self.memory = shared_pages(storage.device, page_bytes, [table, range(len(origins))])
        for page, origin in zip(self.memory.split(page_bytes), origins, strict=True):
            content = real[origin * page_bytes : (origin + 1) * page_bytes]
            page.zero_()[: len(content)] = content
        self.first = self.memory.clone()
        self._spare_bytes = _SPARE_PAGES * page_bytes

    def is_touched_all_over(self) -> bool:
        """After one launch on its first content."""
        now, first = (one[: self._spare_bytes].view(torch.int64) for one in (self.memory, self.first))
        return int((now != first).count_nonzero()) > _MOST_CHANGED_SHARE * len(now)
