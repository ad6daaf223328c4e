"""PyTorch's fused AdamW as a worker."""

import torch
from sides import Json
from torch_worker import Variants, serve


def make_step(sizes: list[int]) -> Variants:
    """The raw op, without the optimizer class around it, on the values that tftune's trial uses."""
    parameters, gradients, m, v = ([torch.empty(size).uniform_(0.1, 1) for size in sizes] for _ in range(4))
    steps = [torch.tensor(1000.0) for _ in sizes]
    settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1, "eps": 1e-8}

    def step() -> None:
        torch._fused_adamw_(parameters, gradients, m, v, [], steps, amsgrad=False, maximize=False, **settings)

    return {"fused": step}


def open_problem(problem: Json, parts: list[int]) -> tuple[Variants, Variants]:
    sizes = parts or [problem["shape"]["n"]]
    return make_step(sizes), make_step([1] * len(sizes))


if __name__ == "__main__":
    serve(open_problem)
