#!/usr/bin/python3
"""Stands in for llama-bench and llama-server. It reports times that depend on its settings, and takes none."""

import json
import os
import sys
import time

if "--list-devices" in sys.argv:
    print("Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)\n" + os.environ.get("FAKE_GPU", ""))
elif "json" not in sys.argv:
    print(json.dumps(sys.argv[1:]))
else:
    words = [word for word in sys.argv[1:] if word != "--no-warmup"]
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert os.access(options["-m"], os.R_OK) and options["-fa"] == "1"
    threads, served = int(options.get("-t", 64)), "libtftune-ggml" in os.environ.get("LD_PRELOAD", "")
    if served:
        print("tftune: took 7 tensors", file=sys.stderr)
    if options["-ub"] == os.environ.get("FAKE_FAILS"):
        sys.exit("out of memory")
    if options["-ub"] == os.environ.get("FAKE_HANGS"):
        time.sleep(600)
    prompt = 1e9 / (2 if served else 1) / (1.25 if options["-ub"] == "256" else 1) / (1 if threads == 64 else 0.1)
    generation = 1e9 if threads == 64 else 0.25e9
    generation *= 1 + int(options.get("-d", 0)) / 1000
    prompt *= 2 if (options.get("-ctk"), options.get("-ctv")) == ("q8_0", "q8_0") else 1
    tests = [{"n_gen": 0, "avg_ns": prompt}] * (options["-p"] != "0")
    tests += [{"n_gen": 32, "avg_ns": generation}] * (options["-n"] != "0")
    print(json.dumps([{**test, "n_threads": threads} for test in tests]))
