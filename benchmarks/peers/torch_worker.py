"""Serves a PyTorch op as a worker that speaks the protocol of lib/tune/worker/worker.hpp."""

import json
import math
import socket
import time
from collections.abc import Callable, Mapping

import torch
from sides import Json

Call = Callable[[], object]
Variants = Mapping[str, Call]


def time_calls(call: Call, seconds: float) -> float:
    """Nanoseconds a call, after an untimed one."""
    start = time.perf_counter_ns()
    call()
    calls = math.ceil(seconds * 1e9 / (time.perf_counter_ns() - start))
    start = time.perf_counter_ns()
    for _ in range(calls):
        call()
    return (time.perf_counter_ns() - start) / calls


def serve(open_problem: Callable[[Json, list[int]], tuple[Variants, Variants]]) -> None:
    """`open_problem(problem, parts)` gives the calls to time, and the same calls on tensors of one element."""
    channel = socket.socket(fileno=0).makefile("rw")
    calls: Variants = {}
    empty_calls: Variants = {}
    for line in channel:
        request = json.loads(line)
        reply: Json = {}
        if "open" in request:
            torch.set_num_threads(request["open"]["threads"])
            calls, empty_calls = open_problem(request["open"], request["parts"])
        elif "sample" in request:
            variant = request["sample"]["variant"]
            # Python and the dispatcher are not the kernel: what they cost is taken off.
            overhead = min(time_calls(empty_calls[variant], 2e-4) for _ in range(3))
            reply["ns"] = max(time_calls(calls[variant], request["seconds"]) - overhead, 1)
        elif "close" in request:
            calls = {}
        print(json.dumps(reply), file=channel, flush=True)
