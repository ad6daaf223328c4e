"""The forward method of one accelerated linear layer."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from . import _watch
from ._forward import Forward, is_observed, may_compile, needs_gradient
from ._freed import FreedWeight
from ._packing import placed_weight
from ._routes import Race, row_class
from ._weight import Form, Router, Weight, is_dense, is_plain

# Bound once: with caches cold after a product, each look-up counts.
_is_compiling, _threads, _is_grad_enabled = torch.compiler.is_compiling, torch.get_num_threads, torch.is_grad_enabled
_has_function_mode, _is_deterministic = torch._C._is_torch_function_mode_enabled, torch._C._get_deterministic_algorithms


def weight_order(module: torch.nn.Module) -> bool | None:
    """True for a layer whose weight is [outputs, inputs], False for [inputs, outputs], None for any other module."""
    forward = type(module).forward
    if forward is torch.nn.Linear.forward:
        # Attention's output projection is a Linear whose forward is never called.
        return None if isinstance(module, torch.nn.modules.linear.NonDynamicallyQuantizableLinear) else True
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    return False if conv1d is not None and forward is conv1d.forward else None


@dataclass(frozen=True, slots=True)
class _Admitted:
    """A kind of call that has passed all checks.

    `is_like` is the guard that torch.compile uses for tensors. In one call it compares their classes, types, devices
    and sizes, and their dispatch keys under this thread's autocast, tracers and transforms.
    """

    is_like: Callable[..., bool]
    has_bias: bool
    has_gradients: bool
    form: Form


class LayerForward(Forward):
    def __init__(self, module: torch.nn.Module, rows_are_outputs: bool, router: Router) -> None:
        self.weight = Weight(module, "weight", "bias", rows_are_outputs, router)
        super().__init__(module, [self.weight])
        self._admitted: _Admitted | None = None
        self._left_to_torch: set[tuple[int, int]] = set()  # By the input's elements and the threads.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parameters = self.module._parameters
        if len(args) == 1 and not kwargs and "bias" in parameters:
            x, weight, bias = args[0], parameters.get("weight"), parameters["bias"]
            if _is_compiling():
                if may_compile(x, weight, bias):
                    return self.traced(self.weight, x, bias)
            elif type(x) is torch.Tensor:
                call = (x.numel(), _threads())
                if call not in self._left_to_torch and (result := self._routed(x, weight, bias, call)) is not None:
                    return result
        return self.original(*args, **kwargs)

    def product(self, x: torch.Tensor, weight: Any, bias: Any, routes: Any, readers: int) -> torch.Tensor:
        weight, call = self.weight.tensor if weight is None else weight, (x.numel(), _threads())
        result = None if call in self._left_to_torch else self._routed(x, weight, bias, call, readers)
        return self._by_torch(x, weight, bias) if result is None else result

    def _by_torch(self, x: torch.Tensor, weight: Any, bias: Any) -> torch.Tensor:
        matrix = weight.values() if type(weight) is FreedWeight else weight
        return torch.nn.functional.linear(x, matrix if self.weight.rows_are_outputs else matrix.T, bias)

    def _admit(self, x: torch.Tensor, weight: Any, bias: Any, readers: int) -> _Admitted | None:
        if not is_dense(weight, 2):
            self.weight.forget()
            return None
        if needs_gradient(x, weight, bias) or is_observed():
            return None
        form = self.weight.form(weight)
        if not (form.routes and is_plain(x) and x.dtype is form.dtype and x.shape[-1:] == (form.k,)):
            return None
        if bias is not None and not (is_dense(bias, 1) and bias.dtype is form.dtype and len(bias) == form.n):
            return None
        if self.awaits_call and "packed" in form.routes:
            self.weight.current(weight, form, readers, at_once=True)
        self.awaits_call = False
        fixed = [weight] if bias is None else [weight, bias]
        guard = torch._C._dynamo.guards.TensorGuards(
            x,
            *fixed,
            dynamic_dims_sizes=[[*[None] * (x.ndim - 1), form.k], *([*one.shape] for one in fixed)],
            dynamic_dims_strides=[[None] * x.ndim, *([*one.stride()] for one in fixed)],
        )
        self._admitted = admitted = _Admitted(
            guard.check, bias is not None, any(one.requires_grad for one in (x, *fixed)), form
        )
        return admitted

    def _routed(
        self, x: torch.Tensor, weight: Any, bias: Any, call: tuple[int, int], readers: int = 0
    ) -> torch.Tensor | None:
        """None leaves the call to PyTorch, which also raises the errors for bad input."""
        start = time.perf_counter()
        known = self._admitted
        if (
            known is None
            or known.has_bias is (bias is None)
            or not (known.is_like(x, weight) if bias is None else known.is_like(x, weight, bias))
            or (known.has_gradients and _is_grad_enabled())
            or _has_function_mode()
            or forward_ad._current_level >= 0
        ) and (known := self._admit(x, weight, bias, readers)) is None:
            return None
        own, form, (elements, threads) = self.weight, known.form, call
        if elements == 0:
            return None
        packed = own.current(weight, form, readers) if "packed" in form.routes else None
        routes = form.without_packing if packed is None else form.routes
        if len(routes) > 1 and _is_deterministic():
            return None
        m, races = elements // form.k, own.router.races
        key = (form.n, form.k, row_class(m), threads, form.format, own.rows_are_outputs, routes)
        race = races.get(key) or races.setdefault(key, Race(routes))
        route = race.winner or race.next()

        if route == "torch":
            # PyTorch has not won for good while a packed copy may yet join the race.
            if race.winner and (routes == form.routes or own.unpacked_because == _watch.FOREIGN.reason):
                self._left_to_torch.add(call)
            start = time.perf_counter()  # Only the other routes need the checks, so only they are charged for them.
            out = self._by_torch(x, weight, bias)
        else:
            w = packed if packed and route == "packed" else placed_weight(weight, form.n, form.k, own.rows_are_outputs)
            out = own.multiply(x, w, bias, threads)
        if race.winner is None:
            race.record(route, (time.perf_counter() - start) * row_class(m) / m)
        return out
