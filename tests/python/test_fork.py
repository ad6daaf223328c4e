"""Neither libgomp's threads nor a Vulkan driver's survive a fork, so a child that waits for them hangs."""

import torch

import tftune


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
