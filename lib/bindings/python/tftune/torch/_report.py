"""What accelerate returns."""

import weakref
from collections import Counter

from ._forward import Forward, take_out
from ._freed import FreedWeight
from ._packing import OWN_FORMATS
from ._routes import ROUTES, Timing
from ._weight import Router, Weight, is_dense

_AWAITS_CALL = "its parent reads its weight, so it is accelerated only once it is called"


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


class Acceleration:
    """What `accelerate` changed. It stays current as the model runs, and str() gives it as a table.

    As a context manager it undoes the change on leaving.
    """

    def __init__(self, router: Router, layers: dict[str, Forward], skipped: dict[str, str], moved: int) -> None:
        self._router = router
        # The layers own their forwards, so a packed copy is freed when its layer is deleted, replaced or restored.
        self._layers = weakref.WeakValueDictionary(layers)
        self._skipped = skipped
        self.moved_bytes = moved
        """The bytes of weights that were copied from a memory-mapped checkpoint file into ordinary memory."""

    @property
    def layers(self) -> list[str]:
        return [name for name, layer in self._layers.items() if not layer.awaits_call]

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each linear layer that is left to PyTorch, by name."""
        return self._skipped | {name: _AWAITS_CALL for name, layer in self._layers.items() if layer.awaits_call}

    def _weights(self) -> list[tuple[str, Weight]]:
        """By the layer's name, or for experts by the parameter's."""
        return [
            (name if len(layer.weights) == 1 else f"{name}.{weight.name}".lstrip("."), weight)
            for name, layer in self._layers.items()
            for weight in layer.weights
            if not layer.awaits_call
        ]

    @property
    def formats(self) -> dict[str, str]:
        """The format in which each weight is read now, such as "bf16" or "q8_0"."""
        dense = ((name, weight, weight.tensor) for name, weight in self._weights())
        return {
            name: weight.form(tensor).format if weight.packed else OWN_FORMATS[tensor.dtype]
            for name, weight, tensor in dense
            if is_dense(tensor, 2) or is_dense(tensor, 3)
        }

    @property
    def freed_bytes(self) -> int:
        """The memory of the original weights that were freed."""
        return sum(weight.tensor.nbytes for _, weight in self._weights() if type(weight.tensor) is FreedWeight)

    @property
    def packed_bytes(self) -> int:
        """The memory that the packed copies take now."""
        return sum(packed.nbytes for _, weight in self._weights() if (packed := weight.packed))

    @property
    def unpacked(self) -> dict[str, str]:
        """The reason for each weight that has no packed copy now, by the layer's name."""
        return {name: weight.unpacked_because for name, weight in self._weights() if weight.unpacked_because}

    @property
    def timings(self) -> list[Timing]:
        """One for each shape that has run."""
        return [
            Timing(m, n, k, threads, race.winner, race.medians())
            for (n, k, m, threads, *_), race in sorted(self._router.races.copy().items(), key=lambda item: item[0])
        ]

    def undo(self) -> None:
        """Gives the layers their own forward back, and frees the packed copies.

        Freed weights come back too. If they were quantised they cannot, and it raises RuntimeError.
        """
        take_out([layer for layer in self._layers.values() if vars(layer.module).get("forward") is layer])
        self._layers.clear()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        lines = [f"{len(self.layers)} linear layers accelerated; packed weights take {_megabytes(self.packed_bytes)}"]
        if self.moved_bytes:
            lines.append(f"{_megabytes(self.moved_bytes)} of weights moved from a mapped file into memory")
        wanted = self._router.format
        unpacked = self.unpacked
        for format, count in Counter(one for name, one in self.formats.items() if name not in unpacked).items():
            if wanted or format != "f32":
                reason = (
                    f", since their rows are no whole number of {wanted}'s blocks"
                    if wanted not in (None, format)
                    else ""
                )
                lines.append(f"{count} in {format}{reason}")
        if not self._router.keep_weights:
            twice = sum(1 for _, weight in self._weights() if weight.packed and type(weight.tensor) is not FreedWeight)
            lines.append(f"{_megabytes(self.freed_bytes)} of original weights freed")
            lines += [f"{twice} not freed: another module uses the weight"] * (twice > 0)
        for what, reasons in (("not packed", unpacked), ("left to PyTorch", self.skipped)):
            lines += [f"{count} {what}: {reason}" for reason, count in Counter(reasons.values()).items()]
        if timings := self.timings:
            lines.append("     m       n      k  threads    torch us   direct us   packed us  route")
        for timing in timings:
            times = (f"{timing.seconds[route] * 1e6:.0f}" if route in timing.seconds else "-" for route in ROUTES)
            lines.append(
                f"{timing.m:>6}{timing.n:>8}{timing.k:>7}{timing.threads:>9}"
                f"{''.join(time.rjust(12) for time in times)}  {timing.route or 'not yet chosen'}"
            )
        return "\n".join(lines)

    __repr__ = __str__
