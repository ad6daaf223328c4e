"""Compares a language model under accelerate with PyTorch's own in its type, in fp32 and in dynamic int8."""

import argparse
import copy
import functools
import statistics
import warnings
from typing import Any

import models
import torch

import tftune.torch


def generate(model: Any, prompts: torch.Tensor, count: int) -> Any:
    mask = torch.ones_like(prompts)
    return model.generate(prompts, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, do_sample=False)


def make_sides(options: argparse.Namespace) -> dict[str, Any]:
    loaded = models.load(options.model)
    sides = {"as loaded": loaded, "fp32": copy.deepcopy(loaded).float()}
    with warnings.catch_warnings(action="ignore"):
        quantization: Any = torch.ao.quantization
        sides["int8"] = quantization.quantize_dynamic(sides["fp32"], {torch.nn.Linear})
    context = tftune.Context(options.profile, strict=True, use_profile=options.profile is not None)
    for weights in (None, *options.weights):
        model = sides[weights or "tftune"] = copy.deepcopy(loaded)
        model.report = tftune.torch.accelerate(model, context=context, weights=weights)
    return sides


def compare_speed(options: argparse.Namespace, sides: dict[str, Any]) -> None:
    ours = ["tftune", *options.weights]
    models.heading(
        options.model,
        "Test",
        *(f"PyTorch {name}, tokens/s" for name in ("as loaded", "fp32", "int8")),
        "tftune over the faster of the first two",
        *(f"{name} over int8" for name in options.weights),
    )
    tests = {f"Batch {batch}": (batch, 16, options.tokens) for batch in options.batch}
    for test, (batch, length, count) in (tests | {"Prompt of 512": (1, 512, 1)}).items():
        prompts = models.tokens(options.model, batch, length)
        calls = {name: functools.partial(generate, model, prompts, count) for name, model in sides.items()}
        models.interleaved(calls, 1)  # The routes are timed in this one.
        times = models.interleaved(calls, options.rounds)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        peers = [min("as loaded", "fp32", key=medians.__getitem__), *["int8"] * len(options.weights)]
        models.row(
            test,
            *(f"{(batch * count if count > 1 else length) / medians[name]:.1f}" for name in sides if name not in ours),
            *(models.speed_up(times[peer], times[name]) for peer, name in zip(peers, ours, strict=True)),
        )


def compare_errors(options: argparse.Namespace, sides: dict[str, Any]) -> None:
    text = models.tokens(options.model, 1, 512)
    with torch.no_grad():
        logits = {name: model(text).logits[0].float().log_softmax(-1) for name, model in sides.items()}
    exact = logits.pop("fp32")
    models.heading("The KL divergence from fp32 over 512 tokens", *logits)
    models.row(*(f"{(exact.exp() * (exact - one)).sum(-1).mean():.2g}" for one in logits.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--weights", nargs="*", default=["q8_0"])
    parser.add_argument("--batch", type=int, nargs="*", default=[1, 8])
    parser.add_argument("--tokens", type=int, default=32, help="to generate, after a prompt of 16")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", help="default: none")
    options = parser.parse_args()
    sides = make_sides(options)
    compare_speed(options, sides)
    compare_errors(options, sides)
    print(f"\n{sides['tftune'].report}")


if __name__ == "__main__":
    main()
