"""A replacement for `triton.autotune` that searches, compiles in parallel, and keeps its results in the profile."""

from ._autotuner import autotune

__all__ = ["autotune"]
