"""The part of `tftune run` that lives in a Python program. It is no part of the library, so it may print and exit."""

import contextlib
import logging
import multiprocessing.util
import os
import signal
from collections.abc import Callable

from ._libraries import take_over

_SERVED = {"tuned", "looked up"}


def start(say: Callable[[str], None], stop: Callable[[str], None] | None) -> None:
    """`stop` is for strict mode, and ends the process."""
    account, closing = take_over(), set()
    explains = os.environ.get("TFTUNE_EXPLAIN", "") not in ("", "0")
    with contextlib.suppress(KeyError, ValueError, OSError):
        os.kill(int(os.environ["TFTUNE_COMMAND_PID"]), signal.SIGURG)  # hook.c says why.

    def close() -> None:
        hint = "; tftune run --explain says why" if not explains and account.counts.keys() - _SERVED else ""
        say(f"{account}{hint if account.counts else '; this process launched none that has a choice of configs'}")

    def close_at_the_end() -> None:
        """The children of multiprocessing do not run atexit's functions."""
        if os.getpid() not in closing:
            closing.add(os.getpid())
            multiprocessing.util.Finalize(None, close, exitpriority=0)

    def tell(text: str, level: int) -> None:
        close_at_the_end()
        if stop is not None and level == logging.INFO and account.counts.keys() - _SERVED:
            if multiprocessing.parent_process() is not None:  # A pool would wait for ever for a worker that has exited.
                raise RuntimeError(f"tftune: stopping, as strict mode asks: {text}")
            stop(text)
        elif explains or level > logging.INFO:
            say(text)

    account.tell = tell
    # Helpers, such as a data loader's, import the program's kernels too. They speak only if they launch one.
    if os.environ.setdefault("TFTUNE_TRITON_PID", str(os.getpid())) == str(os.getpid()):
        close_at_the_end()
