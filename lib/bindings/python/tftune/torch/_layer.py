"""The forward method of one accelerated layer."""

import functools
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd import forward_ad

from .. import _native
from . import _watch
from ._routes import Race, Route, row_class

# Packing takes as long as several calls, so a weight that has changed must first stay the same for this many.
_CALLS_BEFORE_REPACKING = 4


@dataclass
class Router:
    """What the layers of one model share."""

    context: _native.Context
    routes: tuple[Route, ...]
    # By n, k, the class of m, the threads, the weight's order and the routes that are open.
    races: dict[tuple[int, int, int, int, bool, tuple[Route, ...]], Race] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.without_packing: tuple[Route, ...] = tuple(route for route in self.routes if route != "packed") or (
            "torch",
        )


@dataclass
class _Copy:
    """The packed copy of one view of a sealed storage. Until it is packed, `calls` counts the calls so far."""

    of: tuple[object, ...]
    calls: int = 0
    packed: _native.PackedMatrix | None = None


def weight_order(module: torch.nn.Module) -> bool | None:
    """True for a layer whose weight is [outputs, inputs], False for [inputs, outputs], None for any other module."""
    forward = type(module).forward
    if forward is torch.nn.Linear.forward:
        # Attention's output projection is a Linear whose forward is never called.
        return None if isinstance(module, torch.nn.modules.linear.NonDynamicallyQuantizableLinear) else True
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    return False if conv1d is not None and forward is conv1d.forward else None


def is_plain(tensor: Any) -> bool:
    """Whether it is fp32 values in host memory, and nothing more."""
    return bool(
        (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not tensor.is_neg()
    )


def is_matrix(weight: Any) -> bool:
    return is_plain(weight) and weight.ndim == 2 and weight.numel() > 0 and weight.is_contiguous()


def _is_observed() -> bool:
    """Whether a tracer, a transform or a mode needs to see PyTorch's own op."""
    return bool(
        torch.is_autocast_enabled("cpu")
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
    )


class LayerForward:
    """Set as a layer's `forward` instance attribute, where it overrides the class's method."""

    def __init__(self, module: torch.nn.Module, rows_are_outputs: bool, router: Router) -> None:
        self.module = module
        self.router = router
        self._rows_are_outputs = rows_are_outputs
        self._copy: _Copy | None = None
        self._left_to_torch: set[tuple[int, int]] = set()  # By the input's elements and the threads.
        self.unpacked_because = ""

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle of the model is an ordinary one, and loads without tftune.
        return functools.partial, (type(self.module).forward, self.module)

    @property
    def packed_bytes(self) -> int:
        copy = self._copy
        return copy.packed.nbytes if copy and copy.packed else 0

    def pack(self, weight: torch.Tensor, at_once: bool = False) -> _native.PackedMatrix | None:
        """The packed copy of what the weight holds now, if there is one yet."""
        seal = _watch.seal(weight)
        if isinstance(seal, _watch.Unwatchable):
            self._copy, self.unpacked_because = None, seal.reason
            return None
        copy, view = self._copy, (seal, weight.storage_offset(), weight.shape)
        if copy is None or copy.of != view:
            self._copy = copy = _Copy(view)
            self.unpacked_because = "it has just changed"
        if copy.packed is None:
            copy.calls += 1
            if at_once or copy.calls > _CALLS_BEFORE_REPACKING:
                n, k = weight.shape if self._rows_are_outputs else reversed(weight.shape)
                start, threads = _watch.address(weight), torch.get_num_threads()
                copy.packed = _native.pack_weight(self.router.context, start, n, k, self._rows_are_outputs, threads)
                self.unpacked_because = ""
        return copy.packed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if not torch.compiler.is_compiling() and len(args) == 1 and not kwargs and type(x := args[0]) is torch.Tensor:
            # Skip _routed where PyTorch won: with caches cold after a product, its checks take tens of microseconds.
            call = (x.numel(), torch.get_num_threads())
            if call not in self._left_to_torch and (result := self._routed(x, *call)) is not None:
                return result
        return type(module).forward(module, *args, **kwargs)

    def _routed(self, x: torch.Tensor, elements: int, threads: int) -> Any:
        """None leaves the call to PyTorch, which also raises the errors for bad input."""
        start = time.perf_counter()
        parameters = self.module._parameters
        weight: Any = parameters.get("weight")
        bias = parameters.get("bias")
        if not is_matrix(weight) or "bias" not in parameters:
            self._copy = None
            return None
        if not is_plain(x) or _is_observed():
            return None
        n, k = weight.shape if self._rows_are_outputs else reversed(weight.shape)
        if bias is not None and not (is_plain(bias) and bias.shape == (n,) and bias.is_contiguous()):
            return None
        if torch.is_grad_enabled() and (
            x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
        ):
            return None
        m = elements // k
        if m == 0 or x.shape[-1:] != (k,):
            return None

        router = self.router
        packed = self.pack(weight) if "packed" in router.routes else None
        routes = router.routes if packed else router.without_packing
        if len(routes) > 1 and torch._C._get_deterministic_algorithms():
            return None
        key = (n, k, row_class(m), threads, self._rows_are_outputs, routes)
        race = router.races.get(key) or router.races.setdefault(key, Race(routes))
        route = race.winner or race.next()

        if route == "torch":
            # PyTorch has not won for good while a packed copy may yet join the race.
            if race.winner and (routes == router.routes or self.unpacked_because == _watch.FOREIGN.reason):
                self._left_to_torch.add((elements, threads))
            start = time.perf_counter()  # Only the other routes need the checks, so only they are charged for them.
            out = type(self.module).forward(self.module, x)
        else:
            x = x.contiguous()
            out = x.new_empty((*x.shape[:-1], n))
            _native.linear(
                router.context,
                x.data_ptr(),
                packed if packed and route == "packed" else _watch.address(weight),
                0 if bias is None else bias.data_ptr(),
                out.data_ptr(),
                m,
                n,
                k,
                self._rows_are_outputs,
                threads,
            )
        if race.winner is None:
            race.record(route, (time.perf_counter() - start) * row_class(m) / m)
        return out
