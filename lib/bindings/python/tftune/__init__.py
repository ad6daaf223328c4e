"""Tuned kernels on NumPy and PyTorch arrays, and a tuner for kernels of your own."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native
from ._context import Context, ProfileWarning
from ._formats import dequantize, quantize, weight_formats
from ._knobs import Choice
from ._native import DeviceError, LayoutChoice, PackedMatrix, Weights
from ._tuning import Evaluation, TuneResult, tune

__version__ = _native.version()
__all__ = [
    "Choice",
    "Context",
    "DeviceError",
    "Evaluation",
    "LayoutChoice",
    "PackedMatrix",
    "ProfileWarning",
    "TuneResult",
    "Weights",
    "dequantize",
    "quantize",
    "tune",
    "weight_formats",
]

if TYPE_CHECKING:
    from . import torch as torch
    from . import triton as triton
else:

    def __getattr__(name: str) -> ModuleType:
        # PyTorch and Triton are optional, and take seconds to import.
        if name in ("torch", "triton"):
            return importlib.import_module(f"tftune.{name}")
        raise AttributeError(f"module 'tftune' has no attribute {name!r}")
