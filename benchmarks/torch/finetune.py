"""Fine-tunes copies of a language model on the same batches: in fp32, in mixed precision and all in bf16."""

import argparse
import functools
import statistics
from typing import Any

import models
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tftune.torch

RUNS: dict[str, tuple[torch.dtype, Any]] = {
    "PyTorch, fp32": (torch.float32, functools.partial(torch.optim.AdamW, fused=True)),
    "tftune, mixed": (torch.bfloat16, tftune.torch.AdamW),
    "PyTorch, mixed": (torch.bfloat16, functools.partial(models.OnMasters, kind=torch.optim.AdamW, fused=True)),
    "tftune, all bf16": (torch.bfloat16, functools.partial(tftune.torch.AdamW, master_weights=False)),
    "PyTorch, bf16": (torch.bfloat16, functools.partial(torch.optim.AdamW, fused=True)),
}


class WidenedProducts(TorchDispatchMode):  # type: ignore[misc]
    """Multiplies bf16 matrices as bf16 hardware does, with sums in fp32. PyTorch takes hours on a CPU that has none."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm):
            return func(*(one.float() for one in args), **kwargs).to(args[0].dtype)
        return func(*args, **kwargs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens in each sequence")
    parser.add_argument("--lr", type=float, default=2e-5)
    options = parser.parse_args()
    text = models.tokens(options.model, (options.steps + 16) * options.batch, options.length)
    order = torch.randperm(len(text), generator=torch.Generator().manual_seed(0))
    held_out, batches = text[order].view(-1, options.batch, options.length).split([16, options.steps])
    part = max(options.steps // 4, 1)
    firsts = range(0, options.steps, part)
    columns = (f"Steps {first + 1}-{min(first + part, options.steps)}" for first in firsts)
    models.heading(f"Mean loss of {options.model}", "Run", *columns, "Held-out text at the end")
    for name, (dtype, kind) in RUNS.items():
        # The model stays in eval mode: dropout would add noise that differs between the types.
        model, losses = models.load(options.model, dtype), []
        optimizer = kind(model.parameters(), lr=options.lr)
        for batch in batches:
            model.zero_grad()
            with WidenedProducts():
                loss = model(batch, labels=batch).loss
                loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            final = statistics.mean(model(batch, labels=batch).loss.item() for batch in held_out)
        models.row(name, *(f"{statistics.mean(losses[first : first + part]):.3f}" for first in firsts), f"{final:.3f}")


if __name__ == "__main__":
    main()
