"""A build that speaks the worker protocol and insists on its requests. It confirms no profile.

Each of its ops has one problem, and takes a made-up time, is "wrong", will "crash" or is "stalled" every other time.
"""

import json
import os
import socket
import sys
from pathlib import Path

settings = json.loads(sys.argv[1])
ops = settings["ops"]


def problem_of(op):
    return {
        "op": op,
        "device": "cpu",
        "dtype": "f32",
        "shape": {"n": 1},
        "attributes": {},
        "threads": 1,
        "cache": "hot",
    }


def answer(request, state):
    if "hello" in request:
        return {"protocols": settings["protocols"], "version": "0.0.0", "ops": list(ops)}
    if "suite" in request:
        assert set(request["suite"]) >= {"ops", "dtype", "attributes", "device", "threads", "cache"}
        return {"problems": [problem_of(op) for op in request["suite"]["ops"] or ops], "notes": []}
    if "choose" in request:
        return {"config": {"tile": 4}}
    if "open" in request:
        assert request["open"] == problem_of(request["open"]["op"])
        assert request["parts"] == []
        assert Path("/proc/self/fd/3").readlink().name.startswith("memfd:")
        state["behaviour"] = ops[request["open"]["op"]]
        return {"shared": request["shared"]}
    if state["behaviour"] == "crash":
        os._exit(9)
    if "check" in request:
        return {"fault": "element 0 differs"} if state["behaviour"] == "wrong" else {}
    assert request["sample"] == {"tile": 4}
    assert request["seconds"] > 0
    if state["behaviour"] == "stalled":
        state["samples"] = state.get("samples", 0) + 1
        return {"ns": 100 if state["samples"] % 2 else 5000}
    return {"ns": state["behaviour"]}


with socket.socket(fileno=0).makefile("rw") as stream:
    opened = {}
    while line := stream.readline():
        print(json.dumps(answer(json.loads(line), opened)), file=stream, flush=True)
