"""Finds the fastest route for each shape by timing the model's own calls, with caches as they are in real use."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

# PyTorch's own product; tftune's on the weight in place; tftune's on a packed copy. Ties go to the earlier route.
Route: TypeAlias = Literal["torch", "direct", "packed"]
ROUTES: tuple[Route, ...] = ("torch", "direct", "packed")

_LEAST_ROUNDS = 3  # A median of three ignores a route's slow first call, which makes its plan.
_MOST_ROUNDS = 9
_CLEAR_LOSS = 1.15  # A route is dropped once its best call takes this multiple of another's median.
_LEAST_GAIN = 1.03  # The speed-up that a route needs to beat an earlier one in ROUTES.
_EXACT_ROWS = 16


def row_class(rows: int) -> int:
    """Small row counts use different kernels, so each has its own race. Larger ones round up to a power of two."""
    return rows if rows <= _EXACT_ROWS else 1 << (rows - 1).bit_length()


@dataclass(frozen=True)
class Timing:
    """What was measured for up to `m` rows times a weight of `n` outputs and `k` inputs."""

    m: int
    n: int
    k: int
    threads: int
    route: Route | None  # None while the routes still take turns.
    seconds: Mapping[Route, float]  # The median for a call of `m` rows.


class Race:
    """Routes take turns until one has won."""

    def __init__(self, routes: tuple[Route, ...]) -> None:
        self._running = routes
        self._samples: dict[Route, list[float]] = {route: [] for route in routes}
        self.winner = routes[0] if len(routes) == 1 else None

    def next(self) -> Route:
        # Every other round goes backwards, so that no route always follows the same one or meets the same layers.
        rounds = min(len(self._samples[route]) for route in self._running)
        order = self._running[::-1] if rounds % 2 == 0 else self._running
        return min(order, key=lambda route: len(self._samples[route]))

    def medians(self) -> dict[Route, float]:
        return {route: statistics.median(samples) for route, samples in self._samples.items() if samples}

    def record(self, route: Route, seconds: float) -> None:
        self._samples[route].append(seconds)
        rounds = min(len(self._samples[route]) for route in self._running)
        if rounds < _LEAST_ROUNDS or self.winner:
            return
        medians = self.medians()
        best = min(medians[route] for route in self._running)
        self._running = tuple(route for route in self._running if min(self._samples[route]) <= _CLEAR_LOSS * best)
        if len(self._running) == 1 or rounds >= _MOST_ROUNDS:
            self.winner = next(route for route in self._running if medians[route] <= _LEAST_GAIN * best)
