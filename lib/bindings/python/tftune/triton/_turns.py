"""Lets one of a machine's processes search for an entry, while the others that need the same one wait for it.

The lock is the name of an abstract socket, which needs no file and is free again once its process has died.
"""

import contextlib
import errno
import hashlib
import socket
import time
from collections.abc import Iterator

# The other process may have been stopped. This is half of the time after which PyTorch gives up on a rank.
_LONGEST_WAIT_SECONDS = 300


def _taken(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(f"\0tftune {hashlib.sha256(name.encode()).hexdigest()}")
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


@contextlib.contextmanager
def turn(name: str) -> Iterator[bool]:
    """Gives whether it waited. It then holds no lock: if the other stored nothing, all search side by side."""
    with socket.socket(socket.AF_UNIX) as lock:
        if not _taken(lock, name):
            yield False
            return
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while _taken(lock, name) and time.monotonic() < deadline:
            time.sleep(0.01)
    yield True
