"""PyTorch's fused AdamW as a worker that speaks the protocol of lib/tune/worker.hpp."""

import json
import math
import socket
import time
from collections.abc import Callable
from typing import Any

import torch


def make_step(sizes: list[int]) -> Callable[[], None]:
    """The raw op, without the optimizer class around it, on the values that tftune's trial uses."""
    parameters, gradients, m, v = ([torch.empty(size).uniform_(0.1, 1) for size in sizes] for _ in range(4))
    steps = [torch.tensor(1000.0) for _ in sizes]
    settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1, "eps": 1e-8}

    def step() -> None:
        torch._fused_adamw_(parameters, gradients, m, v, [], steps, amsgrad=False, maximize=False, **settings)

    return step


def time_calls(step: Callable[[], None], seconds: float) -> float:
    """Nanoseconds a call, after an untimed one."""
    start = time.perf_counter_ns()
    step()
    calls = math.ceil(seconds * 1e9 / (time.perf_counter_ns() - start))
    start = time.perf_counter_ns()
    for _ in range(calls):
        step()
    return (time.perf_counter_ns() - start) / calls


def serve() -> None:
    channel = socket.socket(fileno=0).makefile("rw")
    step = empty_step = make_step([1])
    for line in channel:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        if "open" in request:
            torch.set_num_threads(request["open"]["threads"])
            sizes = request["parts"] or [request["open"]["shape"]["n"]]
            step, empty_step = make_step(sizes), make_step([1] * len(sizes))
        elif "sample" in request:
            # Python and the dispatcher are not the kernel: what a step on one-element tensors costs is taken off.
            overhead = min(time_calls(empty_step, 2e-4) for _ in range(3))
            reply["ns"] = max(time_calls(step, request["seconds"]) - overhead, 1)
        elif "close" in request:
            step = empty_step
        print(json.dumps(reply), file=channel, flush=True)


if __name__ == "__main__":
    serve()
