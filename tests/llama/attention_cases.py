"""Nodes of FLASH_ATTN_EXT, laid out as llama.cpp does, and what they give in float64."""

import ctypes
from dataclasses import dataclass, replace

import numpy as np
from ggml_api import F32, Graph
from gguf import GGMLQuantizationType as Type
from gguf import quants

# Where a ggml_tensor has these.
PARAMETERS_OFFSET, SOURCES_OFFSET = 84, 152
SPARE_CELLS = 9


@dataclass(frozen=True)
class Case:
    queries: int = 1
    keys: int = 150
    sequences: int = 1
    heads: int = 6
    kv_heads: int = 3
    v_heads: int = 0
    head: int = 64
    value_head: int = 0
    cache: str = "F16"
    value_cache: str = ""
    latent: bool = False  # V is the start of K.
    masks: tuple | None = (1, 1)  # For how many sequences and heads.
    padding: int = 0  # Rows of the mask that belong to no query.
    window: int = 0
    holes: bool = False  # Some cells are hidden and hold NaN, and the mask's last row hides everything.
    sinks: bool = False
    soft_cap: float = 0
    max_bias: float = 0
    rows: int = 0  # The cells of the one cache, of which each sequence has a list.
    parameters: tuple = ()  # Pairs of an index and a value.
    extra_source: int = 0


FEATURES = {
    "causal": Case(),
    "no mask": Case(masks=None, kv_heads=6),
    "long cache": Case(keys=1100, parameters=((3, 10),)),
    "padded mask": Case(padding=27, sequences=2, masks=(2, 1)),
    "mask for each head": Case(sequences=2, masks=(1, 6)),
    "mask for all sequences": Case(sequences=3),
    "window": Case(keys=400, window=50),
    "sinks": Case(sinks=True, keys=600),
    "soft cap": Case(soft_cap=2),
    "alibi": Case(max_bias=8),
    "alibi of 8 heads": Case(max_bias=5, heads=8, kv_heads=2),
    "narrower values": Case(head=96, value_head=32),
    "latent": Case(heads=4, kv_heads=1, head=576, value_head=512, latent=True),
    "f16 and q8_0": Case(value_cache="Q8_0"),
    "q8_0 and q4_0": Case(cache="Q8_0", value_cache="Q4_0"),
    **{
        f"holes in {kind}": Case(cache=kind, holes=True, masks=(1, 6))
        for kind in ("F16", "BF16", "F32", "Q8_0", "Q4_0")
    },
    "everything": Case(sequences=2, masks=(2, 6), window=70, holes=True, sinks=True, soft_cap=3, max_bias=8),
}
FEATURES_OF_1_0 = {
    "rows": Case(sequences=4, masks=(4, 1), rows=700, holes=True),
    "rows of q8_0": Case(rows=200, cache="Q8_0", sinks=True),
    "bound on the keys": Case(window=50, parameters=((3, 15), (4, 50))),
}
LEFT = {
    "unknown parameter": Case(parameters=((9, 1),)),
    "unknown source": Case(extra_source=7),
    "negative soft cap": Case(soft_cap=-2),
    "q5_1": Case(cache="Q5_1"),
    "q5_1 values": Case(value_cache="Q5_1"),
    "odd width": Case(queries=20, head=36),
    "too wide": Case(head=1056),
    "cycle of heads": Case(masks=(1, 2)),
    "cycle of sequences": Case(sequences=4, masks=(2, 1)),
    "fewer heads of values": Case(v_heads=1),
    "few narrow rows": Case(queries=7, head=40),
}
LEFT_BEFORE_1_0 = {"sixth source": Case(extra_source=5), "fifth parameter": Case(parameters=((4, 50),))}


def served_cases(version):
    """One query and many take different kernels. From 64, some versions of ggml let NaN through the mask."""
    features = FEATURES | (FEATURES_OF_1_0 if version == "1.0.0" else {})
    cases = {f"{name}, {n}": replace(case, queries=n) for name, case in features.items() for n in (1, 21)}
    return cases | {"prompt": Case(queries=130), "enough narrow rows": Case(queries=8, head=40)}


def left_cases(version):
    return LEFT | ({} if version == "1.0.0" else LEFT_BEFORE_1_0)


