"""Compiles configs in forked processes, into Triton's cache on disk, where the first launch then finds them.

Threads would share the interpreter's lock, could not be cut off, and would take the program down with a crash of the
compiler. A forked process has the kernel and its arguments as they are, even from a notebook, and must not use CUDA.
"""

import contextlib
import math
import multiprocessing
import os
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn, Self

from triton.errors import TritonError
from triton.runtime import driver
from triton.runtime.cache import triton_key

from .._knobs import Config

# A compile is cut off once it has taken this many times as long as the slowest that ended, and at least the seconds
# below. Before any has ended, there is nothing to compare it with.
_PATIENCE = 10
_LEAST_PATIENCE_SECONDS = 60
_FIRST_PATIENCE_SECONDS = 300


class BuildError(RuntimeError):
    """A config does not compile."""


class _DriverWithoutDevice:
    """Gives the answers that compiling needs, as the real driver gave them before the fork."""

    def __init__(self) -> None:
        self._device = driver.active.get_current_device()
        self._target = driver.active.get_current_target()

    def get_current_device(self) -> Any:
        return self._device

    def get_current_target(self) -> Any:
        return self._target

    def get_current_stream(self, _device: Any = None) -> int:
        return 0


def _cause(error: TritonError) -> str:
    """The line that says why. Triton quotes the source above it, and below one from ptxas names the command."""
    lines = str(error).splitlines()
    from_ptxas = [line for line in lines if line.startswith("ptxas") and ("fatal" in line or "error" in line)]
    return f"{type(error).__name__}: {from_ptxas[0] if from_ptxas else str(error).strip().splitlines()[-1]}"


class Compilers:
    def __init__(self, compile_config: Callable[[Config], object], jobs: int, deadline: float | None) -> None:
        """`deadline` is on the monotonic clock."""
        self._compile = compile_config
        self.deadline = deadline
        self._driver = _DriverWithoutDevice()
        self._processes: dict[Connection, int] = {}
        self._idle: queue.SimpleQueue[Connection | None] = queue.SimpleQueue()  # None for a process that has ended.
        self._failures: dict[str, str | None] = {}
        self._slowest_seconds: float | None = None
        self._lock = threading.Lock()
        triton_key()  # It hashes all of Triton once in a process, which takes a second.
        # Now, since a thread that is inside the compiler during a fork would leave its locks taken in the child.
        try:
            for _ in range(jobs):
                self._idle.put(self._fork())
        except BaseException:
            self._end(*self._processes)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end(*self._processes)

    def _fork(self) -> Connection:
        with self._lock, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            ours, theirs = multiprocessing.Pipe()
            if (pid := os.fork()) == 0:
                self._serve(theirs, [ours, *self._processes])
            theirs.close()
            os.setpgid(pid, pid)  # Ctrl-C then reaches only the parent, which can kill ptxas with the group.
            self._processes[ours] = pid
        return ours

    def _serve(self, pipe: Connection, parents_ends: list[Connection]) -> NoReturn:
        try:
            for end in parents_ends:
                end.close()  # Or this process would not see its parent die.
            driver.set_active(self._driver)
            while True:
                config, failure = pipe.recv(), None
                try:
                    # Where ptxas fails, Triton prints thousands of lines of PTX.
                    with contextlib.redirect_stdout(None):
                        self._compile(config)
                except TritonError as error:
                    failure = _cause(error)
                except Exception:
                    pass  # It may have needed the GPU. The parent compiles it at its launch, and sees any real error.
                pipe.send(failure)
        finally:
            os._exit(0)

    def _end(self, *pipes: Connection) -> None:
        """A copy of a process with PyTorch takes over 10 ms to die, so all are killed before any is waited for."""
        with self._lock:
            pids = [self._processes.pop(pipe) for pipe in pipes]
        for pipe, pid in zip(pipes, pids, strict=True):
            pipe.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        for pid in pids:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _patience(self) -> float:
        if self._slowest_seconds is None:
            return _FIRST_PATIENCE_SECONDS
        return max(_LEAST_PATIENCE_SECONDS, _PATIENCE * self._slowest_seconds)

    def _compile_in(self, pipe: Connection, config: Config, deadline: float) -> bool:
        """Notes the outcome, unless the deadline comes first. Returns whether the process can take another config."""
        started = time.monotonic()
        try:
            pipe.send(config)
            while not pipe.poll(min(max(deadline - time.monotonic(), 0), 1)):
                if time.monotonic() >= deadline:
                    return False
                if time.monotonic() - started > (patience := self._patience()):
                    self._failures[repr(config)] = f"the compiler did not finish in {patience:.0f} s"
                    return False
            self._failures[repr(config)] = failure = pipe.recv()
        except (EOFError, OSError):
            self._failures[repr(config)] = "the compiler crashed"
            return False
        if failure is None:
            self._slowest_seconds = max(self._slowest_seconds or 0, time.monotonic() - started)
        return True

    def build(self, config: Config, needed: bool = False) -> None:
        """Safe on any thread. Raises if the config does not compile. Unless `needed`, it stops at the deadline."""
        config = dict(sorted(config.items()))
        deadline = math.inf if needed or self.deadline is None else self.deadline
        if repr(config) not in self._failures and time.monotonic() < deadline:
            pipe, usable = self._idle.get(), False
            try:
                pipe = pipe or self._fork()
                usable = self._compile_in(pipe, config, deadline)
            finally:
                if pipe is not None and not usable:
                    self._end(pipe)
                self._idle.put(pipe if usable else None)
        if failure := self._failures.get(repr(config)):
            raise BuildError(failure)
