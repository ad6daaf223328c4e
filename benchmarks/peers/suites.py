"""The comparisons, each printed as a Markdown table."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from arena import LIMIT, OURS, Arena, Peer

# (n, k): how many such layers the model has. Output heads run at a batch of up to 16 only.
Layers = dict[tuple[int, int], int]
GPT2: Layers = {(2304, 768): 12, (768, 768): 12, (3072, 768): 12, (768, 3072): 12, (50257, 768): 1}
QWEN3_06B: Layers = {
    (2048, 1024): 28,
    (1024, 1024): 56,
    (1024, 2048): 28,
    (3072, 1024): 56,
    (1024, 3072): 28,
    (151936, 1024): 1,
}
QWEN3_17B: Layers = {(2048, 2048): 56, (1024, 2048): 56, (6144, 2048): 56, (2048, 6144): 28, (151936, 2048): 1}
QWEN3_8B: Layers = {(4096, 4096): 72, (1024, 4096): 72, (12288, 4096): 72, (4096, 12288): 36, (151936, 4096): 1}

# OLMoE-1B-7B's experts: 64 in each block, of which a token uses 8. Its other layers are like Qwen3's.
OLMOE_EXPERTS: Layers = {(1024, 2048): 32, (2048, 1024): 16}
# For each batch, the experts that get rows and how many each gets, as `tune --model` works them out.
OLMOE_LOADS = {1: (8, 1), 8: (42, 2), 64: (64, 8), 512: (64, 64)}

GPT2_BLOCK = [768, 768, 768 * 2304, 2304, 768 * 768, 768, 768, 768, 768 * 3072, 3072, 3072 * 768, 768]
GPT2_TENSORS = [50257 * 768, 1024 * 768, *GPT2_BLOCK * 12, 768, 768]

# Channels and side of every activation of ResNet-50 on images of 224 x 224.
RESNET50 = [(3, 224), (64, 112), (64, 56), (128, 56), (256, 56), (128, 28), (256, 28), (512, 28)]
RESNET50 += [(256, 14), (512, 14), (1024, 14), (512, 7), (2048, 7)]

PACKED_GEMM = ["--op=gemm", "--attr=b=packed", "--cache=cold"]


def _row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def _heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def shapes(layers: Iterable[tuple[int, int]], batches: Sequence[int]) -> list[str]:
    return [f"--shape=m={m},n={n},k={k}" for n, k in layers for m in batches if n < 50000 or m <= 16]


def adam(arena: Arena, torch: Peer) -> None:
    _heading(f"Adam, {arena.threads} threads", "Elements", "tftune, us", "PyTorch, us", "Speed-up", "Of bandwidth")
    gpt2 = f"n={sum(GPT2_TENSORS)},tensors={len(GPT2_TENSORS)}"
    cases = {"64Ki": "n=64Ki", "256Ki": "n=256Ki", "1Mi": "n=1Mi", "16Mi": "n=16Mi", "GPT-2's 148 tensors": gpt2}
    for name, shape in cases.items():
        selectors = ["--op=adam", f"--shape={shape}"]
        arena.tune(selectors)
        result = arena.compare(arena.choices(selectors)[0], [torch], GPT2_TENSORS if shape == gpt2 else [], limit=True)
        times = (f"{result.median_ns(side) / 1e3:.1f}" for side in (OURS, torch.side.name))
        _row(name, *times, f"{result.over(torch.side.name):.2f}", f"{result.over(LIMIT):.0%}")


def gemm(arena: Arena, peers: Sequence[Peer]) -> None:
    batches = (1, 4, 8, 16, 64, 512)
    layers = {**GPT2, **QWEN3_06B}
    arena.tune(PACKED_GEMM + shapes(layers, batches))
    _heading(
        f"fp32 GEMM, {arena.threads} threads, cold packed weights: GFLOP/s, and speed-up over the fastest peer",
        "n x k",
        *(f"M={m}" for m in batches),
    )
    ratios: dict[int, list[float]] = {m: [] for m in batches}
    for n, k in layers:
        cells = []
        for choice in arena.choices(PACKED_GEMM + shapes([(n, k)], batches)):
            m = choice["shape"]["m"]
            result = arena.compare(choice, peers)
            best = min((peer.side.name for peer in peers), key=result.over)
            ratios[m].append(result.over(best))
            cells.append(f"{2 * m * n * k / result.median_ns(OURS):.0f}, **{result.over(best):.2f}** {best}")
        _row(f"{n} x {k}", *cells, *[""] * (len(batches) - len(cells)))
    _row("Geometric mean", *(f"**{statistics.geometric_mean(ratios[m]):.2f}**" for m in batches))
    every = [ratio for m in batches for ratio in ratios[m]]
    print(f"\n{len(every)} shapes: geometric mean {statistics.geometric_mean(every):.2f}, least {min(every):.2f}.")


def matmul(arena: Arena, peers: Mapping[str, Sequence[Peer]], batches: Sequence[int], mixture: bool) -> None:
    """`peers` has those of each format. After a comma, a format names another type for X and Y than f32."""
    layers = OLMOE_EXPERTS if mixture else QWEN3_17B
    _heading(
        f"matmul, {arena.threads} threads, cold weights, summed over the "
        f"{'experts of OLMoE-1B-7B' if mixture else 'layers of Qwen3-1.7B'}: ms, speed-up over each peer, "
        "at one row the share of read bandwidth, and the kernel that took the most time",
        "Format",
        *(f"M={m}" for m in batches),
    )
    for name, own_peers in peers.items():
        weights, _, dtype = name.partition(", ")
        cells = []
        for m in batches:
            sizes = shapes(layers, [m])
            if mixture:
                sizes = ["--shape=batch={},m={}".format(*OLMOE_LOADS[m]) + f",n={n},k={k}" for n, k in layers]
            selectors = [
                "--op=matmul",
                f"--attr=weights={weights}",
                f"--dtype={dtype or 'f32'}",
                "--cache=cold",
                *sizes,
            ]
            arena.tune(selectors)
            totals: Counter[str] = Counter()
            kernels: Counter[str] = Counter()
            for choice in arena.choices(selectors):
                result = arena.compare(choice, own_peers, limit=m == 1)
                ours_ns = round(layers[choice["shape"]["n"], choice["shape"]["k"]] * result.median_ns(OURS))
                totals.update({side: round(ours_ns * result.over(side)) for side in result.times})
                kernels[f"{choice['config']['microkernel']} {choice['config'].get('method', 'tables')}"] += ours_ns
            ratios = [f"**{totals[peer.side.name] / totals[OURS]:.2f}** {peer.side.name}" for peer in own_peers]
            share = [f"{totals[LIMIT] / totals[OURS]:.0%}"] if m == 1 else []
            cells.append(", ".join([f"{totals[OURS] / 1e6:.1f}", *ratios, *share, kernels.most_common(1)[0][0]]))
        _row(name, *cells)


def permute(arena: Arena, peers: Sequence[Peer], batch: int) -> None:
    _heading(
        f"permute, {arena.threads} threads, batch {batch}: us, share of a copy's speed, speed-up over the faster peer",
        "C x H x W",
        "NCHW to NHWC",
        "NHWC to NCHW",
    )
    shares, ratios = [], []
    for channels, side in RESNET50:
        cells = []
        for perm, dims in (("NCHW:NHWC", f"{channels}x{side}x{side}"), ("NHWC:NCHW", f"{side}x{side}x{channels}")):
            selectors = ["--op=permute", f"--shape=dims={batch}x{dims}", f"--attr=perm={perm}"]
            arena.tune(selectors)
            result = arena.compare(arena.choices(selectors)[0], peers, limit=True)
            best = min((peer.side.name for peer in peers), key=result.over)
            shares.append(result.over(LIMIT))
            ratios.append(result.over(best))
            cells.append(f"{result.median_ns(OURS) / 1e3:.0f}, {shares[-1]:.0%}, **{ratios[-1]:.2f}** {best}")
        _row(f"{channels} x {side} x {side}", *cells)
    print(
        f"\n{len(ratios)} conversions: geometric means {statistics.geometric_mean(shares):.0%} of a copy and "
        f"{statistics.geometric_mean(ratios):.2f} times the faster peer; least {min(shares):.0%} and {min(ratios):.2f}."
    )


def indexing(arena: Arena, torch: Mapping[str, Peer]) -> None:
    _heading(
        f"8192 rows of 50257 x 768, {arena.threads} threads",
        "Op",
        "Indices",
        "tftune, us",
        "PyTorch, us",
        "Speed-up",
        "Of a copy's speed",
    )
    for op, peer in torch.items():
        for distribution in ("uniform", "zipf"):
            selectors = [
                f"--op={op}",
                "--shape=rows=50257,width=768,indices=8192",
                f"--attr=distribution={distribution}",
            ]
            arena.tune(selectors)
            result = arena.compare(arena.choices(selectors)[0], [peer], limit=True)
            times = (f"{result.median_ns(side) / 1e3:.0f}" for side in (OURS, peer.side.name))
            _row(op, distribution, *times, f"**{result.over(peer.side.name):.2f}**", f"{result.over(LIMIT):.0%}")
