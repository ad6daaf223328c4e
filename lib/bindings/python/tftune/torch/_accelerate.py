"""Puts tftune's forward into a model's linear layers, reports on them, and takes it out again."""

import functools
import warnings
import weakref
from collections import Counter
from collections.abc import Collection
from os import PathLike

import torch

from .._context import Context
from . import _watch
from ._layer import LayerForward, Router, is_matrix, weight_order
from ._routes import ROUTES, Route, Timing


def _has_other_forward(module: torch.nn.Module) -> bool:
    forward = vars(module).get("forward")
    copied = isinstance(forward, functools.partial) and forward.func is type(module).forward
    return not (forward is None or copied or isinstance(forward, LayerForward))


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


def _why_no_change(layers: Collection[str], skipped: dict[str, str], routes: tuple[Route, ...]) -> str:
    """Empty if some layer may take a route of tftune's."""
    if layers:
        if len(routes) > 1 and torch.are_deterministic_algorithms_enabled():
            return 'under torch.use_deterministic_algorithms(True) routes are not timed; name one, as routes=["packed"]'
        return ""
    reasons = [f"{count} left to PyTorch: {reason}" for reason, count in Counter(skipped.values()).items()]
    return "; ".join(reasons) or "the model has no nn.Linear layer, and no Conv1D layer of Transformers"


class Acceleration:
    """What `accelerate` changed. It stays current as the model runs, and str() gives it as a table.

    As a context manager it undoes the change on leaving.
    """

    def __init__(self, router: Router, layers: dict[str, LayerForward], skipped: dict[str, str], moved: int) -> None:
        self._router = router
        # The layers own their forwards, so a packed copy is freed when its layer is deleted, replaced or restored.
        self._layers = weakref.WeakValueDictionary(layers)
        self.skipped = skipped
        """The reason for each linear layer that was left as it was, by name."""
        self.moved_bytes = moved
        """The bytes of weights that were copied from a memory-mapped checkpoint file into ordinary memory."""

    @property
    def layers(self) -> list[str]:
        return list(self._layers)

    @property
    def packed_bytes(self) -> int:
        """The memory that the packed copies take now."""
        return sum(layer.packed_bytes for layer in self._layers.values())

    @property
    def unpacked(self) -> dict[str, str]:
        """The reason for each weight that has no packed copy now, by the layer's name."""
        return {name: layer.unpacked_because for name, layer in self._layers.items() if layer.unpacked_because}

    @property
    def timings(self) -> list[Timing]:
        """One for each shape that has run."""
        return [
            Timing(m, n, k, threads, race.winner, race.medians())
            for (n, k, m, threads, *_), race in sorted(self._router.races.copy().items(), key=lambda item: item[0])
        ]

    def undo(self) -> None:
        """Gives the layers their own forward back, and frees the packed copies."""
        for layer in self._layers.values():
            if vars(layer.module).get("forward") is layer:
                del layer.module.forward
        self._layers.clear()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        lines = [f"{len(self._layers)} linear layers accelerated; packed weights take {_megabytes(self.packed_bytes)}"]
        if self.moved_bytes:
            lines.append(f"{_megabytes(self.moved_bytes)} of weights moved from a mapped file into memory")
        for what, reasons in (("not packed", self.unpacked), ("left to PyTorch", self.skipped)):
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


def accelerate(
    model: torch.nn.Module,
    profile: str | PathLike[str] | None = None,
    *,
    context: Context | None = None,
    routes: Collection[Route] = ROUTES,
) -> Acceleration:
    """Changes the model in place, so that its fp32 nn.Linear and Conv1D layers take the fastest of `routes`.

    The first calls of each shape try the routes in turn: "torch", "direct" (tftune on the weight in place) and
    "packed" (on a copy, which doubles the weight's memory). With a single route nothing is timed. Calls that need
    autograd, or that use another dtype or device, are not accelerated. A weight that changes is packed again.
    If no layer can be accelerated, a UserWarning says why.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate: model must be a torch.nn.Module; got {type(model).__name__}")
    if not routes or not set(routes) <= set(ROUTES):
        raise ValueError(f"accelerate: routes must be a list of some of {ROUTES}; got {routes!r}")
    if profile is not None and context is not None:
        raise ValueError("accelerate: give a profile or a context, which has its own")
    router = Router((context or Context(profile))._native, tuple(route for route in ROUTES if route in routes))

    layers: dict[str, LayerForward] = {}
    weights: dict[str, torch.Tensor] = {}
    skipped: dict[str, str] = {}
    for name, module in model.named_modules():
        order, weight = weight_order(module), module._parameters.get("weight")
        if order is None:
            if isinstance(module, torch.nn.Linear):
                skipped[name] = "its output is not computed by nn.Linear.forward"
        elif _has_other_forward(module):
            skipped[name] = "its forward has been replaced"
        elif weight is not None and not (weight.dtype is torch.float32 and weight.is_cpu):
            skipped[name] = f"its weight is {weight.dtype} on {weight.device}, not torch.float32 on the CPU"
        elif weight is None or not is_matrix(weight):
            skipped[name] = "its weight is not a contiguous fp32 parameter on the CPU"
        else:
            layers[name], weights[name] = LayerForward(module, order, router), weight
    if reason := _why_no_change(layers, skipped, router.routes):
        warnings.warn(f"accelerate has no effect: {reason}", stacklevel=2)

    moved = 0
    if "packed" in routes:
        moved = _watch.unmap(weights.values())
        for name, layer in layers.items():
            layer.pack(weights[name], at_once=True)
    for layer in layers.values():
        layer.module.forward = layer
    return Acceleration(router, layers, skipped, moved)


def restore(model: torch.nn.Module) -> None:
    """Undoes `accelerate` for every layer of the model."""
    for module in model.modules():
        if weight_order(module) is not None and not _has_other_forward(module):
            vars(module).pop("forward", None)
