"""What torch.compile and torch.export get in place of a Tuner.

They never call it. They take its list of configs, and Inductor times those on the caller's tensors, restoring only the
ones in `restore_value`. Both the legal configs and the tensors to restore depend on the launch's arguments, which
PyTorch shows in one place, TritonHOPifier.call_triton_kernel. That function calls itself with a new Autotuner for each
decorator that it resolves, and PyTorch 2.11 leaves `restore_value` out of those.
"""

import contextvars
import copy
import functools
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime import Autotuner

from ._problem import named_arguments


@dataclass(frozen=True)
class _Effects:
    """What repeating a launch takes."""

    reset_to_zero: list[str]
    restore_value: list[str]
    repeatable: bool


_effects: contextvars.ContextVar[_Effects | None] = contextvars.ContextVar("effects", default=None)


def _example(traced: Any) -> Any:
    """Dynamo's stand-in as a constant, a fake tensor or a symbolic number. Comparing those installs guards."""
    if traced.is_python_constant():
        return traced.as_python_constant()
    return traced.proxy.node.meta["example_value"] if hasattr(traced, "proxy") else traced


def _effects_of(tuner: Any, named: dict[str, Any]) -> _Effects:
    """Outputs that the kernel does not read are left alone, since Inductor times the restoring too."""
    found = tuner.accesses
    tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
    aliased = {
        name for name in tensors if sum(torch._C._is_alias_of(tensors[name], one) for one in tensors.values()) > 1
    }
    restored = found.written & (found.read | aliased) | set(tuner.restore_value)
    descriptors = {name for name, value in named.items() if hasattr(value, "get_tensor") or hasattr(value, "base")}
    return _Effects(
        [name for name in tuner.reset_to_zero if name in tensors],
        [name for name in tensors if name in restored],
        repeatable=not found.makes_pointers and not restored & descriptors,
    )


def _with_effects(kernel: Any, effects: _Effects) -> Autotuner:
    pruning = {
        "early_config_prune": kernel.early_config_prune,
        "perf_model": kernel.perf_model,
        "top_k": kernel.configs_top_k,
    }
    return Autotuner(
        kernel.fn,
        kernel.arg_names,
        kernel.configs,
        kernel.keys,
        effects.reset_to_zero,
        effects.restore_value,
        prune_configs_by=pruning,
    )


def _stand_in(hopifier: Any, tuner: Any, args: Any, kwargs: dict[str, Any], traced: bool) -> tuple[Any, _Effects]:
    if traced:
        args, kwargs = map(_example, args), {name: _example(value) for name, value in kwargs.items()}
    args = tuple(args)
    effects = _effects_of(tuner, named_arguments(tuner.base_fn, args, kwargs))
    configs = None
    if tuner.constrained or not effects.repeatable:
        try:
            configs = tuner.legal_configs(args, kwargs)[: None if effects.repeatable else 1]
        except Exception as error:
            hopifier.raise_unsupported(f"the legal configs are not known before the launch: {error}")
    return tuner.narrowed(configs, effects.restore_value), effects


def adapt_tracing(tuner_type: type, module: Any) -> None:
    """`module` is torch._higher_order_ops.triton_kernel_wrap."""
    original = module.TritonHOPifier.call_triton_kernel

    @functools.wraps(original)
    def call_triton_kernel(self: Any, variable: Any, args: Any, kwargs: dict[str, Any], tx: Any) -> Any:
        kernel, effects = variable.kernel, _effects.get()
        if isinstance(kernel, tuner_type):
            kernel, effects = _stand_in(self, kernel, args, kwargs, traced=tx is not None)
        elif effects is not None:
            kernel = _with_effects(kernel, effects)
        else:
            return original(self, variable, args, kwargs, tx)
        variable = copy.copy(variable)
        self.init_variable(variable, kernel, None, variable.grid)
        token = _effects.set(effects)
        try:
            return original(self, variable, args, kwargs, tx)
        finally:
            _effects.reset(token)

    module.TritonHOPifier.call_triton_kernel = call_triton_kernel
