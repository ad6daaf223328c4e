"""A WSGI application for test_servers.py."""

import json
import os
from pathlib import Path

import torch

import tftune.torch

torch.set_num_threads(2)
# At these sizes PyTorch starts no thread of its own.
model, x = torch.nn.Linear(512, 1024, bias=False).requires_grad_(False), torch.ones(32, 512)
expected = torch.from_numpy(model.weight.numpy().sum(1))
report = tftune.torch.accelerate(model, weights="q8_0")
loaded_in = os.getpid()


def threads_started_by(work):
    before = set(Path("/proc/self/task").iterdir())
    work()
    return len(set(Path("/proc/self/task").iterdir()) - before)


def application(environment, start_response):
    with torch.inference_mode():
        model(x)
        answer = {
            "preloaded": loaded_in != os.getpid(),
            "formats": report.formats,
            "error": (model(x)[0] - expected).abs().max().item(),
            # PyTorch shares the threads that the product has started, so it needs no more.
            "more_threads": threads_started_by(lambda: torch.ones(1 << 20).sum()),
        }
    start_response("200 OK", [])
    return [json.dumps(answer).encode()]
