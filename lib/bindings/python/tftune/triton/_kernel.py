"""An autotuned kernel and one launch of it, as the search needs them, whether the Autotuner is ours or a library's."""

import contextlib
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITCallable

from ._arguments import replaced
from ._configs import Knobs
from ._problem import named_arguments
from ._reference import Tolerance
from ._source import Accesses, accesses, jitted_in, source_hash

# The errors for which Triton's own tuner passes over a config.
DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)


@dataclass(frozen=True)
class Limits:
    budget: float | None = None
    max_evaluations: int | None = None
    jobs: int | None = None
    tolerance: Tolerance = None


@dataclass
class Kernel:
    tuner: Any  # Triton's Autotuner, or a subclass.
    name: str
    profile: str | PathLike[str] | None
    limits: Limits
    warn: Callable[[str, type[Warning]], None]
    vouched: bool = False  # A library's: its authors stand by each of its configs, and the first is no better known.

    @property
    def jitted(self) -> Any:
        return jitted_in(self.tuner.fn)

    @functools.cached_property
    def source(self) -> str:
        return source_hash(self.jitted)

    @functools.cached_property
    def accesses(self) -> Accesses:
        return accesses(self.jitted)

    def reset(self, named: dict[str, Any]) -> None:
        """What Triton's tuner does to the caller's tensors before the first launch with a key."""
        if self.tuner.user_defined_pre_hook:
            self.tuner.pre_hook(named, reset_only=True)
            return
        for name in self.tuner.reset_to_zero:
            if named.get(name) is not None:
                named[name].zero_()


def _without_data(value: Any, _opaque: bool) -> Any:
    return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value


@dataclass
class Launch:
    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    knobs: Knobs
    revision: int  # Of the list of configs, which a program may change between launches.

    @property
    def named(self) -> dict[str, Any]:
        return named_arguments(self.kernel.tuner.base_fn, self.args, self.kwargs)

    def functions(self) -> list[JITCallable]:
        """The kernel, and the jitted functions that it gets as arguments."""
        values = [
            *self.named.values(),
            *(one for config in self.kernel.tuner.configs for one in config.kwargs.values()),
        ]
        return [self.kernel.jitted, *(one for one in values if isinstance(one, JITCallable))]

    def warm_up(self, config: triton.Config) -> Any:
        """Compiles, and touches no argument. Of a config's hook, the compiler needs only a descriptor's block."""
        names, settings = self.kernel.tuner.arg_names, config.all_kwargs()
        named = dict(zip(names, self.args, strict=False)) | self.kwargs
        descriptors = {name: copy.copy(one) for name, one in named.items() if hasattr(one, "block_shape")}
        if descriptors and config.pre_hook is not None:
            hollow = {name: replaced(one, _without_data) for name, one in named.items()}
            with contextlib.suppress(Exception):
                config.pre_hook(hollow | settings)
            for name, descriptor in descriptors.items():
                descriptor.block_shape = hollow[name].block_shape
        args = [*map(descriptors.get, names, self.args), *self.args[len(names) :]]
        kwargs = {name: descriptors.get(name, one) for name, one in self.kwargs.items()}
        return self.kernel.tuner.fn.run(*args, **kwargs | {"warmup": True}, **settings)

    def fits(self, config: triton.Config) -> bool:
        """Whether it compiles, and the GPU has the resources for it."""
        try:
            if (compiled := self.warm_up(config)) is not None:
                compiled[1, 1, 1]  # It loads the kernel.
        except DOES_NOT_FIT:
            return False
        return True
