"""Tuning for Triton kernels that searches, compiles in parallel, and keeps its results in the profile.

`autotune` replaces `triton.autotune` on a kernel of your own. `take_over` serves the kernels of libraries.
"""

import triton

if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
    raise ImportError(f"tftune needs Triton 3.6 or later, and this is {triton.__version__}")

from ._account import Account
from ._autotuner import autotune
from ._libraries import take_over

__all__ = ["Account", "autotune", "take_over"]
