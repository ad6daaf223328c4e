"""Three Triton kernels, each with a space, a list of 16 configs as one would write it by hand, and five shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

Meta = dict[str, Any]


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    # Tiles go down GROUP rows before they go across, so that neighbours share their operands in L2.
    in_group = GROUP * tl.cdiv(n, BN)
    first = tl.program_id(0) // in_group * GROUP
    height = tl.minimum(tl.cdiv(m, BM) - first, GROUP)
    rows = (first + tl.program_id(0) % in_group % height) * BM + tl.arange(0, BM)
    columns = tl.program_id(0) % in_group // height * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + (rows % m)[:, None] * k + depth[None, :]
    right = b + depth[:, None] * n + (columns % n)[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        inside = depth < k - done
        sums = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), sums)
        left += BK
        right += BK * n
    inside_c = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(c.dtype.element_ty), inside_c)


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    heads: tl.tensor,
    length: tl.tensor,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    EARLY_SCALE: tl.constexpr,
) -> None:
    """Softmax over all keys, with a running maximum. The length is a multiple of both blocks."""
    start = tl.program_id(1) * length * WIDTH
    own = start + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    others = start + tl.arange(0, BN)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    scale: tl.constexpr = 1.4426950408889634 / WIDTH**0.5
    queries = tl.load(q + own)
    if EARLY_SCALE:
        queries = (queries * scale).to(q.dtype.element_ty)
    highest = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    sums = tl.zeros((BM, WIDTH), tl.float32)
    for first in range(0, length, BN):
        scores = tl.dot(queries, tl.trans(tl.load(k + others + first * WIDTH)))
        if not EARLY_SCALE:
            scores *= scale
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        decay = tl.exp2(highest - higher)
        total = total * decay + tl.sum(weights, 1)
        sums = tl.dot(weights.to(v.dtype.element_ty), tl.load(v + others + first * WIDTH), sums * decay[:, None])
        highest = higher
    tl.store(out + own, (sums / total[:, None]).to(out.dtype.element_ty))


@triton.jit
def column_sums(
    x: tl.tensor, out: tl.tensor, m: tl.tensor, n: tl.tensor, BM: tl.constexpr, BN: tl.constexpr, SPLIT: tl.constexpr
) -> None:
    """A bias's gradient. SPLIT programs share each strip of columns."""
    columns = tl.program_id(0) * BN + tl.arange(0, BN)
    sums = tl.zeros((BM, BN), tl.float32)
    for first in range(tl.program_id(1) * BM, m, SPLIT * BM):
        rows = first + tl.arange(0, BM)
        sums += tl.load(x + rows[:, None] * n + columns[None, :], (rows < m)[:, None] & (columns < n)[None, :], 0.0)
    tl.atomic_add(out + columns, tl.sum(sums, 0), columns < n, "relaxed")


@dataclass
class Launch:
    grid: Callable[[Meta], tuple[int, ...]]
    arguments: tuple[Any, ...]
    out: torch.Tensor
    expected: Callable[[], torch.Tensor]


@dataclass
class Case:
    kernel: Any
    key: list[str]
    space: dict[str, list[int]]
    constraint: Callable[[Meta], bool]
    listed: list[tuple[int, ...]]  # In the order of the space's knobs. The first is the default.
    shapes: list[tuple[int, ...]]
    launch: Callable[..., Launch]
    zeroed: tuple[str, ...] = ()

    def settings(self) -> list[Meta]:
        return [dict(zip(self.space, values, strict=True)) for values in self.listed]


def _random(device: str, *dims: int) -> torch.Tensor:
    return torch.randn(dims, device=device).half()


def _matmul(device: str, m: int, n: int, k: int) -> Launch:
    a, b, c = _random(device, m, k), _random(device, k, n), _random(device, m, n)
    return Launch(
        lambda meta: (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),),
        (a, b, c, m, n, k),
        c,
        lambda: a.float() @ b.float(),
    )


