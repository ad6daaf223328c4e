"""A stretch of memory in one data type, which configs run on, and a record of what it held at first."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

INTEGERS_BY_BYTES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Arithmetic goes through a span in pieces of this many elements, to keep its temporaries small.
_PIECE = 1 << 21

# A tensor is blank if this share of a sample has one value. A triangular matrix is not.
_BLANK_SHARE = 0.75
_SAMPLE = 256


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(INTEGERS_BY_BYTES[tensor.element_size()])


def wide(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor if tensor.dtype == torch.float64 else tensor.float() if tensor.is_floating_point() else tensor.double()
    )


class Start(NamedTuple):
    """What a span holds before a launch: its first content, multiplied by `scale`.

    With `noise`, each element is also multiplied by a random factor below 1, and `noise` stands in for zeros and NaN.
    """

    scale: float = 1
    noise: float = 0


REAL = Start()


@dataclass(eq=False)
class Span:
    """One of `work` and `first` is the caller's memory, and the other a copy, perhaps on the host. Both are flat."""

    names: list[str]
    work: torch.Tensor
    first: torch.Tensor
    views: list[tuple[int, tuple[int, ...], tuple[int, ...]]]  # The arguments in it: offset, size and strides.
    private: bool  # `work` is the copy.
    pure: bool  # No argument of another type lies in it.
    written: bool = False
    start: Start = field(default=REAL, init=False)

    @property
    def may_vary(self) -> bool:
        """Integers may be indices, and other threads may be reading what the kernel only reads."""
        return self.work.is_floating_point() and self.pure and (self.private or self.written)

    def blank_values(self) -> list[float]:
        """For each argument that holds mostly one value, that value. NaN and the infinities count as 0."""
        blanks, draw = [], random.Random(0)
        for offset, size, strides in self.views:
            count = torch.Size(size).numel()
            indices = torch.tensor(draw.sample(range(count), min(count, _SAMPLE)), device="cpu")
            places = torch.full_like(indices, offset)
            for extent, stride in zip(size, strides, strict=True):
                places, indices = places + indices % extent * stride, indices // extent
            sample = bits(self.first)[places].cpu().view(self.first.dtype)
            ((value, times),) = Counter(wide(sample).nan_to_num(0, 0, 0).tolist()).most_common(1)
            if times >= _BLANK_SHARE * len(sample) and (count > 1 or value == 0):
                blanks.append(value)
        return blanks

    def pieces(self, other: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Of `work`, each with the same piece of `other`, on the same device."""
        for work, piece in zip(self.work.split(_PIECE), other.split(_PIECE), strict=True):
            yield work, piece.to(work.device)

    def pieces_with_start(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        if self.start == REAL:
            yield from self.pieces(self.first)
            return
        generator = torch.Generator(self.work.device).manual_seed(hash((self.start, *map(ord, self.names[0]))))
        for work, first in self.pieces(self.first):
            values = wide(first)
            if self.start.noise:
                values = torch.where(values.isfinite() & (values != 0), values, self.start.noise)
                # Positive, for roots and logarithms, and skewed, so that the mean of a part differs from the whole's.
                draws = torch.rand(len(values), generator=generator, dtype=values.dtype, device=values.device)
                values = values * (0.03 + 0.97 * draws**3)
            scaled = (values * self.start.scale).to(first.dtype)
            yield work, torch.where(values.isfinite(), bits(scaled), bits(first)).view(first.dtype)

    def changed(self) -> bool:
        return self.work is not self.first and not all(
            torch.equal(bits(work), bits(start)) for work, start in self.pieces_with_start()
        )

    def begin(self, start: Start) -> None:
        self.start = start
        if not (self.written or self.changed()):
            return
        if start == REAL:
            bits(self.work).copy_(bits(self.first))
        else:
            for work, piece in self.pieces_with_start():
                work.copy_(piece)
