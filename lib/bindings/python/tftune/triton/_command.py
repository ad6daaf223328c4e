"""The part of `tftune run` that lives in a Python program. It is no part of the library, so it may print and exit."""

import logging
import multiprocessing.util
import os
from collections.abc import Callable

from ._libraries import take_over


def start(say: Callable[[str], None], fall_short: Callable[[str], None]) -> None:
    """`fall_short` says its text too, and in strict mode ends the program."""
    account, closing = take_over(), set()
    explains = os.environ.get("TFTUNE_EXPLAIN", "") not in ("", "0")
    os.unsetenv("TFTUNE_COMMAND_PID")  # Or the plug-in for llama.cpp would say that there is nothing to explain.

    def close() -> None:
        unexplained = not explains and account.counts.keys() - {"tuned", "looked up"}
        say(f"{account}{'; tftune run --explain says why' if unexplained else ''}")

    def close_at_the_end() -> None:
        """The children of multiprocessing do not run atexit's functions."""
        if os.getpid() not in closing:
            closing.add(os.getpid())
            multiprocessing.util.Finalize(None, close, exitpriority=0)

    def tell(text: str, level: int) -> None:
        close_at_the_end()
        if account.counts.keys() - {"tuned", "looked up"} and os.environ.get("TFTUNE_STRICT", "") not in ("", "0"):
            fall_short(text)
        elif explains or level > logging.INFO:
            say(text)

    account.tell = tell
    # Helpers, such as a data loader's, import the program's kernels too. They speak only if they launch one.
    if os.environ.setdefault("TFTUNE_TRITON_PID", str(os.getpid())) == str(os.getpid()):
        close_at_the_end()
