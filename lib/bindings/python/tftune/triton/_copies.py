"""Private copies of a launch's tensors, on which configs are timed and checked. The caller's are only read.

Nothing says which arguments a kernel writes, so that is learnt from the first config that runs, which is the default.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

# An output may be off by this share of its value plus this share of the outputs' root mean square. Configs add up in
# different orders, and round to the narrowest floating-point type among the arguments on the way. fp32 products may use
# TF32, which has the digits of fp16.
_TOLERANCE_BY_BYTES = {8: 1e-9, 4: 4e-3}
_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FP8_TOLERANCE = 0.25

# Arithmetic goes through a buffer in pieces of this many elements, to keep its temporaries small.
_PIECE = 1 << 24


def _pieces(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    return zip(*(tensor.split(_PIECE) for tensor in tensors), strict=True)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _view(storage: Any, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


@dataclass
class _Buffer:
    """A storage as a flat tensor. Arguments that share one share its copy."""

    names: list[str]
    original: torch.Tensor
    private: torch.Tensor

    def started(self, piece: torch.Tensor, scale: float) -> torch.Tensor:
        return (_wide(piece) * scale).to(piece.dtype) if scale != 1 and piece.is_floating_point() else piece

    def restore(self, scale: float = 1) -> None:
        for original, private in _pieces(self.original, self.private):
            private.copy_(self.started(original, scale))

    def changed(self, scale: float = 1) -> bool:
        return not all(
            torch.equal(private.view(torch.uint8), self.started(original, scale).view(torch.uint8))
            for original, private in _pieces(self.original, self.private)
        )


@dataclass
class _Output:
    buffer: _Buffer
    expected: torch.Tensor
    tolerance: float
    typical: float = 0

    def measure(self, scale: float) -> None:
        """Only what the kernel wrote counts, since the rest of the buffer may hold anything."""
        squares, count = 0.0, 0
        for original, expected in _pieces(self.buffer.original, self.expected):
            values = _wide(expected)
            written = values[(values != _wide(self.buffer.started(original, scale))) & values.isfinite()].double()
            squares, count = squares + float(written.square().sum()), count + written.numel()
        self.typical = (squares / max(count, 1)) ** 0.5

    def agrees(self) -> bool:
        if not self.expected.is_floating_point():
            return bool(torch.equal(self.buffer.private.view(torch.uint8), self.expected.view(torch.uint8)))
        return all(
            torch.allclose(
                _wide(actual), _wide(expected), self.tolerance, self.tolerance * self.typical, equal_nan=True
            )
            for actual, expected in _pieces(self.buffer.private, self.expected)
        )


class Copies:
    # A check starts from outputs that are scaled by this, so that a right answer which is left over from an earlier
    # call cannot pass for the config's own. Unlike NaN, it is a sound input for a kernel that works in place.
    _CHECK_SCALE = 0.5

    def __init__(self, tolerance: float | Mapping[str, float] | None) -> None:
        self._tolerance = tolerance
        self._buffers: dict[int, _Buffer] = {}
        self._written: list[_Buffer] | None = None
        self._outputs: list[_Output] = []
        self.unsteady: list[str] = []  # Outputs that the default itself does not reproduce.

    def of(self, name: str, value: Any) -> Any:
        """The argument, with each tensor in it replaced by a copy of the same layout and alignment."""
        if isinstance(value, tuple):
            parts = [self.of(name, part) for part in value]
            return value._make(parts) if hasattr(value, "_make") else tuple(parts)
        if isinstance(value, torch.Tensor):
            storage = value.untyped_storage()
            if storage.data_ptr() not in self._buffers:
                original = _view(storage, value.dtype)
                pinned = value.is_cpu and value.is_pinned()
                private = torch.empty(original.shape, dtype=value.dtype, device=value.device, pin_memory=pinned)
                self._buffers[storage.data_ptr()] = _Buffer([], original, private.copy_(original))
            buffer = self._buffers[storage.data_ptr()]
            buffer.names.append(name)
            layout = value.storage_offset(), value.size(), value.stride()
            return _view(buffer.private.untyped_storage(), value.dtype, *layout)
        if isinstance(getattr(value, "base", None), torch.Tensor):  # A tensor descriptor, or triton.reinterpret().
            value = copy.copy(value)
            value.base = self.of(name, value.base)
        return value

    @property
    def learnt(self) -> bool:
        return self._written is not None

    @property
    def checkable(self) -> bool:
        return bool(self._outputs)

    def restore(self) -> None:
        for buffer in self._written or ():
            buffer.restore()

    def _tolerance_of(self, buffer: _Buffer) -> float:
        given = (
            self._tolerance if isinstance(self._tolerance, Mapping) else dict.fromkeys(buffer.names, self._tolerance)
        )
        if named := [value for name in buffer.names if (value := given.get(name)) is not None]:
            return max(named)
        types = [one.original.dtype for one in self._buffers.values() if one.original.is_floating_point()]
        # Products of fp8 inputs are exact, so only an output is held to fp8's few digits.
        types = [dtype for dtype in types if dtype.itemsize > 1 or dtype == buffer.original.dtype]
        tolerances = (_TOLERANCE.get(dtype, _TOLERANCE_BY_BYTES.get(dtype.itemsize, _FP8_TOLERANCE)) for dtype in types)
        return max(tolerances, default=0)

    def learn(self, launch: Callable[[], object]) -> None:
        """Finds the outputs, and takes this launch's as right."""
        buffers = list(self._buffers.values())
        written: set[int] = set()
        # An output may hold the right answer already. It will not once each buffer is scaled by a factor of its own.
        for scales in ([1.0] * len(buffers), [0.5 + 0.4 / (index + 1.3) for index in range(len(buffers))]):
            for buffer, scale in zip(buffers, scales, strict=True):
                buffer.restore(scale)
            launch()
            written |= {index for index, buffer in enumerate(buffers) if buffer.changed(scales[index])}
        self._run_for_check(launch, [buffers[index] for index in written])
        self._written = [buffers[index] for index in sorted(written)]
        for buffer in self._written:
            if (tolerance := self._tolerance_of(buffer)) < float("inf"):
                self._outputs.append(_Output(buffer, buffer.private.clone(), tolerance))
                self._outputs[-1].measure(self._CHECK_SCALE)
        self.unsteady = self.wrong_outputs(launch)
        self._outputs = [output for output in self._outputs if output.buffer.names[0] not in self.unsteady]

    def _run_for_check(self, launch: Callable[[], object], written: list[_Buffer]) -> None:
        for buffer in self._buffers.values():
            buffer.restore(self._CHECK_SCALE if any(buffer is one for one in written) else 1)
        launch()

    def wrong_outputs(self, launch: Callable[[], object]) -> list[str]:
        """The names of the arguments that this launch leaves different from the default's."""
        self._run_for_check(launch, self._written or [])
        return [output.buffer.names[0] for output in self._outputs if not output.agrees()]
