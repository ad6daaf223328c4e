"""PyTorch's copy of a permuted view into a dense tensor, as a worker."""

import torch
from sides import Json
from torch_worker import Variants, serve


def make_copy(dims: list[int], axes: list[int]) -> Variants:
    """What contiguous() runs, without the allocation."""
    view = torch.rand(dims).permute(axes)
    out = torch.zeros(view.shape)
    return {"copy": lambda: out.copy_(view)}


def open_problem(problem: Json, _parts: list[int]) -> tuple[Variants, Variants]:
    axes = [int(digit) for digit in problem["attributes"]["perm"]]
    return make_copy(problem["shape"]["dims"], axes), make_copy([1] * len(axes), axes)


if __name__ == "__main__":
    serve(open_problem)
