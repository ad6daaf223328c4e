#!/usr/bin/python3
"""Stands in for llama-bench and llama-server. It reports times that depend on its settings, and takes none.

With FAKE_GPU, the MiB that are free, it has a GPU. The experts of FAKE_EXPERTS_MIB stay on the CPU with -ncmoe.
"""

import json
import os
import sys
import time
from pathlib import Path

FREE_MIB, EXPERTS_MIB = int(os.environ.get("FAKE_GPU", 0)), int(os.environ.get("FAKE_EXPERTS_MIB", 100))
SERVED = "libtftune-ggml" in os.environ.get("LD_PRELOAD", "")


def prompt_ns(options, tokens):
    ubatch = int(options.get("-ub", 512))
    if FREE_MIB:
        rows = min(tokens, ubatch, int(options.get("-b", 2048)))
        on_cpu = rows * (1 if SERVED else 2)
        on_gpu = (90 if options.get("-lm") == "none" or options.get("-mmp") == "0" else 900) + rows / 10
        offloads = rows >= int(os.environ.get("GGML_OP_OFFLOAD_MIN_BATCH", 32))
        return 1e6 * tokens / rows * (rows / 10 if "-ncmoe" not in options else on_gpu if offloads else on_cpu)
    ns = 1e9 * tokens / 512 / (2 if SERVED else 1) / (1.25 if ubatch == 256 else 1)
    return ns * (1 if options.get("-t", "64") == "64" else 10) * (2 if options.get("-ctv") == "q8_0" else 1)


def print_buffers(options):
    tokens, ubatch = int(options["-d"]) + int(options["-p"]), int(options.get("-ub", 512))
    sizes = {"model": 1000 + EXPERTS_MIB * ("-ncmoe" not in options), "KV": tokens / 8, "compute": ubatch}
    if sum(sizes.values()) > FREE_MIB:
        sys.exit("out of memory")
    print(f"print_info: file size   = {1000 + EXPERTS_MIB} MiB (4.50 BPW)", file=sys.stderr)
    for kind, mib in sizes.items():
        print(f"llama:      CUDA0 {kind} buffer size = {mib:8.2f} MiB", file=sys.stderr)


def record_experts(file):
    problem = {"op": "matmul", "device": "cpu", "dtype": "f32", "shape": {"m": 1, "n": 64, "k": 256}, "threads": 1}
    problem |= {"attributes": {"weights": "q8_0", "storage": "in_place"}, "cache": "cold"}
    with Path(file).open("a") as recording:
        print(json.dumps({"count": 1, "problem": problem}), file=recording)


def bench():
    words = [word for word in sys.argv[1:] if word not in ("--no-warmup", "-v")]
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert len(words) == 2 * len(options) and os.access(options["-m"], os.R_OK) and "-fa" in options
    options.setdefault("-d", "0")
    if options["-r"] == "0":
        return print_buffers(options)
    if SERVED:
        print("tftune: took 7 tensors", file=sys.stderr)
        if "TFTUNE_RECORD" in os.environ and "-ncmoe" in options:
            record_experts(os.environ["TFTUNE_RECORD"])
    if options.get("-ub", "512") == os.environ.get("FAKE_FAILS"):
        sys.exit("out of memory")
    if options.get("-ub", "512") == os.environ.get("FAKE_HANGS"):
        time.sleep(600)
    tests = []
    for threads in map(int, options.get("-t", "64").split(",")):
        for depth in map(int, options["-d"].split(",")):
            common = {"n_prompt": 0, "n_gen": 0, "n_depth": depth, "n_threads": threads}
            for tokens in filter(None, map(int, options["-p"].split(","))):
                tests.append(common | {"n_prompt": tokens, "avg_ns": prompt_ns(options, tokens)})
            if tokens := int(options["-n"]):
                ns = 1e9 * tokens / 32 * (1 if threads == 64 or FREE_MIB else 0.25) * (1 + depth / 1000)
                tests.append(common | {"n_gen": tokens, "avg_ns": ns})
    print(json.dumps(tests))


if "LLAMA_SERVER_ROUTER_PORT" in os.environ and {"--list-devices", "--help"} & set(sys.argv):
    sys.stdout = sys.stderr
if "--list-devices" in sys.argv:
    print("Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)")
    print(f"  CUDA0: A GPU (tm) (16000 MiB, {FREE_MIB} MiB free)" if FREE_MIB else "")
elif "--help" in sys.argv:
    print("--mmap, --no-mmap" if "FAKE_OLD" in os.environ else "-lm, --load-mode MODE\n-fitt, --fit-target MiB")
elif "json" in sys.argv:
    bench()
else:
    rows = os.environ.get("GGML_OP_OFFLOAD_MIN_BATCH")
    print(json.dumps(sys.argv[1:] + ["offload", rows] * bool(rows)))
