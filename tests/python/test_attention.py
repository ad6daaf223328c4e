"""Context.attention against PyTorch and NumPy: its shapes, types and strides. The C++ suite tests the kernels."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tftune

# The default may round to bf16, which would hide a small mistake.
FP32 = {"method": "fma"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(q=(2, 4, 5, 32), k=(2, 2, 19, 32), v=None):
    return torch.randn(q), torch.randn(k), torch.randn(v or k)


def reference(q, k, v, mask=None, scale=None):
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    q, k, v = (one.double() for one in (q, k, v))
    grouped = min(q.ndim, k.ndim, v.ndim) > 2
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=grouped)


def assert_near(y, expected, tolerance=2e-5):
    torch.testing.assert_close(torch.as_tensor(y).double(), torch.as_tensor(expected), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("q", "k", "v"),
    [
        ((5, 32), (19, 32), None),
        ((6, 5, 32), (3, 19, 32), (3, 19, 8)),
        ((6, 5, 32), (19, 32), None),
        ((3, 4, 1, 64), (3, 2, 300, 64), None),
        ((3, 4, 5, 32), (1, 2, 19, 32), (2, 19, 32)),
        ((4, 5, 32), (3, 2, 19, 32), (3, 1, 19, 40)),
        ((2, 1, 3, 2, 5, 32), (1, 4, 3, 1, 7, 32), (2, 4, 1, 1, 7, 32)),
        ((2, 4, 5, 32), (2, 2, 0, 32), None),
        ((2, 4, 0, 32), (2, 2, 7, 32), None),
        ((0, 4, 5, 32), (0, 2, 7, 32), None),
    ],
)
def test_shapes_broadcast_as_in_pytorch(ctx, q, k, v):
    q, k, v = inputs(q, k, v)
    y = ctx.attention(q, k, v, scale=0.3, config=FP32)
    assert_near(y, reference(q, k, v, scale=0.3))
    arrays = ctx.attention(q.numpy(), k.numpy(), v.numpy(), None, 0.3, config=FP32)
    np.testing.assert_array_equal(arrays, y.numpy(), strict=True)


@pytest.mark.parametrize("q_type", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("k_type", "v_type"), [(torch.float16, torch.bfloat16), (torch.bfloat16, torch.float32)])
def test_each_array_has_a_type_of_its_own(ctx, q_type, k_type, v_type):
    q, k, v = (one.to(kind) for one, kind in zip(inputs(), (q_type, k_type, v_type), strict=True))
    mask = torch.randn(5, 19).to(k_type)
    y = ctx.attention(q, k, v, mask)
    assert y.dtype is q_type
    assert_near(y, reference(q, k, v, mask), 0.03)


@pytest.mark.parametrize("shape", [(19,), (5, 19), (5, 1), (4, 1, 19), (2, 1, 5, 19), (2, 4, 5, 19), ()])
@pytest.mark.parametrize("boolean", [False, True])
def test_masks_broadcast(ctx, shape, boolean):
    q, k, v = inputs()
    shown = torch.rand(shape) < 0.7
    mask = shown if boolean else torch.randn(shape).masked_fill(~shown, -torch.inf)
    whole = mask.expand(2, 4, 5, 19)
    by_columns = whole.mT.contiguous().mT
    backwards = whole.flip(2).numpy()[:, :, ::-1]
    for given in (mask, whole, by_columns, backwards):
        assert_near(ctx.attention(q, k, v, given, config=FP32), reference(q, k, v, whole))


def test_hidden_keys_may_hold_anything_and_a_query_that_sees_none_gives_zeros(ctx):
    q, k, v = inputs()
    mask = torch.ones(5, 19, dtype=torch.bool)
    mask[:, 11:] = mask[2] = False
    clean = ctx.attention(q, k, v, mask)
    k[..., 11:, :], v[..., 11:, :] = torch.inf, torch.nan
    assert torch.equal(ctx.attention(q, k, v, mask), clean)
    assert clean[:, :, 1].all()
    assert not clean[:, :, 2].any()


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (9, 9), (5, 40), (9, 4), (3, 0), (1030, 1100), (1100, 30)])
def test_causal_queries_are_the_last_tokens(ctx, queries, keys):
    q, k, v = inputs((2, 2, 2, queries, 16), (2, 1, 1, keys, 16))
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    assert_near(ctx.attention(q, k, v, causal=True, config=FP32), reference(q, k, v, mask))


def test_soft_cap_slopes_and_sinks(ctx):
    q, k, v = (one.numpy() for one in inputs(k=(2, 4, 19, 32)))
    mask = -np.abs(np.arange(19) - np.arange(14, 19)[:, None]).astype(np.float16)
    slopes, sinks = np.array([[0.5, 1], [0.25, -1], [0.125, 3], [2, 0]], np.float32).T
    logits = 1.5 * np.tanh(q.astype(float) @ k.mT / np.sqrt(32) / 1.5) + slopes[:, None, None] * mask
    weights = np.exp(logits)
    expected = weights @ v / (weights.sum(-1, keepdims=True) + np.exp(sinks)[:, None, None])
    assert_near(ctx.attention(q, k, v, mask, soft_cap=1.5, slopes=slopes, sinks=sinks, config=FP32), expected)


@pytest.mark.parametrize(
    ("k_format", "v_format", "keywords"),
    [
        ("q8_0", "q8_0", {"cache": "Q8_0"}),
        ("q4_0", "q8_0", {"cache": "q4_0", "value_cache": "q8_0"}),
        ("q8_0", None, {"cache": "q8_0"}),
        (None, "q4_0", {"value_cache": "q4_0"}),
    ],
)
def test_quantised_caches_come_as_bytes(ctx, k_format, v_format, keywords):
    def stored(values, format):
        if format is None:
            return values[:, :, :13], values[:, :, :13]
        blocks = tftune.quantize(values, format)
        exact = tftune.dequantize(blocks.ravel(), format, 2 * 2 * 19, values.shape[-1]).reshape(values.shape)
        return blocks[:, :, :13], torch.from_numpy(exact)[:, :, :13]

    q, k, v = inputs(v=(2, 2, 19, 64))
    (k_given, k_exact), (v_given, v_exact) = stored(k, k_format), stored(v, v_format)
    assert_near(ctx.attention(q, k_given, v_given, config=FP32, **keywords), reference(q, k_exact, v_exact))


@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.bfloat16])
def test_slices_and_transposes_are_used_in_place(ctx, kind):
    q, cache, room = torch.randn(2, 3, 8, 64), torch.randn(2, 1500, 2, 2, 96), torch.zeros(2, 3, 8, 80)
    q, cache, room = (kind(one.half()) for one in (q, cache, room))
    k, v = (cache[:, 100:1400, part, :, :64].swapaxes(1, 2) for part in (0, 1))
    q, out = q.swapaxes(1, 2), room[..., 8:72].swapaxes(1, 2)
    mask = np.broadcast_to(np.arange(1300) > 4, (2, 8, 3, 1300))
    tracemalloc.start()
    assert ctx.attention(q, k, v, mask, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000
    assert_near(out, reference(*map(torch.as_tensor, (q, k[:, :, 5:], v[:, :, 5:]))), 0.01)
    assert not room[..., :8].any()
    assert not room[..., 72:].any()


def test_a_growing_cache_hits_the_plan_cache():
    context = tftune.Context(use_profile=False)
    q, k, v = inputs((2, 1, 16), (1, 700, 16))
    for tokens in range(1, 701):
        context.attention(q, k[:, :tokens], v[:, :tokens], causal=True)
    assert context.plan_cache_statistics()["misses"] == 2


def test_gradients_are_neither_given_nor_spoiled(ctx):
    for tracked in range(4):
        arrays = [*inputs(), torch.zeros(5, 19)]
        arrays[tracked].requires_grad_()
        with pytest.raises(ValueError, match="requires a gradient"):
            ctx.attention(*arrays)
        with torch.no_grad():
            assert_near(ctx.attention(*arrays, config=FP32), reference(*arrays))
    saved = torch.ones(2, 4, 5, 32)
    loss = (torch.ones(32, requires_grad=True) * saved).sum()
    ctx.attention(*inputs(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": [[1.0]]}, TypeError, "q must be a NumPy or PyTorch array"),
        ({"q": ones(2, 4, 5, 32, dtype=float)}, TypeError, "q must have the type .* got float64"),
        ({"k": ones(2, 2, 9, 32, dtype=np.int16)}, TypeError, "k must have the type .* got int16"),
        ({"q": ones(32)}, ValueError, r"must be \[\.\.\., heads, tokens, width\]"),
        ({"q": ones(2, 4, 5, 16)}, ValueError, r"same width; got q \(2, 4, 5, 16\), k \(2, 2, 9, 32\)"),
        ({"v": ones(2, 2, 8, 32)}, ValueError, "same number of tokens"),
        ({"v": ones(2, 4, 9, 32)}, ValueError, "same number of heads"),
        ({"k": ones(2, 0, 9, 32), "v": ones(2, 0, 9, 32)}, ValueError, "heads"),
        ({"q": ones(2, 3, 5, 32)}, ValueError, "divides that of q"),
        ({"q": ones(3, 4, 5, 32)}, ValueError, "must broadcast"),
        ({"v": ones(2, 2, 9, 12)}, ValueError, "multiple of 8"),
        ({"k": ones(2, 2, 32, 9).mT}, ValueError, "k is used in place, so it needs a contiguous last axis"),
        ({"v": ones(2, 2, 9, 32)[:, :, ::-1]}, ValueError, "v is used in place.* no negative stride"),
        ({"mask": ones(5, 8)}, ValueError, r"mask must broadcast to \(2, 4, 5, 9\); got \(5, 8\)"),
        ({"mask": ones(3, 2, 4, 5, 9, dtype=bool)}, ValueError, "mask must broadcast"),
        ({"mask": ones(2, 5, 9)}, ValueError, "mask must broadcast"),
        ({"mask": ones(5, 9, dtype=np.int64)}, TypeError, "mask must have the type .*bool"),
        ({"mask": ones(5, 9), "causal": True}, ValueError, "not both"),
        ({"slopes": ones(4), "causal": True}, ValueError, "slopes multiply the mask"),
        ({"slopes": ones(4), "mask": ones(5, 9, dtype=bool)}, TypeError, "must hold floats"),
        ({"slopes": -ones(4), "mask": ones(5, 9)}, ValueError, "positive"),
        ({"sinks": ones(0)}, ValueError, r"sinks must have the shape \(4,\)"),
        ({"scale": "1"}, TypeError, "scale must be a number"),
        ({"scale": np.nan}, ValueError, "scale"),
        ({"soft_cap": -1}, ValueError, "soft_cap"),
        ({"cache": "q8_0"}, TypeError, "cache is 'q8_0', but k holds f32"),
        ({"k": ones(2, 2, 9, 34, dtype=np.uint8)}, ValueError, "k holds bytes, so cache must be one of"),
        ({"v": ones(2, 2, 9, 144, dtype=np.uint8), "value_cache": "q4_k"}, ValueError, "q4_0.* got 'q4_k'"),
        ({"k": ones(2, 2, 9, 32, dtype=np.uint8), "cache": "q8_0"}, ValueError, "blocks of 34 bytes; got 32"),
        ({"out": ones(2, 4, 5, 16)}, ValueError, r"out must have the shape \(2, 4, 5, 32\)"),
        ({"out": ones(2, 4, 5, 32, dtype=np.float16)}, TypeError, "out must have q's type, f32; got f16"),
        ({"out": np.broadcast_to(ones(32), (2, 4, 5, 32))}, ValueError, "read-only"),
        ({"out": torch.ones(32).expand(2, 4, 5, 32)}, ValueError, "overlap"),
        (dict.fromkeys(("q", "out"), ones(2, 4, 5, 32)), ValueError, "overlap"),
        ({"config": {"key_parts": 0}}, ValueError, "key_parts"),
    ],
)
def test_refusals(ctx, change, error, message):
    arguments = {"q": ones(2, 4, 5, 32), "k": ones(2, 2, 9, 32), "v": 2 * ones(2, 2, 9, 32)} | change
    with pytest.raises(error, match=f"^attention: .*{message}"):
        ctx.attention(**arguments)
    assert "out" not in change or (change["out"] == 1).all()
