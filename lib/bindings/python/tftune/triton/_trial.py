"""Launches that the caller did not ask for. They run on a workspace, between the hooks, as in Triton's tuner."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.errors import TritonError

from .._native import DeviceError
from ._kernel import Launch
from ._memory import given_back
from ._reference import Reference, Tolerance, UncheckableError
from ._workspace import Copies, Workspace

_T = TypeVar("_T")

OUT_OF_MEMORY = (torch.OutOfMemoryError, MemoryError)


class Trial:
    def __init__(self, launch: Launch, copies: Copies) -> None:
        self._kernel, self._tuner = launch.kernel, launch.kernel.tuner
        declared = {*self._tuner.reset_to_zero, *self._tuner.restore_value}
        self.workspace = Workspace(launch.named, declared, self._kernel.accesses, copies)
        self._args = tuple(map(self.workspace.stand_in, launch.args))
        self._kwargs = {name: self.workspace.stand_in(value) for name, value in launch.kwargs.items()}
        self._named = dict(zip(self._tuner.arg_names, self._args, strict=False)) | self._kwargs
        self.reference: Reference | None = None

    def reset_to_zero(self) -> None:
        """The user's own pre_hook takes its place, as in Triton."""
        if not self._tuner.user_defined_pre_hook:
            self._kernel.reset(self._named)

    def launch(self, config: triton.Config, after_kernel: Callable[[], None] = lambda: None) -> None:
        tuner, settings = self._tuner, config.all_kwargs()
        named, failure = self._named | settings, None
        if config.pre_hook is not None:
            config.pre_hook(named)
        if tuner.user_defined_pre_hook:
            tuner.pre_hook(named)
        try:
            tuner.fn.run(*self._args, **self._kwargs, **settings)
            after_kernel()
        except Exception as error:
            failure = error
            raise
        finally:
            if tuner.user_defined_post_hook:
                tuner.post_hook(named, exception=failure)

    def _reset_and_launch(self, config: triton.Config, after_kernel: Callable[[], None]) -> None:
        self.reset_to_zero()
        self.launch(config, after_kernel)

    def learn(self, defaults: Iterable[triton.Config], tolerance: Tolerance) -> Reference:
        """The reference is the first of these configs that compiles and fits the GPU."""
        failure = None
        for config in defaults:
            try:
                self.reference = Reference(self.workspace, tolerance, functools.partial(self._reset_and_launch, config))
                return self.reference
            except TritonError as error:
                failure = failure or error
            except UncheckableError as error:
                # A later launch must not be repeated if that has effects which cannot be undone.
                hooked = self._tuner.user_defined_pre_hook or self._tuner.user_defined_post_hook
                error.for_now &= self.workspace.sees_all and not hooked
                raise
        raise failure or TritonError("the default does not compile")

    def wrong_outputs(self, config: triton.Config) -> list[str]:
        assert self.reference is not None
        return self.reference.wrong_outputs(functools.partial(self._reset_and_launch, config))


def _run(trial: Trial, work: Callable[[Trial], _T]) -> _T:
    usable = True
    try:
        return work(trial)
    except DeviceError:
        usable = False
        raise
    except UncheckableError:
        if trial.workspace.spared:
            raise MemoryError("the check needs copies of the large tensors") from None
        raise
    finally:
        if usable:
            trial.workspace.put_back()
        vars(trial).clear()  # A traceback that refers to it must not keep the copies alive.


def with_trial(launch: Launch, work: Callable[[Trial], _T]) -> _T:
    """Calls `work`, and again with other copies if those will not do, or the GPU's memory runs out."""
    # A mode, such as that of selective checkpointing, would count our operations among the program's.
    with torch.no_grad(), _disable_current_modes(), given_back():
        for copies in ("small", "all"):
            with contextlib.suppress(*OUT_OF_MEMORY):
                return _run(Trial(launch, copies), work)
            gc.collect()
        return _run(Trial(launch, "to host"), work)
