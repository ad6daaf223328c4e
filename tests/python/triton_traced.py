"""Prints the blocks that Inductor would time for each launch, and the tensors that it would restore."""

import functools
import json
import os
from types import SimpleNamespace
from unittest import mock

import torch
import torch.utils._triton
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

import tftune
from tftune.triton._choice import Chooser
from tftune.triton._libraries import _traced_launch
from tftune.triton._search import Search

# The decorator comes first, as in a program that imports its kernels and compiles later.
autotune = tftune.triton.autotune
torch.utils._triton.has_triton = lambda *_, **__: True


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, 2 * tl.load(x + index, index < n), index < n)


@triton.jit
def update(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    row = x + tl.program_id(0) * n
    double(row, row, n, BLOCK)


@triton.jit
def update_by_table(table, n, BLOCK: tl.constexpr):
    update(tl.load(table).to(tl.pointer_type(tl.float32)), n, BLOCK)


def seen_by_inductor(kernel):
    """Gives a function that takes a launch's arguments, and compiles that launch."""
    seen = []

    def backend(graph, _inputs):
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

        (index,) = (node.kwargs["kernel_idx"] for node in graph.graph.nodes if "kernel_idx" in node.kwargs)
        tuner = kernel_side_table.get_kernel(index)
        described = [[config.kwargs["BLOCK"] for config in tuner.configs], tuner.restore_value]
        return lambda *_: seen.append(described) or ()

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def launch(*tensors):
        kernel[(1,)](*tensors, len(tensors[0]))

    torch.compiler.reset()
    return lambda *tensors: launch(*tensors) or seen[-1]


def covers(meta):
    return meta["BLOCK"] >= meta["n"]


configs = [triton.Config({"BLOCK": block}) for block in (64, 128, 256)]
pruning = {"early_config_prune": lambda configs, named, **_: configs[1:]}
x, larger = torch.ones(100), torch.ones(200)
report = {
    "in place": seen_by_inductor(autotune(configs, ["n"])(update))(x),
    "apart": seen_by_inductor(autotune(configs, ["n"])(double))(x, x.clone()),
    "aliased": seen_by_inductor(autotune(configs, ["n"])(double))(x, x[:]),
    "constrained": (constrained := seen_by_inductor(autotune(configs, ["n"], constraint=covers)(update)))(x),
    "constrained, larger": constrained(larger),
    "pruned": seen_by_inductor(autotune(configs, ["n"], pruning)(update))(x),
    "with heuristics": seen_by_inductor(
        autotune(configs, ["n"])(triton.heuristics({"EVEN": lambda meta: True})(update))
    )(x),
    "space": seen_by_inductor(autotune(space={"BLOCK": [64, 256]}, constraint=covers)(update))(x),
    "address table": seen_by_inductor(autotune(configs, ["n"])(update_by_table))(x.long()),
    "triton's own": seen_by_inductor(triton.autotune(configs, ["n"])(update))(x),
}


def with_entry(kernel, launch_of, *tensors):
    """The profile gets an entry in which the last config is the fastest."""
    launch = launch_of(kernel, (*tensors, len(tensors[0])), {})
    timings = {config: [1 / config.kwargs["BLOCK"]] for config in configs}
    where = Chooser(launch, driver.active)._where | {"output": os.environ["TFTUNE_PROFILE"]}
    with mock.patch("tftune.triton._search.tune", functools.partial(tftune.tune, check=lambda config: True)):
        Search(launch, where, "cuda").store(timings)
    return kernel


driver.set_active(SimpleNamespace(get_current_device=lambda: 0, get_current_target=lambda: GPUTarget("cuda", 90, 32)))
account = tftune.triton.take_over()
account.clear()
ours, library = autotune(configs, ["n"])(double), triton.autotune(configs, ["n"], pruning)(update)
report |= {
    "stored": seen_by_inductor(with_entry(ours, type(ours).launch_of, x, x))(x, x.clone()),
    "a library's": seen_by_inductor(with_entry(library, _traced_launch, x))(x),
    "a library's, at another size": seen_by_inductor(library)(larger),
    "counts": account.counts,
}
print(json.dumps(report))
