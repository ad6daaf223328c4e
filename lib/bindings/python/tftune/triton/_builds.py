"""The builds of one search: what each config asks of Triton's compiler, and how long the search waits for it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import triton
from triton.runtime import driver

from .._knobs import Config
from ._compilers import compilers

# A compile is cut off once it has taken this many times as long as the slowest that ended, and at least the seconds
# below. Before any has ended, there is nothing to compare it with.
_PATIENCE = 10
_LEAST_PATIENCE_SECONDS = 60
_FIRST_PATIENCE_SECONDS = 300


class BuildError(RuntimeError):
    """A config does not compile."""


class _Intercepted(BaseException):
    """Has the arguments with which a warm-up called the compiler."""


class _LateError(Exception):
    """The search has no more time for a build."""


def _build_launcher(source: Any) -> None:
    """Triton 3.6 runs a C compiler for each signature, but only at the first launch. This fills its cache meanwhile."""
    with contextlib.suppress(Exception):  # It goes on to read metadata that no config has yet.
        driver.active.launcher_cls(source, None)


class Builds:
    def __init__(self, jitted: Any, warm_up: Callable[[triton.Config], object], deadline: float | None) -> None:
        """`deadline` is on the monotonic clock."""
        self._jitted, self._warm_up, self.deadline = jitted, warm_up, deadline
        self._device = driver.active.get_current_device()
        self._failures: dict[str, str | None] = {}
        self._slowest_seconds: float | None = None
        self._asking = threading.Lock()
        self._asker: int | None = None
        self._launcher: threading.Thread | None = None

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        """Only Triton knows how a launch's arguments specialise a kernel, so a warm-up runs as far as the compiler."""
        self._jitted.device_caches[self._device]  # It sets `compile`.
        real = self._jitted.compile

        def intercept(source: Any, target: Any, options: dict[str, Any], **more: Any) -> Any:
            if threading.get_ident() == self._asker:
                raise _Intercepted(source, target, options)
            return real(source, target=target, options=options, **more)

        self._jitted.compile = intercept
        try:
            yield
        finally:
            self._jitted.compile = real
            if self._launcher is not None:
                self._launcher.join()

    def _request(self, config: triton.Config) -> bytes | None:
        """None if this process has compiled it, or else will at its launch, where it sees any real error."""
        with self._asking, contextlib.suppress(Exception):
            if driver.active.get_current_device() != self._device:  # Each thread has its own.
                driver.active.set_current_device(self._device)
            self._asker = threading.get_ident()
            try:
                self._warm_up(config)
            except _Intercepted as call:
                if self._launcher is None:
                    self._launcher = threading.Thread(target=_build_launcher, args=call.args[:1])
                    self._launcher.start()
                return compilers.request(*call.args)
            finally:
                self._asker = None
        return None

    def _patience(self) -> float:
        if self._slowest_seconds is None:
            return _FIRST_PATIENCE_SECONDS
        return max(_LEAST_PATIENCE_SECONDS, _PATIENCE * self._slowest_seconds)

    def _seconds_left(self, needed: bool) -> float:
        return math.inf if needed or self.deadline is None else self.deadline - time.monotonic()

    def _compile_in(self, pipe: Connection, request: bytes, needed: bool) -> str | None:
        started = time.monotonic()
        pipe.send_bytes(request)
        while not pipe.poll(min(max(self._seconds_left(needed), 0), 1)):
            if self._seconds_left(needed) <= 0:
                raise _LateError
            if time.monotonic() - started > (patience := self._patience()):
                raise BuildError(f"the compiler did not finish in {patience:.0f} s")
        failure: str | None = pipe.recv()
        if failure is None:
            self._slowest_seconds = max(self._slowest_seconds or 0, time.monotonic() - started)
        return failure

    def _outcome(self, config: triton.Config, needed: bool) -> str | None:
        if (request := self._request(config)) is None:
            return None
        try:
            with compilers.one() as pipe:
                if self._seconds_left(needed) > 0:
                    return self._compile_in(pipe, request, needed)
        except (EOFError, OSError):
            return "the compiler crashed"
        except BuildError as error:
            return str(error)
        raise _LateError

    def build(self, row: Config, config: triton.Config, needed: bool = False) -> None:
        """Safe on any thread. Raises if the config does not compile. Unless `needed`, it stops at the deadline."""
        name = repr(sorted(row.items()))
        if name not in self._failures and self._seconds_left(needed) > 0:
            with contextlib.suppress(_LateError):
                self._failures[name] = self._outcome(config, needed)
        if failure := self._failures.get(name):
            raise BuildError(failure)
