"""Times attention beside PyTorch's bf16 scaled_dot_product_attention, in whichever of its forms is fastest."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

import tftune

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

HEAD = 128
Form = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Caches = list[tuple[torch.Tensor, torch.Tensor]]


def causal_mask(queries: int, keys: int) -> torch.Tensor:
    return torch.full((queries, keys), -torch.inf, dtype=torch.bfloat16).triu(keys - queries + 1)


def pytorch_forms(q: torch.Tensor, caches: Caches) -> dict[str, tuple[Form, Caches]]:
    """Each has the least masking that gives the answer. Masks and repeated heads are made beforehand, for free."""
    (_, heads, queries, _), (_, kv_heads, keys, _) = q.shape, caches[0][0].shape
    group = heads // kv_heads
    mask = causal_mask(queries, keys) if queries > 1 else None
    plain = partial(
        scaled_dot_product_attention, q, is_causal=queries == keys, attn_mask=mask if queries < keys else None
    )
    rows, row_mask = q.view(1, kv_heads, group * queries, HEAD), None if mask is None else mask.repeat(group, 1)
    repeated = [(k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)) for k, v in caches[::group]]
    return {
        "enable_gqa": (partial(plain, enable_gqa=True), caches),
        "repeated heads": (plain, repeated),
        "a group as rows": (partial(scaled_dot_product_attention, rows, attn_mask=row_mask), caches),
    }


def seconds_per_call(form: Form, caches: Caches) -> float:
    start = time.perf_counter()
    for k, v in caches:
        form(k, v)
    return (time.perf_counter() - start) / len(caches)


def compare(
    context: tftune.Context, queries: int, keys: int, heads: int, kv_heads: int, cold_bytes: int, rounds: int
) -> None:
    q = torch.randn(1, heads, queries, HEAD).bfloat16()
    k, v = torch.randn(2, 1, kv_heads, keys, HEAD).bfloat16()
    cache_bytes = k.nbytes + v.nbytes
    # A prompt is limited by arithmetic, so its copies serve only to make a sample long enough.
    count = max(cold_bytes // cache_bytes, 1) if queries == 1 else max(8192 // keys, 1)
    caches = [(k.clone(), v.clone()) for _ in range(count)]
    theirs = pytorch_forms(q, caches)
    mask = causal_mask(queries, keys) if queries > 1 else None
    ours: Form = partial(context.attention, q, mask=mask)
    expected = ours(k, v)
    for form, its_caches in theirs.values():
        torch.testing.assert_close(form(*its_caches[0]).reshape(q.shape), expected, atol=0.01, rtol=0.03)

    sides = {name: partial(seconds_per_call, *form) for name, form in (theirs | {"tftune": (ours, caches)}).items()}
    interleave(sides, 1)
    times = interleave(sides, rounds)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    best = min(theirs, key=medians.__getitem__)
    seen_pairs = queries * keys - queries * (queries - 1) // 2
    work, unit = (cache_bytes / 1e9, "GB/s") if queries == 1 else (4 * seen_pairs * heads * HEAD / 1e12, "TFLOP/s")
    speeds = [f"{work / medians[name]:.3g}" for name in sides]
    ratio = f"{Ratio.paired(times[best], times['tftune']):.2f}"
    print("|", " | ".join([f"{heads}/{kv_heads}", str(queries), str(keys), unit, *speeds, ratio]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--profile", help="without one, the defaults run")
    parser.add_argument("--cold-mib", type=int, default=1024, help="the size of the caches that one query goes through")
    options = parser.parse_args()
    torch.manual_seed(0)
    context = tftune.Context(options.profile, torch.get_num_threads(), use_profile=bool(options.profile), strict=True)
    print(f"Causal attention in bf16, heads of {HEAD}, PyTorch {torch.__version__}, {context.threads} threads.")
    print("TFLOP/s count only the keys that a query sees. The speed-up is over the fastest of PyTorch's forms.\n")
    print("| Heads | Queries | Keys | Unit | enable_gqa | Repeated heads | A group as rows | tftune | Speed-up |")
    print("|---" * 9 + "|")
    for heads, kv_heads in ((16, 8), (32, 4)):
        for queries, keys in ((512, 8704), (512, 512), (1, 8192)):
            compare(context, queries, keys, heads, kv_heads, options.cold_mib << 20, options.rounds)


if __name__ == "__main__":
    main()
