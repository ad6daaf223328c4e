"""Times calls whose product is 1 x 32 x 32, so that nearly all of the time is overhead."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import models
import torch

import tftune.torch

CALLS = 1000


def main() -> None:
    torch.set_grad_enabled(False)
    context, x, w = tftune.Context(use_profile=False), torch.ones(1, 32), torch.ones(32, 32)
    packed, weights = context.pack(w), context.weights(w.bfloat16(), "bf16", 32, 32)
    layers = [torch.nn.Linear(32, 32, dtype=dtype) for dtype in (torch.float32, torch.bfloat16) for _ in range(2)]
    for layer in layers[::2]:
        tftune.torch.accelerate(layer, context=context, routes=["packed"])
    calls: dict[str, Callable[[], object]] = {
        "`gemm` on NumPy arrays": partial(context.gemm, x.numpy(), packed),
        "`matmul` on NumPy arrays": partial(context.matmul, x.numpy(), weights),
        "`gemm` on tensors": partial(context.gemm, x, packed),
        "`matmul` on bf16 tensors": partial(context.matmul, x.bfloat16(), weights),
        "An accelerated fp32 layer": partial(layers[0], x),
        "PyTorch's fp32 layer": partial(layers[1], x),
        "An accelerated bf16 layer": partial(layers[2], x.bfloat16()),
        "PyTorch's bf16 layer": partial(layers[3], x.bfloat16()),
    }
    times = models.interleaved({name: partial(timeit.timeit, call, number=CALLS) for name, call in calls.items()}, 51)
    models.heading("Overhead", "Call", "us")
    for name, seconds in times.items():
        models.row(name, f"{statistics.median(seconds) / CALLS * 1e6:.1f}")


if __name__ == "__main__":
    main()
