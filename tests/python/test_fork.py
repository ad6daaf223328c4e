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
