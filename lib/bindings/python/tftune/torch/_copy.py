"""Copies a weight without starting PyTorch's threads for the caller."""

from concurrent.futures import ThreadPoolExecutor

import torch


def copied(tensor: torch.Tensor, order: torch.memory_format = torch.preserve_format) -> torch.Tensor:
    """OpenMP's threads end with the thread that started them.

    The caller's would outlast the call. If PyTorch has a libgomp of its own, a forked child would wait for them.
    """
    copy = torch.empty_like(tensor, memory_format=order)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(torch.inference_mode()(copy.copy_), tensor).result()
    return copy
