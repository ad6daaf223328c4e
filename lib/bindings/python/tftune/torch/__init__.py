"""tftune's kernels inside PyTorch on the CPU: faster linear layers for inference, and Adam and AdamW."""

from ._accelerate import accelerate, restore
from ._optimizers import Adam, AdamW
from ._report import Acceleration
from ._routes import Route, Timing

__all__ = ["Acceleration", "Adam", "AdamW", "Route", "Timing", "accelerate", "restore"]
