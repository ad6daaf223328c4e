"""Neither libgomp's threads nor a Vulkan driver's survive a fork, so a child that waits for them hangs."""

import pytest
import torch

import tftune

# `team()` is the size of the team that a product starts in a process that has none.
PRELUDE = """import ctypes, os, signal, sys
import numpy as np
def fork():
    if pid := os.fork():
        os._exit(os.waitpid(pid, 0)[1] != 0)
    signal.alarm(100)
def team():
    import tftune
    x, before = np.ones((256, 256), "f"), set(os.listdir("/proc/self/task"))
    assert tftune.Context(threads=2).gemm(x, x, config={"threads": 2})[0, 0] == 256
    return 1 + len(set(os.listdir("/proc/self/task")) - before)
def load():
    return ctypes.CDLL("libgomp.so.1")
def use():
    load().GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
def orphan():
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    signal.alarm(100)
    while os.getppid() == parent:
        os.sched_yield()
def on_a_new_thread(work):
    from concurrent.futures import ThreadPoolExecutor
    return ThreadPoolExecutor(1).submit(work).result()
"""


@pytest.mark.parametrize(
    ("steps", "threads"),
    [
        ("team(); fork(); print(team())", 2),
        ("import tftune; use(); fork(); use(); fork(); print(team())", 2),
        ("fork(); load(); print(team())", 2),
        ("orphan(); print(team())", 2),
        ("team(); fork(); load().omp_set_num_threads(1); print(team())", 1),
        # The parent's threads are lost before the library can end them.
        ("use(); fork(); print(team())", 1),
        ("use(); orphan(); print(team())", 1),
        ("use(); fork(); team(); fork(); print(team())", 1),
        ("use(); fork(); print(on_a_new_thread(team))", 2),
    ],
)
def test_a_child_has_all_the_threads_that_it_can_start(python, steps, threads, two_cpus):
    assert python("-c", PRELUDE + steps, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1") == f"{threads}\n"


def test_pytorch_works_in_a_child_whatever_the_parent_asked_of_tftune(python):
    code = """import os, signal, numpy as np, torch, tftune.torch
torch.set_num_threads(2)
ctx, w = tftune.Context(), np.ones((512, 512), "f")
def step():
    weight = torch.from_numpy(w.copy())
    weight.grad = torch.from_numpy(w)
    tftune.torch.Adam([weight]).step()
for work in (
    lambda: ctx.pack(w),
    lambda: ctx.weights(tftune.quantize(w, "q8_0"), "q8_0", 512, 512),
    lambda: ctx.gemm(w, w),
    step,
    lambda: tftune.torch.accelerate(torch.nn.Linear(512, 512)),
):
    work()
    if not (pid := os.fork()):
        signal.alarm(20)
        os._exit(int(torch.ones(1 << 20).sum()) != 1 << 20)
    print(os.waitpid(pid, 0)[1], torch.get_num_threads())"""
    assert python("-c", code) == "0 2\n" * 5


def test_dataloader_workers(ctx):
    layer, x = torch.nn.Linear(512, 512).requires_grad_(False), torch.randn(64, 512)
    expected = layer(x)
    tftune.torch.accelerate(layer, context=ctx, routes=["packed"])
    layer(x)

    def work(_):
        weight = torch.ones(1 << 20)
        weight.grad = torch.ones(1 << 20)
        tftune.torch.Adam([weight], lr=1).step()
        own = tftune.Context().gemm(x, layer.weight, layer.bias)
        return layer(x) + weight[-1], ctx.gemm(x, layer.weight, layer.bias), own

    loader = torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=work, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(list(loader), [[expected] * 3] * 2, atol=1e-4, rtol=0)


def test_first_import_in_the_worker(python):
    code = """import torch
x = torch.ones(512, 512)
(x + x).sum()
def work(_):
    import tftune
    return tftune.Context().gemm(x, x)[0, 0].item()
print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=work, multiprocessing_context="fork", timeout=60))"""
    assert python("-c", code) == "512.0\n"


def test_a_gpu_serves_a_child_only_if_the_parent_never_used_one(python):
    code = """import os, signal, sys, numpy as np, tftune
ctx, x = tftune.Context(), np.ones(4, np.float32)
def add(context, device):
    try:
        return context.binary("add", x, x, device=device)[0]
    except tftune.DeviceError as error:
        return "forked" if "forked" in str(error) else error
def in_child():
    if os.fork() == 0:
        signal.alarm(50)
        print(add(ctx, "gpu:0"), add(tftune.Context(), "gpu:0"), add(ctx, "cpu"))
        sys.exit()  # Runs the destructors and the exit handlers.
    print(os.wait()[1], flush=True)
in_child()
add(ctx, "gpu:0")
in_child()
print(add(ctx, "gpu:0"))"""
    assert python("-c", code).splitlines() == ["2.0 2.0 2.0", "0", "forked forked 2.0", "0", "2.0"]


def test_a_fork_while_other_threads_use_the_context(python):
    code = """import os, signal, threading, warnings
import numpy as np, tftune
warnings.simplefilter("ignore")
context, x, done = tftune.Context(use_profile=False), np.ones((40, 8), "f"), False
def work():
    while not done:
        for m in range(1, 40):
            context.gemm(x[:m], x)
        context.clear_plan_cache()
        tftune.Context(use_profile=False)
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads:
    thread.start()
statuses = set()
for _ in range(100):
    if not (pid := os.fork()):
        signal.alarm(20)
        os._exit(int(tftune.Context(use_profile=False).gemm(x, x)[0, 0] + context.gemm(x, x)[0, 0]) - 16)
    statuses.add(os.waitpid(pid, 0)[1])
done = True
print(statuses)"""
    assert python("-c", code) == "{0}\n"