def _attention(device: str, heads: int, length: int, width: int) -> Launch:
    q, k, v, out = (_random(device, heads, length, width) for _ in range(4))
    return Launch(
        lambda meta: (length // meta["BM"], heads),
        (q, k, v, out, heads, length, width),
        out,
        lambda: torch.nn.functional.scaled_dot_product_attention(q[None].float(), k[None].float(), v[None].float())[0],
    )


def _column_sums(device: str, m: int, n: int) -> Launch:
    x, out = _random(device, m, n), torch.zeros(n, device=device)
    return Launch(
        lambda meta: (triton.cdiv(n, meta["BN"]), meta["SPLIT"]), (x, out, m, n), out, lambda: x.float().sum(0)
    )


def _matmul_fits(meta: Meta) -> bool:
    """Within Hopper's shared memory, and with the sums in registers."""
    each_thread = meta["BM"] * meta["BN"] // (32 * meta["num_warps"])
    return bool(
        2 * (meta["BM"] + meta["BN"]) * meta["BK"] * meta["num_stages"] <= 227 << 10 and 4 <= each_thread <= 256
    )


def _attention_fits(meta: Meta) -> bool:
    each_thread = meta["BM"] * (meta["BN"] + meta["WIDTH"]) // (32 * meta["num_warps"])
    return bool(
        2 * meta["WIDTH"] * (meta["BM"] + 2 * meta["BN"] * meta["num_stages"]) <= 227 << 10 and each_thread <= 256
    )


_TILES = [16, 32, 64, 128, 256]

CASES = {
    "matmul": Case(
        matmul,
        ["m", "n", "k"],
        {
            "BM": _TILES,
            "BN": _TILES[1:],
            "BK": _TILES[1:],
            "GROUP": [1, 8],
            "num_warps": [2, 4, 8],
            "num_stages": [2, 3, 4, 5],
        },
        _matmul_fits,
        [
            *((128, 256, 64, 8, 8, stages) for stages in (3, 4)),
            *((256, 128, 64, 8, 8, stages) for stages in (3, 4)),
            *((m, n, k, 8, 4, 4) for m, n in ((128, 128), (128, 64), (64, 128), (64, 64)) for k in (32, 64)),
            *((m, n, 128, 8, 4, 4) for m, n in ((64, 64), (32, 64), (16, 128), (16, 64))),
        ],
        [(4096, 4096, 4096), (1024, 1024, 1024), (16, 4096, 4096), (512, 11008, 4096), (8192, 768, 3072)],
        _matmul,
    ),
    "attention": Case(
        attention,
        ["heads", "length", "WIDTH"],
        {"BM": _TILES, "BN": _TILES, "EARLY_SCALE": [0, 1], "num_warps": [2, 4, 8, 16], "num_stages": [1, 2, 3, 4]},
        _attention_fits,
        [(m, n, 0, warps, stages) for m in (128, 64) for n in (64, 128) for warps in (8, 4) for stages in (3, 2)],
        [(32, 4096, 128), (32, 1024, 128), (16, 256, 128), (96, 512, 64), (16, 8192, 64)],
        _attention,
    ),
    "column_sums": Case(
        column_sums,
        ["m", "n"],
        {
            "BM": [4, 8, *_TILES[:4]],
            "BN": [*_TILES[1:], 512],
            "SPLIT": [1, 4, 16, 32, 64, 256],
            "num_warps": [1, 2, 4, 8],
        },
        lambda meta: bool(1 <= meta["BM"] * meta["BN"] // (32 * meta["num_warps"]) <= 128),
        [(m, n, split, 4) for m in (32, 64) for n in (128, 64) for split in (16, 1, 4, 64)],
        [(16384, 4096), (65536, 768), (2048, 11008), (512, 4096), (262144, 128)],
        _column_sums,
        ("out",),
    ),
}
