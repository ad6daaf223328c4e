"""Layers of flash-linear-attention and Liger, unchanged, and their first forward and backward step.

    python benchmarks/cuda/triton_layers.py RESULT LAYER...

triton_libraries.py runs this with and without `tftune run`. It knows nothing of tftune.
"""

import gc
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from fla import layers as fla
from liger_kernel import ops as liger_ops
from liger_kernel.transformers.dyt import LigerDyT
from liger_kernel.transformers.mlp import LigerMLP

BATCH, TOKENS, WIDTH = 2, 4096, 2048


class Experts(torch.nn.Module):
    """Liger's fused mixture of 16 experts, of which each token takes 2."""

    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Parameter(torch.randn(16, 2 * 768, WIDTH) / WIDTH**0.5)
        self.down = torch.nn.Parameter(torch.randn(16, WIDTH, 768) / 768**0.5)
        self.scores = torch.nn.Parameter(torch.randn(BATCH * TOKENS, 16))

    def forward(self, x: Any) -> Any:
        weights, chosen = self.scores.topk(2)
        return liger_ops.LigerFusedMoEFunction.apply(
            x.flatten(0, 1), self.up, self.down, chosen.int(), weights.softmax(-1)
        )


LAYERS: dict[str, Callable[[], Any]] = {
    "delta_net": lambda: fla.DeltaNet(hidden_size=WIDTH, num_heads=16),
    "gla": lambda: fla.GatedLinearAttention(hidden_size=WIDTH, num_heads=8),
    "dyt": lambda: LigerDyT(WIDTH),
    "mlp": lambda: LigerMLP(SimpleNamespace(hidden_size=WIDTH, intermediate_size=3 * WIDTH, hidden_act="silu")),
    "experts": Experts,
}


def step_of(name: str) -> Callable[[], list[Any]]:
    """The step gives the layer's output, and the gradients of its input and its weights."""
    torch.manual_seed(0)
    layer = LAYERS[name]().to("cuda", torch.bfloat16)
    x, gradient = torch.randn(2, BATCH, TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)
    x = x.clone().requires_grad_()

    def step() -> list[Any]:
        y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        return [y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], gradient.view_as(y))]

    return step


def autotuners() -> dict[str, Any]:
    found = (one for one in gc.get_objects() if issubclass(type(one), triton.runtime.Autotuner))
    return {f"{one.base_fn.__module__}.{one.base_fn.__name__}": one for one in found}


def main(result: str, *names: str) -> None:
    seconds, outputs = {}, {}
    for name in names:
        step = step_of(name)
        torch.cuda.synchronize()
        started = time.perf_counter()
        outputs[name] = step()
        torch.cuda.synchronize()
        seconds[name] = time.perf_counter() - started
        print(f"{name}: {seconds[name]:.1f} s", flush=True)
    chosen = {
        name: {key: config.all_kwargs() for key, config in tuner.cache.items()}
        for name, tuner in autotuners().items()
        if tuner.cache
    }
    torch.save({"seconds": seconds, "outputs": outputs, "chosen": chosen}, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
