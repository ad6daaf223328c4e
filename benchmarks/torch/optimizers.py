"""Times optimizer.step() of AdamW on GPT-2's tensors in each precision, beside PyTorch and DeepSpeed."""

import argparse
import functools
import statistics
from collections.abc import Callable
from typing import Any

import models
import torch
import transformers

import tftune.torch


def parameters(dtype: torch.dtype) -> list[Any]:
    with torch.device("meta"):
        model: Any = transformers.AutoModel.from_config(transformers.GPT2Config())
    values = [torch.nn.Parameter(torch.full(one.shape, 0.5, dtype=dtype)) for one in model.parameters()]
    for one in values:
        one.grad = torch.full_like(one, 0.25)
    return values


def plain_step(kind: Any, dtype: torch.dtype, **options: object) -> Any:
    return kind(parameters(dtype), **options).step


def step_on_masters(kind: Any, **options: object) -> Callable[[], None]:
    """As offloaded training does, it widens the gradients, steps in fp32, and narrows the weights."""
    weights, masters = parameters(torch.bfloat16), parameters(torch.float32)
    optimizer = kind(masters, weight_decay=0.01, **options)

    def step() -> None:
        with torch.no_grad():
            torch._foreach_copy_([one.grad for one in masters], [one.grad for one in weights])
            optimizer.step()
            torch._foreach_copy_(weights, masters)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--without-deepspeed", action="store_true")
    options = parser.parse_args()
    ours = functools.partial(plain_step, tftune.torch.AdamW)
    sides = {
        "fp32": ours(torch.float32),
        "mixed": ours(torch.bfloat16),
        "mixed, clipped": ours(torch.bfloat16, max_grad_norm=1.0),
        "all bf16": ours(torch.bfloat16, master_weights=False),
        "PyTorch's fp32": plain_step(torch.optim.AdamW, torch.float32, fused=True),
        "PyTorch's cast, step and copy": step_on_masters(torch.optim.AdamW, fused=True),
        "PyTorch's bf16": plain_step(torch.optim.AdamW, torch.bfloat16, fused=True),
    }
    pairs = [("fp32", "PyTorch's fp32"), ("mixed", "PyTorch's cast, step and copy")]
    if not options.without_deepspeed:
        from deepspeed.ops.adam import DeepSpeedCPUAdam

        sides["DeepSpeed's cast, step and copy"] = step_on_masters(DeepSpeedCPUAdam)
        pairs.append(("mixed", "DeepSpeed's cast, step and copy"))
    pairs += [("mixed, clipped", "mixed"), ("all bf16", "fp32"), ("all bf16", "PyTorch's bf16")]
    models.interleaved(sides, 2)
    times = models.interleaved(sides, options.rounds)
    models.heading("AdamW on GPT-2's tensors", "tftune", "ms", "Against", "ms", "Speed-up")
    for one, other in pairs:
        first, second = (f"{statistics.median(times[name]) * 1e3:.1f}" for name in (one, other))
        models.row(one, first, other, second, models.speed_up(times[other], times[one]))


if __name__ == "__main__":
    main()
