"""PyTorch's ways to look up rows and to add to them, as a worker."""

import itertools

import torch
from sides import Json
from torch_worker import Variants, serve


def make_calls(rows: int, width: int, indices: int, *, zipf: bool) -> Variants:
    """As in tftune's trial, each call takes the next of as many sets of indices as cover the table twice."""
    table, slices = torch.rand(rows, width), torch.rand(indices, width)
    uniform = torch.rand(max(2 * rows // indices, 2), indices, dtype=torch.float64)
    drawn = ((rows + 1) ** uniform - 1 if zipf else rows * uniform).long().clamp(max=rows - 1)
    flat = itertools.cycle(drawn.unbind())
    expanded = itertools.cycle(drawn[..., None].expand(-1, -1, width).unbind())
    return {
        "index_select": lambda: torch.index_select(table, 0, next(flat), out=slices),
        "gather": lambda: torch.gather(table, 0, next(expanded), out=slices),
        "index_add_": lambda: table.index_add_(0, next(flat), slices),
        "scatter_add_": lambda: table.scatter_add_(0, next(expanded), slices),
    }


def open_problem(problem: Json, _parts: list[int]) -> tuple[Variants, Variants]:
    zipf = problem["attributes"]["distribution"] == "zipf"
    return make_calls(**problem["shape"], zipf=zipf), make_calls(1, 1, 1, zipf=False)


if __name__ == "__main__":
    serve(open_problem)
