"""What the default config writes, and whether another config writes the same.

Nothing says for certain which arguments a kernel writes, so the default's launches show that too.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import torch

from ._memory import wait_for_gpu
from ._spans import REAL, Span, Start, bits, wide
from ._workspace import Workspace

Tolerance: TypeAlias = float | Mapping[str, float] | None

# Launches a config, and calls the function that it gets before any hook can undo what the kernel wrote.
Launch: TypeAlias = Callable[[Callable[[], None]], None]

# An output may be off by this share of its value plus this share of the outputs' root mean square. Configs add up in
# different orders, and round to the narrowest floating-point type among the arguments on the way. fp32 products may use
# TF32, which has the digits of fp16.
_TOLERANCE = {torch.float64: 1e-9, torch.float32: 4e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FP8_TOLERANCE = 0.25

# A check starts from outputs that are scaled by this, so that a right answer which is left over from an earlier call
# cannot pass for the config's own. Unlike NaN, it is a sound input for a kernel that works in place.
_CHECK_SCALE = 0.5


class UncheckableError(Exception):
    """No config can be compared with the default. With `for_now`, that may be possible on other data."""

    def __init__(self, reason: str, for_now: bool = False) -> None:
        super().__init__(reason)
        self.for_now = for_now


@dataclass
class _Written:
    """Of the finite values that a launch wrote to a span. The rest of the span may hold anything."""

    low: float = math.inf
    high: float = -math.inf
    typical: float = 0

    def __init__(self, span: Span) -> None:
        squares, count = 0.0, 0
        for work, start in span.pieces_with_start():
            values = wide(work)
            values = values[(bits(work) != bits(start)) & values.isfinite()].double()
            if len(values):
                low, high, square = torch.stack([*values.aminmax(), values.square().sum()]).tolist()
                self.low, self.high = min(self.low, low), max(self.high, high)
                squares, count = squares + square, count + len(values)
        self.typical = math.sqrt(squares / max(count, 1))


class Reference:
    def __init__(self, workspace: Workspace, tolerance: Tolerance, default: Launch) -> None:
        """Raises UncheckableError, unless the user's tolerance exempts all outputs."""
        self._workspace, self._spans, self._tolerance = workspace, workspace.spans, tolerance
        self._blanks = {span: values for span in self._spans if (values := span.blank_values())}
        self._noise: dict[Span, float] = {}
        self._expected: dict[Span, tuple[torch.Tensor, _Written]] = {}
        self._starts: dict[Span, Start] = {}
        self._run(default, self._learn_noise)
        if any(pool.is_touched_all_over() for pool in workspace.pools):
            raise MemoryError("the kernel goes all over a large tensor")
        # An output may hold the right answer already. It will not once each span is scaled by a factor of its own.
        self._vary(lambda span: 0.5 + 0.4 / (self._spans.index(span) + 1.3))
        self._run(default, self._find_outputs)
        self._vary(lambda span: _CHECK_SCALE if span.written else 1)
        self._run(default, self._learn_outputs)
        self.checks = bool(self._expected) or not (tolerance == math.inf or any(one.written for one in self._spans))
        if not self.checks:
            return
        if not self._tells_configs_apart():
            raise UncheckableError("what the kernel writes on this data would not show a wrong config", for_now=True)
        if unsteady := self.wrong_outputs(default):
            raise UncheckableError(f"the default does not reproduce its own `{unsteady[0]}`")

    def _vary(self, scale_of: Callable[[Span], float]) -> None:
        """On blank tensors, such as a warm-up's zeros, wrong configs agree with right ones. So those get noise."""
        self._starts = {
            span: Start(scale_of(span), self._noise.get(span, 1) if span in self._blanks else 0)
            for span in self._spans
            if span.may_vary
        }

    def _run(self, launch: Launch, observe: Callable[[], None]) -> None:
        def after_kernel() -> None:
            wait_for_gpu()
            observe()

        for span in self._spans:
            span.begin(self._starts.get(span, REAL))
        launch(after_kernel)

    def _find_outputs(self) -> None:
        for span in self._spans:
            span.written = span.written or span.changed()

    def _learn_noise(self) -> None:
        """In an accumulator, noise that is larger than the sums would hide their errors."""
        self._find_outputs()
        self._noise = {span: _Written(span).typical or 1 for span in self._blanks if span.written}

    def _learn_outputs(self) -> None:
        self._find_outputs()
        for span in self._spans:
            if span.written and self._tolerance_of(span) < math.inf:
                self._expected[span] = self._workspace.keep(span.work), _Written(span)

    def _tells_configs_apart(self) -> bool:
        """One value everywhere says nothing if zeros went in, or if it is a zero that did not need the inputs."""
        zeros_went_in = any(
            0 in values and span not in self._starts and len(span.work) > 1 for span, values in self._blanks.items()
        )
        return any(
            one.low < one.high or (one.low == one.high and not zeros_went_in and (one.low or len(self._spans) == 1))
            for _, one in self._expected.values()
        )

    def _tolerance_of(self, span: Span) -> float:
        given = self._tolerance if isinstance(self._tolerance, Mapping) else dict.fromkeys(span.names, self._tolerance)
        if named := [value for name in span.names if (value := given.get(name)) is not None]:
            return max(named)
        types = [one.work.dtype for one in self._spans if one.work.is_floating_point()]
        # Products of fp8 inputs are exact, so only an output is held to fp8's few digits.
        types = [dtype for dtype in types if dtype.itemsize > 1 or dtype == span.work.dtype]
        return max((_TOLERANCE.get(dtype, _FP8_TOLERANCE) for dtype in types), default=0)

    def _agrees(self, span: Span) -> bool:
        if span not in self._expected:
            return not span.changed() or self._tolerance_of(span) == math.inf
        (expected, written), tolerance = self._expected[span], self._tolerance_of(span)
        return all(
            torch.allclose(wide(actual), wide(right), tolerance, tolerance * written.typical, equal_nan=True)
            if actual.is_floating_point()
            else torch.equal(actual, right)
            for actual, right in span.pieces(expected)
        )

    def wrong_outputs(self, launch: Launch) -> list[str]:
        """The names of the arguments that this launch leaves different from the default's."""
        wrong: list[str] = []
        self._run(launch, lambda: wrong.extend(span.names[-1] for span in self._spans if not self._agrees(span)))
        return wrong