class Node:
    """Q, K and V are [sequences, tokens, heads, width], and K and V are bytes."""

    scale = 0.2

    def __init__(self, case):
        self.case, random = case, np.random.default_rng(0)
        self.q = random.standard_normal((case.sequences, case.queries, case.heads, case.head), np.float32)
        self.q *= 8 / case.head**0.5
        self.sinks = random.normal(5, 1, case.heads).astype(np.float32)
        self.k_type, self.v_type = Type[case.cache], Type[case.value_cache or case.cache]
        self.v_width = case.value_head or case.head
        cells = (1, case.rows) if case.rows else (case.sequences, case.keys + SPARE_CELLS)

        def cache(kind, *row):
            return quants.quantize(random.standard_normal(cells + row, np.float32), kind).view(np.uint8)

        self.k = cache(self.k_type, case.kv_heads, case.head)
        self.v = self.k if case.latent else cache(self.v_type, case.v_heads or case.kv_heads, self.v_width)
        self.rows = np.arange(case.sequences * case.keys, dtype=np.int32).reshape(case.sequences, -1)
        self.rows = random.permutation(case.rows).astype(np.int32)[self.rows] if case.rows else self.rows % case.keys

        distance = np.arange(case.keys - case.queries, case.keys + case.padding)[:, None] - np.arange(case.keys)
        hidden = (distance < 0) | (distance >= (case.window or np.inf))
        hidden = hidden | (random.random((*(case.masks or (1, 1)), *distance.shape)) < 0.2)
        if case.holes:
            holes = random.random(case.keys) < 0.2
            hidden[..., holes] = hidden[-1, -1, -1] = True
            self.k[:, self.rows[:, holes]] = self.v[:, self.rows[:, holes]] = 0xFF
            self.rows[:, np.flatnonzero(holes)[::2]] = -1
        self.mask = np.where(hidden, -np.inf, -distance if case.max_bias else 0).astype(np.float16)

    def compute(self, ggml, threads=3):
        case, graph = self.case, Graph(ggml)

        def by_heads(array, kind, width, tokens, tensor=None):
            sequences, _, heads, _ = array.shape
            tensor = tensor or graph.input(array, kind, (*array.shape[:3], width))
            strides = array.strides[1], array.strides[2], array.strides[0]
            return tensor, ggml.view_4d(graph.arena, tensor, width, tokens, heads, sequences, *strides, 0)

        _, q = by_heads(self.q, F32, case.head, case.queries)
        cache, k = by_heads(self.k, self.k_type, case.head, case.rows or case.keys)
        _, v = by_heads(self.v, self.v_type, self.v_width, case.rows or case.keys, cache if case.latent else None)
        mask = graph.input(self.mask, Type.F16) if case.masks else None
        numbers = self.scale, case.max_bias, case.soft_cap
        if case.rows:
            node = ggml.flash_attn_ext_rows(graph.arena, q, k, v, mask, graph.input(self.rows), *numbers)
        else:
            node = ggml.flash_attn_ext(graph.arena, q, k, v, mask, *numbers)
        if case.sinks:
            ggml.flash_attn_ext_add_sinks(node, graph.input(self.sinks))
        for index, value in case.parameters:
            ctypes.c_int32.from_address(node + PARAMETERS_OFFSET + 4 * index).value = value
        if case.extra_source:
            source = ctypes.c_void_p.from_address(node + SOURCES_OFFSET + 8 * case.extra_source)
            source.value = graph.input(self.rows[:, ::-1].copy())
        return graph.compute(node, threads).reshape(*self.q.shape[:3], self.v_width)

    def reference(self):
        case = self.case

        def seen(cache, kind):
            with np.errstate(invalid="ignore"):
                values = np.nan_to_num(quants.dequantize(cache, kind)).astype(np.float64)
            values = values[np.arange(case.sequences)[:, None] % len(values), self.rows]
            return values.repeat(case.heads // case.kv_heads, axis=2)

        logits = np.einsum("sqhw,skhw->shqk", self.q, seen(self.k, self.k_type)) * self.scale
        if case.soft_cap:
            logits = case.soft_cap * np.tanh(logits / case.soft_cap)
        if case.masks:
            # As in ALiBi's paper: the slopes for a power of two, then every other one of those for twice as many heads.
            n = 2 ** int(np.log2(case.heads))
            slopes = 2 ** (-case.max_bias * np.r_[np.arange(1, n + 1) / n, np.arange(1, 2 * n, 2) / (2 * n)])
            logits += slopes[: case.heads, None, None] * self.mask[:, :, : case.queries]
        weights = np.exp(logits)
        total = weights.sum(-1, keepdims=True) + case.sinks * np.exp(self.sinks)[:, None, None]
        weights /= np.where(total > 0, total, 1)
        return np.einsum("shqk,skhw->sqhw", weights, seen(self.v, self.v_type)[..., : self.v_width])
