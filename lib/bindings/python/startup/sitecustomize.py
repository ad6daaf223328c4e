"""`tftune run` puts this file's folder first in PYTHONPATH, so that every Python runs it at its start.

It waits for the program to make a Triton Autotuner, and then hands over to the tftune package. Any Python 3 may get it,
with or without that package, and it imports nothing at the start that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_STRICT = os.environ.get("TFTUNE_STRICT", "") not in ("", "0")


def _real_stderr() -> int:
    """A copy, since pytest would swallow the last words of a process that ends at once."""
    try:
        return os.dup(2)
    except OSError:
        return 2


_STOPPING_STREAM = _real_stderr() if _STRICT else 2


def _say(text: str, stream: int = 2) -> None:
    rank = "rank " + os.environ["RANK"] + ": " if "RANK" in os.environ else ""
    try:  # noqa: SIM105
        os.write(stream, ("tftune: " + rank + text + "\n").encode(errors="replace"))  # At once: ranks share the stream.
    except OSError:
        pass  # A daemon may have closed it.


def _stop(text: str) -> None:
    _say("stopping, as strict mode asks: " + text, _STOPPING_STREAM)
    try:
        sys.stdout.flush()
    finally:
        os._exit(4)


def _fall_short(text: str) -> None:
    if _STRICT:
        _stop(text)
    if os.environ.get("TFTUNE_SAID") != text:  # Children need not repeat it.
        os.environ["TFTUNE_SAID"] = text
        _say(text)


def _take_over_at_first_use(autotuner: "Any") -> None:
    """Not at once: Triton is still being imported, and PyTorch imports it for programs that have no kernels."""
    import functools

    original, pending = autotuner.__init__, [True]

    @functools.wraps(original)
    def init(*args: "Any", **kwargs: "Any") -> None:
        original(*args, **kwargs)
        if not (pending and pending.pop()):
            return
        try:
            from tftune.triton._command import start
        except Exception as error:
            _fall_short("Triton's own tuner runs, since tftune does not load in " + sys.executable + ": " + str(error))
        else:
            start(_say, _stop if _STRICT else None)

    autotuner.__init__ = init


class _Watcher:
    """It finds no module. Triton imports many more once its Autotuner exists, and each of those is a chance to act."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
        if autotuner is None or self not in sys.meta_path:
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # Python is walking the old list.
        import importlib.util

        if "tftune" in sys.modules or importlib.util.find_spec("tftune") is not None:
            _take_over_at_first_use(autotuner)
        else:
            _fall_short("Triton's own tuner runs, since " + sys.executable + " lacks the tftune package; install it")


def _run_the_users_sitecustomize() -> None:
    folder = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if os.path.basename(entry) != os.path.basename(folder)]  # noqa: PTH119
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.meta_path.insert(0, _Watcher())
_run_the_users_sitecustomize()
