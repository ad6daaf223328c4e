"""Forked processes that compile into Triton's cache on disk, where a config's first launch then finds it.

Threads would share the interpreter's lock, could not be cut off, and would take the program down with a crash of the
compiler. A forked process has the program's kernels as they are, even from a notebook, and must not use CUDA.
"""

import contextlib
import gc
import io
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.errors import TritonError
from triton.runtime import driver
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITCallable

# Idle processes end after this, since they keep a copy of all the memory that the program changes or frees.
_IDLE_SECONDS = 30


def _cause(error: TritonError) -> str:
    """The line that says why. Triton quotes the source above it, and below one from ptxas names the command."""
    lines = str(error).splitlines()
    from_ptxas = [line for line in lines if line.startswith("ptxas") and ("fatal" in line or "error" in line)]
    return f"{type(error).__name__}: {from_ptxas[0] if from_ptxas else str(error).strip().splitlines()[-1]}"


def _leave_the_program(pipe: Connection) -> None:
    """Its sockets and pipes must close when it closes them, and its signal handlers must run only once."""
    gc.freeze()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(one.name) for one in Path("/proc/self/fd").iterdir()} - {2, pipe.fileno()}:
        os.dup2(nothing, descriptor)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _compile(key: str, source: Any, target: Any, options: dict[str, Any]) -> None:
    driver.set_active(SimpleNamespace(get_current_device=lambda: 0, get_current_target=lambda: target))
    if source.fn.cache_key == key:  # Otherwise something that it calls has changed since the fork.
        with contextlib.redirect_stdout(None):  # Where ptxas fails, Triton prints thousands of lines of PTX.
            triton.compile(source, target=target, options=options)


class _Pickler(pickle.Pickler):
    """A jitted function goes as its address, which is the same in a forked process."""

    def __init__(self, file: io.BytesIO, functions: dict[int, JITCallable]) -> None:
        super().__init__(file)
        self._functions = functions

    def persistent_id(self, value: object) -> int | None:
        return id(self._functions[id(value)]) if isinstance(value, JITCallable) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, request: bytes, functions: dict[int, JITCallable]) -> None:
        super().__init__(io.BytesIO(request))
        self._functions = functions

    def persistent_load(self, address: int) -> JITCallable:
        return self._functions[address]


class Compilers:
    """They last from one search to the next, unless it has a kernel or settings that came after the fork."""

    def __init__(self) -> None:
        self._processes: dict[Connection, int] = {}
        self._idle: queue.SimpleQueue[Connection | None] = queue.SimpleQueue()  # None for a process that has ended.
        self._functions: dict[int, JITCallable] = {}  # Those that all the processes have, by their address.
        self._settings: object = None
        self._timer: threading.Timer | None = None
        self._in_use, self._forking = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def lent(self, functions: Iterable[JITCallable], jobs: int, wanted: int) -> Iterator[None]:
        """For one search that uses these functions, with at least `wanted` processes and at most `jobs`."""
        with self._in_use:
            if self._timer is not None:
                self._timer.cancel()
            known = {id(function): function for function in functions}
            settings = get_cache_invalidating_env_vars(), triton.knobs.cache.dir
            if settings != self._settings or known.keys() - self._functions.keys() or len(self._processes) > jobs:
                self._end_all()
                self._settings = settings
                self._functions = known | {
                    id(one): one for one in gc.get_objects() if issubclass(type(one), JITCallable)
                }
                triton_key()  # It hashes all of Triton once in a process.
            try:
                self._end([pipe for pipe in self._processes if pipe.poll()])  # These were killed while idle.
                # Now, since a thread that is inside the compiler during a fork would leave its locks taken.
                while len(self._processes) < min(wanted, jobs):
                    self._fork()
                self._idle = queue.SimpleQueue()
                for pipe in self._processes:
                    self._idle.put(pipe)
                yield
            finally:
                self._timer = threading.Timer(_IDLE_SECONDS, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._in_use:
            self._end_all()

    def forget(self) -> None:
        """In a forked child, to which they do not belong."""
        for pipe in self._processes:
            pipe.close()
        Compilers.__init__(self)

    def request(self, source: Any, target: Any, options: dict[str, Any]) -> bytes:
        """For triton.compile's arguments. It raises if they cannot be sent."""
        _Pickler(sent := io.BytesIO(), self._functions).dump((source.fn.cache_key, source, target, options))
        return sent.getvalue()

    @contextlib.contextmanager
    def one(self) -> Iterator[Connection]:
        """Waits for an idle process, on any thread. It answers a request with the failure, or with None.

        An exception ends the process.
        """
        pipe = self._idle.get()
        try:
            pipe = pipe or self._fork()
            yield pipe
        except BaseException:
            self._end([pipe] if pipe else [])
            pipe = None
            raise
        finally:
            self._idle.put(pipe)

    def _fork(self) -> Connection:
        functions = self._functions
        with self._forking, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            ours, theirs = multiprocessing.Pipe()
            if (pid := os.fork()) == 0:
                self._serve(theirs, functions)
            theirs.close()
            os.setpgid(pid, pid)  # Ctrl-C then reaches only the parent, which can kill ptxas with the group.
            self._processes[ours] = pid
        return ours

    @staticmethod
    def _serve(pipe: Connection, functions: dict[int, JITCallable]) -> NoReturn:
        try:
            _leave_the_program(pipe)
            while True:
                request, failure = pipe.recv_bytes(), None
                try:
                    _compile(*_Unpickler(request, functions).load())
                except TritonError as error:
                    failure = _cause(error)
                except Exception:
                    pass  # It may have needed the GPU. The parent compiles it at its launch, and sees any real error.
                pipe.send(failure)
        finally:
            os._exit(0)

    def _end(self, pipes: list[Connection]) -> None:
        """A copy of a process with PyTorch takes over 10 ms to die, so all are killed before any is waited for."""
        with self._forking:
            pids = [self._processes.pop(pipe) for pipe in pipes]
        for pipe, pid in zip(pipes, pids, strict=True):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            pipe.close()
        for pid in pids:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _end_all(self) -> None:
        self._end(list(self._processes))
        self._functions = {}


compilers = Compilers()
os.register_at_fork(after_in_child=compilers.forget)
