"""Records a language model's products, tunes them, and compares greedy generation with PyTorch's own."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import models
import torch

import tftune.torch


def generate(model: Any, prompts: torch.Tensor, count: int, **options: bool) -> Any:
    mask = torch.ones_like(prompts)
    return model.generate(
        prompts, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, do_sample=False, **options
    )


def seconds(model: Any, prompts: torch.Tensor, count: int) -> float:
    start = time.perf_counter()
    generate(model, prompts, count)
    return time.perf_counter() - start


def tune(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        calls = str(Path(folder, "calls.jsonl"))
        subprocess.run([sys.executable, *sys.argv, "--record"], env=os.environ | {"TFTUNE_RECORD": calls}, check=True)
        command = [options.tftune, "tune", "--workload", calls, "--budget", options.budget, "-o", options.profile]
        subprocess.run(command, stdout=sys.stderr, check=True)


def compare(options: argparse.Namespace, prompts: torch.Tensor) -> None:
    sides = {name: models.load(options.model) for name in ("torch", "untuned", "tuned")}
    tftune.torch.accelerate(sides["untuned"], context=tftune.Context(use_profile=False))
    report = tftune.torch.accelerate(sides["tuned"], context=tftune.Context(options.profile, strict=True))
    print(models.heading(options.model), end="\n\n")
    print("| Batch | PyTorch, tokens/s | Tuned, tokens/s | Speed-up | Untuned | First run | Logits differ by |")
    print("|---" * 7 + "|")
    for batch in options.batch:
        inputs = prompts[:batch]
        generate(sides["torch"], inputs, 2)
        first = {name: seconds(model, inputs, options.tokens) for name, model in sides.items()}
        times: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(options.rounds):
            for name in random.sample(list(sides), len(sides)):
                times[name].append(seconds(sides[name], inputs, options.tokens))
        theirs, ours = (
            generate(sides[name], inputs, options.tokens, output_logits=True, return_dict_in_generate=True)
            for name in ("torch", "tuned")
        )
        torch.testing.assert_close(ours.logits, theirs.logits, atol=2e-3, rtol=1e-4)
        difference = (torch.stack(ours.logits) - torch.stack(theirs.logits)).abs().max()
        rates = (f"{batch * options.tokens / statistics.median(times[name]):.1f}" for name in ("torch", "tuned"))
        ratios = (models.speed_up(times["torch"], times[name]) for name in ("tuned", "untuned"))
        cells = (str(batch), *rates, *ratios, f"{first['torch'] / first['tuned']:.2f}", f"{difference:.0e}")
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{report}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--prompt", type=int, default=16, help="tokens in each prompt")
    parser.add_argument("--tokens", type=int, default=32, help="tokens to generate")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", default="generate-profile.json", help="recorded and tuned unless it exists")
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--tftune", default="tftune", help="the executable")
    parser.add_argument("--record", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    prompts = models.tokens(options.model, max(options.batch), options.prompt)
    if options.record:
        model = models.load(options.model)
        tftune.torch.accelerate(model, routes=["packed"])
        for batch in options.batch:
            generate(model, prompts[:batch], options.tokens)
        return
    if not Path(options.profile).exists():
        tune(options)
    compare(options, prompts)


if __name__ == "__main__":
    main()
