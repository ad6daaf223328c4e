"""Fine-tunes two copies of a language model step by step, with tftune's AdamW and with PyTorch's fused one."""

import argparse
import random
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import models
import torch

import tftune.torch


@dataclass
class Run:
    model: Any
    optimizer: torch.optim.Optimizer
    losses: list[float] = field(default_factory=list)
    optimizer_seconds: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)

    def step(self, batch: torch.Tensor) -> None:
        torch.manual_seed(len(self.losses))  # The same dropout for both runs.
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = self.model(batch, labels=batch).loss
        loss.backward()
        middle = time.perf_counter()
        self.optimizer.step()
        end = time.perf_counter()
        self.losses.append(loss.item())
        self.optimizer_seconds.append(end - middle)
        self.step_seconds.append(end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens in each sequence")
    options = parser.parse_args()
    first, second = (models.load(options.model).train() for _ in range(2))
    theirs = Run(first, torch.optim.AdamW(first.parameters(), lr=5e-5, fused=True))
    ours = Run(second, tftune.torch.AdamW(second.parameters(), lr=5e-5))
    for batch in models.tokens(options.model, options.steps, options.batch, options.length):
        for run in random.sample([theirs, ours], 2):
            run.step(batch)

    print(models.heading(options.model), end="\n\n")
    print("| | PyTorch, fused | tftune | Speed-up |\n|---|---|---|---|")
    for name, a, b in (
        ("Optimizer, ms", theirs.optimizer_seconds, ours.optimizer_seconds),
        ("Whole step, ms", theirs.step_seconds, ours.step_seconds),
    ):
        medians = " | ".join(f"{statistics.median(times) * 1e3:.1f}" for times in (a, b))
        print(f"| {name} | {medians} | {models.speed_up(a, b)} |")
    for name, index in (("First loss", 0), ("Last loss", -1)):
        print(f"| {name} | {theirs.losses[index]:.6f} | {ours.losses[index]:.6f} | |")
    difference = max(abs(a - b) for a, b in zip(theirs.losses, ours.losses, strict=True))
    print(f"\nThe losses differ by at most {difference:.0e}.")
    torch.testing.assert_close(ours.losses, theirs.losses, atol=1e-3, rtol=0)


if __name__ == "__main__":
    main()
