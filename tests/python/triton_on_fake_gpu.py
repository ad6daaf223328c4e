"""Tunes a kernel that Triton really compiles for an H100, and whose launches go to tests/support/fake_cuda.c."""

import ctypes
import json
import math
import os
import select
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

import tftune
from tftune.triton._builds import Builds
from tftune.triton._compilers import compilers

cuda = ctypes.CDLL("libcuda.so.1")
parent = os.getpid()
x = torch.zeros(8)
compiled_here = []
waiting_for = threading.local()


def launcher(source, metadata):
    def launch(*arguments):
        tensor, _, block = arguments[-3:]
        tensor += 1
        cuda.fake_launch(ctypes.c_void_p(arguments[3]), ctypes.c_double(1), ctypes.c_double(1000 + abs(block - 256)))

    return launch


def current_device():
    assert os.getpid() == parent, "CUDA does not work in a forked process"
    return 0


def break_the_compiler(source, real=triton.compile, **options):
    """Only the forked processes call it by this name."""
    if 512 in source.constants.values():
        os.kill(os.getpid(), signal.SIGKILL)
    if 1024 in source.constants.values():
        signal.pause()
    return real(source, **options)


def patience(builds):
    """It runs out only for the compile that hangs, however slow the others are."""
    return 0 if waiting_for.block == 1024 else math.inf


def build(builds, row, *more, real=Builds.build):
    waiting_for.block = row["BLOCK"]
    real(builds, row, *more)


def children():
    return {pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()}


driver.set_active(
    SimpleNamespace(
        get_current_device=current_device,
        get_current_stream=lambda device: 7,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=launcher,
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
            load_binary=lambda *_: (1, 1, 32, 0, 1024),
            unload_module=lambda module: None,
        ),
    )
)
Builds._patience, Builds.build, triton.compile = patience, build, break_the_compiler
triton.knobs.compilation.listener = lambda cache_hit, **_: compiled_here.append(not cache_hit)


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 32)
    index = tl.arange(0, BLOCK)
    if BLOCK == 2048:
        index = tl.inline_asm_elementwise("not ptx;", "=r,r", [index], tl.int32, True, 1)
    tl.store(x + index, tl.load(x + index, index < n) + 1, index < n)


@triton.jit
def decrement(x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 32)
    index = tl.arange(0, BLOCK)
    tl.store(x + index, tl.load(x + index, index < n) - 1, index < n)


reader, writer = os.pipe()
configs = [triton.Config({"BLOCK": 2**bits}) for bits in range(5, 12)]
kernel = tftune.triton.autotune(configs, ["n"], jobs=2, max_evaluations=20)(increment)
kernel[(1,)](x, 8)
assert x.tolist() == [1] * 8
report = {
    "best": kernel.best_config.kwargs["BLOCK"],
    "ns": round(kernel.result.cost),
}
report["failures"] = {one.config["BLOCK"]: one.failure for one in kernel.result.history if one.failure}

# The compilers serve the next kernels too, a library's among them, and hold none of the program's files.
os.close(writer)
assert select.select([reader], [], [], 30)[0]
tftune.triton.autotune(configs[1:4], ["n"], jobs=2)(decrement)[(1,)](x.clone(), 8)
before, account = children(), tftune.triton.take_over()
library = triton.autotune(configs[:4], ["n"], cache_results=True)(decrement)
library[(1,)](y := x.clone(), 16)
assert before and before <= children() and y.tolist() == [2] * 8
report |= {"library": library.best_config.kwargs["BLOCK"], "compiled_here": sum(compiled_here)}

if not triton.__version__.startswith("3.6."):

    @triton.jit
    def variadic(x, *rest, BLOCK: tl.constexpr):
        tl.store(x, tl.load(x) + rest[0] + rest[1])

    tuner = tftune.triton.autotune(configs[1:3], jobs=2)(variadic)
    tuner[(1,)](x, 3, 4)
    assert x.tolist() == [2] * 8 and tuner.best_config is configs[2]

os.environ["TFTUNE_AUTOTUNE"] = "off"
kernel[(1,)](x, 800)
library[(1,)](y, 1600)
report |= {"untuned": [one.best_config.kwargs["BLOCK"] for one in (kernel, library)], "counts": account.counts}
compilers.close()
print(json.dumps(report | {"children": len(children())}))
