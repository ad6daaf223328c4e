"""Embeds sentences of mixed lengths with MiniLM: PyTorch, accelerate, both compiled, and ONNX Runtime."""

import argparse
import functools
import random
import statistics
from collections.abc import Callable
from typing import Any

import huggingface_hub
import models
import onnxruntime
import torch
import transformers

import tftune.torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
Embed = Callable[[dict[str, torch.Tensor]], Any]


def with_torch(accelerated: bool, compiled: bool) -> Embed:
    model = models.load(MODEL, kind=transformers.AutoModel)
    model.pooler = None  # The ONNX model has none.
    if accelerated:
        tftune.torch.accelerate(model, context=tftune.Context(use_profile=False))
    run = torch.compile(model, dynamic=True, fullgraph=True) if compiled else model
    return lambda inputs: run(**inputs).last_hidden_state


def with_onnx_runtime() -> Embed:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, as by default, and not while another side runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: torch.from_numpy(session.run(None, {name: one.numpy() for name, one in inputs.items()})[0])


def embed_all(embed: Embed, batches: list[dict[str, torch.Tensor]]) -> list[Any]:
    with torch.inference_mode():
        return [embed(batch) for batch in batches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    sides = {
        "PyTorch": with_torch(False, False),
        "PyTorch, compiled": with_torch(False, True),
        "tftune": with_torch(True, False),
        "tftune, compiled": with_torch(True, True),
        "ONNX Runtime": with_onnx_runtime(),
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    sentences = random.Random(0).sample(
        [one for one in " ".join(models.words()).split(". ") if 20 < len(one) < 500], 64
    )
    lengths = sorted(len(tokenizer(one).input_ids) for one in sentences)
    title = f"64 sentences of {lengths[0]} to {lengths[-1]} tokens, {statistics.mean(lengths):.0f} on average"
    models.heading(title, "Batch", "Side", "ms a sentence", "Over PyTorch", "Over ONNX Runtime")
    for size in options.batch:
        groups = (sentences[first : first + size] for first in range(0, len(sentences), size))
        batches = [dict(tokenizer(group, padding=True, return_tensors="pt")) for group in groups]
        calls = {name: functools.partial(embed_all, embed, batches) for name, embed in sides.items()}
        expected = calls["PyTorch"]()
        for call in calls.values():
            torch.testing.assert_close(call(), expected, atol=1e-3, rtol=0)
        times = models.interleaved(calls, options.rounds)
        for name, seconds in times.items():
            ratios = (models.speed_up(times[peer], seconds) for peer in ("PyTorch", "ONNX Runtime"))
            models.row(size, name, f"{statistics.median(seconds) / len(sentences) * 1e3:.2f}", *ratios)


if __name__ == "__main__":
    main()
