"""What torch.compile and torch.export get in place of an Autotuner: the profile's config, or else the legal ones.

They never call it. They take its list of configs, and Inductor times those on the caller's tensors, restoring only the
ones in `restore_value`. The entry, the legal configs and the tensors to restore depend on the launch's arguments, which
PyTorch shows in one place, TritonHOPifier.call_triton_kernel. That function calls itself with a new Autotuner for each
decorator that it resolves, and PyTorch 2.11 leaves `restore_value` out of those.
"""

import contextvars
import copy
import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch._C._dynamo import eval_frame
from triton.runtime import Autotuner

from ._account import account
from ._choice import Chooser, active_gpu, why_unchecked
from ._imports import when_imported
from ._kernel import Launch
from ._problem import kernel_name, named_arguments

_LaunchOf = Callable[[Any, tuple[Any, ...], dict[str, Any]], Launch]


@dataclass(frozen=True)
class _Effects:
    """What repeating a launch takes."""

    reset_to_zero: list[str]
    restore_value: list[str]
    repeatable: bool


_effects: contextvars.ContextVar[_Effects | None] = contextvars.ContextVar("effects", default=None)
_librarys_launch: _LaunchOf | None = None


def trace_libraries(launch_of: _LaunchOf) -> None:
    """Triton's own Autotuners get the profile's configs too."""
    global _librarys_launch
    _librarys_launch = launch_of


def hide_from_dynamo(function: Any) -> None:
    """After a graph break, Dynamo would compile the search itself."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def _example(traced: Any) -> Any:
    """Dynamo's stand-in as a constant, a fake tensor or a symbolic number. Comparing those installs guards."""
    if traced.is_python_constant():
        return traced.as_python_constant()
    return traced.proxy.node.meta["example_value"] if hasattr(traced, "proxy") else traced


def _effects_of(tuner: Any, named: dict[str, Any]) -> _Effects:
    """Outputs that the kernel does not read are left alone, since Inductor times the restoring too."""
    found = tuner.kernel.accesses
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


def _as_traced(value: Any) -> Any:
    """A symbolic size as it is in the traced launch, without a guard. Inductor would time at that size too."""
    if isinstance(value, torch.Tensor):
        return SimpleNamespace(dtype=value.dtype, shape=tuple(map(_as_traced, value.shape)))
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


def _stored_config(launch_of: _LaunchOf, tuner: Any, args: Any, kwargs: Any) -> triton.Config | None:
    """There is no data to search on, or to check another size's config with."""
    started = time.monotonic()
    try:
        launch = launch_of(tuner, args, kwargs)
        args, kwargs = tuple(map(_as_traced, args)), {name: _as_traced(value) for name, value in kwargs.items()}
        chooser = Chooser(dataclasses.replace(launch, args=args, kwargs=kwargs), active_gpu())
        row = chooser.for_inductor()
    except Exception as error:
        seconds = time.monotonic() - started
        account.note("left to Inductor", seconds, kernel_name(tuner.base_fn), id(tuner), why_unchecked(error))
        return None
    if row is not None or len(launch.knobs.defaults) > 1:
        chooser.close()
    return None if row is None else launch.knobs.config_of(row)


def _stand_in(hopifier: Any, tuner: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, _Effects]:
    """For the decorator's Tuner."""
    effects = _effects_of(tuner, named_arguments(tuner.base_fn, args, kwargs))
    configs = None
    if tuner.constrained or not effects.repeatable:
        try:
            configs = tuner.legal_configs(args, kwargs)[: None if effects.repeatable else 1]
        except Exception as error:
            hopifier.raise_unsupported(f"the legal configs are not known before the launch: {error}")
    if tuner.constrained or len(tuner.configs) > 1:
        stored = _stored_config(type(tuner).launch_of, tuner, args, kwargs)
        configs = configs if stored is None else [stored]
    return tuner.narrowed(configs, effects.restore_value), effects


def _librarys_stand_in(launch_of: _LaunchOf, tuner: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, _Effects]:
    named = named_arguments(tuner.base_fn, args, kwargs)
    tensors = [name for name, value in named.items() if isinstance(value, torch.Tensor)]
    reset = [name for name in tuner.reset_to_zero if name in tensors]
    restored = [name for name in tuner.restore_value if name in tensors]
    if (stored := _stored_config(launch_of, tuner, args, kwargs)) is not None:
        tuner = Autotuner(tuner.fn, tuner.arg_names, [stored], tuner.keys, None, None)
    return tuner, _Effects(reset, restored, repeatable=True)


def _adapt(module: Any) -> None:
    original = module.TritonHOPifier.call_triton_kernel

    @functools.wraps(original)
    def call_triton_kernel(self: Any, variable: Any, args: Any, kwargs: dict[str, Any], tx: Any) -> Any:
        def examples() -> tuple[tuple[Any, ...], dict[str, Any]]:
            if tx is None:
                return tuple(args), kwargs
            return tuple(map(_example, args)), {name: _example(value) for name, value in kwargs.items()}

        kernel, effects = variable.kernel, _effects.get()
        if hasattr(kernel, "launch_of"):
            kernel, effects = _stand_in(self, kernel, *examples())
        elif effects is not None:
            kernel = _with_effects(kernel, effects)
        elif _librarys_launch is not None and isinstance(kernel, Autotuner) and len(kernel.configs) > 1:
            kernel, effects = _librarys_stand_in(_librarys_launch, kernel, *examples())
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


when_imported("torch._higher_order_ops.triton_kernel_wrap", _adapt)
