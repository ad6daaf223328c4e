"""Times optimizer.step() of AdamW on GPT-2's tensors in each precision, beside PyTorch and DeepSpeed."""

import argparse
import statistics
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--without-deepspeed", action="store_true")
    options = parser.parse_args()
    ours, theirs, fp32, bf16 = tftune.torch.AdamW, torch.optim.AdamW, torch.float32, torch.bfloat16
    optimizers: dict[str, Any] = {
        "fp32": ours(parameters(fp32)),
        "mixed": ours(parameters(bf16)),
        "mixed, clipped": ours(parameters(bf16), max_grad_norm=1.0),
        "all bf16": ours(parameters(bf16), master_weights=False),
        "PyTorch's fp32": theirs(parameters(fp32), fused=True),
        "PyTorch's cast, step and copy": models.OnMasters(parameters(bf16), theirs, fused=True),
        "PyTorch's bf16": theirs(parameters(bf16), fused=True),
    }
    pairs = [("fp32", "PyTorch's fp32"), ("mixed", "PyTorch's cast, step and copy")]
    if not options.without_deepspeed:
        from deepspeed.ops.adam import DeepSpeedCPUAdam

        optimizers["DeepSpeed's cast, step and copy"] = models.OnMasters(parameters(bf16), DeepSpeedCPUAdam)
        pairs.append(("mixed", "DeepSpeed's cast, step and copy"))
    pairs += [("mixed, clipped", "mixed"), ("all bf16", "fp32"), ("all bf16", "PyTorch's bf16")]
    sides = {name: optimizer.step for name, optimizer in optimizers.items()}
    models.interleaved(sides, 2)
    times = models.interleaved(sides, options.rounds)
    models.heading("AdamW on GPT-2's tensors", "tftune", "ms", "Against", "ms", "Speed-up")
    for one, other in pairs:
        first, second = (f"{statistics.median(times[name]) * 1e3:.1f}" for name in (one, other))
        models.row(one, first, other, second, models.speed_up(times[other], times[one]))


if __name__ == "__main__":
    main()
