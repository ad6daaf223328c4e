"""`tftune run` puts this file's folder first in PYTHONPATH, so that every Python runs it at its start.

It waits for the program to make a Triton Autotuner, and then hands over to the tftune package. Any Python 3 may get it,
with or without that package, and it imports nothing at the start that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _say(text: str) -> None:
    rank = "rank " + os.environ["RANK"] + ": " if "RANK" in os.environ else ""
    os.write(2, ("tftune: " + rank + text + "\n").encode(errors="replace"))  # At once, since ranks share the stream.


def _fall_short(text: str) -> None:
    if os.environ.get("TFTUNE_STRICT", "") not in ("", "0"):
        _say("stopping, as strict mode asks: " + text)
        sys.stdout.flush()
        os._exit(4)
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
            start(_say, _fall_short)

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
