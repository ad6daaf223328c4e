"""tftune's kernels inside PyTorch on the CPU: faster linear layers for inference, and Adam and AdamW."""

import torch

if torch.__version__ < "2.7.0.dev":
    raise ImportError(f"tftune.torch needs PyTorch 2.7 or later; this is {torch.__version__}")

from ._accelerate import accelerate, restore
from ._optimizers import Adam, AdamW
from ._report import Acceleration
from ._routes import Route, Timing

__all__ = ["Acceleration", "Adam", "AdamW", "Route", "Timing", "accelerate", "restore"]
