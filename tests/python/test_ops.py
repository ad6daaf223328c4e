"""Every op against NumPy, on arrays of many layouts."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tftune

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def relaid(array):
    """The same values in memory of a random order, direction and spacing."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 2, -1], array.ndim)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) + rng.integers(2) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]
    view = view[(..., *map(slice, array.shape))]
    view[...] = array
    return view


@pytest.mark.parametrize("rows", [(), (1,), (7,), (2, 3), (0,), (2, 0, 3), (40,)])
def test_gemm(ctx, rows):
    for _ in range(30):
        n, k = rng.choice([0, 1, 5, 33, 130], 2)
        x, w, bias = floats(*rows, k), floats(n, k), floats(n)
        expected = x.astype(float) @ w.T + bias
        for weights in (relaid(w), ctx.pack(relaid(w))):
            got = ctx.gemm(relaid(x), weights, relaid(bias))
            assert got.dtype == np.float32
            assert_allclose(got, expected, atol=1e-4, strict=False)
            assert got.shape == expected.shape


def test_gemm_batches_and_scaling(ctx):
    for _ in range(40):
        x, w, before = floats(3, 5, 9), floats(3, 4, 9), floats(3, 5, 4)
        out = np.zeros((3, 5, 6), np.float32)[..., :4]
        out[...] = before
        assert ctx.gemm(relaid(x), relaid(w), alpha=2, beta=-1, out=out) is out
        assert_allclose(out, 2 * x @ w.mT - before, atol=1e-4)
        assert not out.base[..., 4:].any()
    assert_allclose(ctx.gemm(x, np.broadcast_to(w[0], w.shape)), x @ w[0].T, atol=1e-4)


@pytest.mark.parametrize("sizes", list(itertools.product((0, 2), repeat=4)))
def test_gemm_of_empty_batches(ctx, sizes):
    batch, m, n, k = sizes
    x, w, bias = floats(batch, m, k), floats(batch, n, k), floats(n)
    for out in (None, floats(batch, m, n)):
        assert_allclose(ctx.gemm(relaid(x), relaid(w), bias, out=out), x @ w.mT + bias, atol=1e-4, strict=True)
    assert ctx.gemm(torch.from_numpy(x), torch.from_numpy(w)).shape == (batch, m, n)


def test_one_bit_products(ctx):
    x, w, bias = floats(2, 3, 256), floats(37, 256), floats(37)
    blocks = tftune.quantize(w, "q1_0")
    assert blocks.shape == (37, 36)
    weights = tftune.dequantize(blocks, "q1_0", 37, 256)
    scales = np.abs(w).reshape(37, 2, 128).mean(axis=2).repeat(128, axis=1)
    assert_allclose(weights, np.sign(w) * scales, rtol=1e-3)
    assert_array_equal(tftune.quantize(weights, "q1_0"), blocks)  # Signs times scales lose nothing.
    for data in (blocks, blocks.tobytes(), memoryview(blocks), torch.from_numpy(blocks)):
        packed = ctx.weights(data, "q1_0", 37, 256)
        assert packed.shape == (37, 256)
        assert_allclose(ctx.matmul(relaid(x), packed, bias), x @ weights.T + bias, atol=0.4)


@pytest.mark.parametrize("switch", ["decoupled_weight_decay", "maximize"])
def test_adam(ctx, device, switch):
    reference = torch.nn.Parameter(torch.from_numpy(floats(5, 31)))
    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2, switch: True}
    optimizer = torch.optim.Adam([reference], **options)
    p, m, v = reference.detach().numpy().copy(), np.zeros((5, 31), np.float32), np.zeros((5, 31), np.float32)
    for step in (1, 2, 3):
        reference.grad = torch.from_numpy(floats(5, 31))
        optimizer.step()
        ctx.adam(p, reference.grad, m, v, step=step, device=device, **options)
    assert_allclose(p, reference.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("state", "short"), [("float32", "bfloat16"), ("float32", "float16"), ("bfloat16", "bfloat16")]
)
def test_adam_on_a_list_in_16_bits(ctx, device, state, short):
    state, short = getattr(torch, state), getattr(torch, short)
    p = [torch.from_numpy(floats(*shape)).to(state) for shape in ((5, 31), (7,))]
    g = [torch.from_numpy(floats(*one.shape)).to(short) for one in p]
    m, v, max_v = ([torch.zeros_like(one) for one in p] for _ in range(3))
    copy = [torch.empty_like(one) for one in g] if state != short else None
    reference = [torch.nn.Parameter(one.float().clone()) for one in p]
    for parameter, gradient in zip(reference, g, strict=True):
        parameter.grad = gradient.float() / 2
    norm = torch.nn.utils.clip_grad_norm_(reference, 0.5)
    torch.optim.Adam(reference, lr=0.1, eps=0.01, amsgrad=True).step()
    options = {"max_v": max_v, "copy": copy, "gradient_scale": 0.5, "max_norm": 0.5, "device": device}
    assert ctx.adam(p, g, m, v, step=1, lr=0.1, eps=0.01, **options) == pytest.approx(norm.item())
    torch.testing.assert_close([one.float() for one in p], reference, atol=1e-6, rtol=2**-7 if state == short else 0)
    torch.testing.assert_close(max_v, v)
    assert copy is None or all(torch.equal(one, source.to(short)) for one, source in zip(copy, p, strict=True))
    with pytest.raises(TypeError, match="m must have the type"):
        ctx.adam(p[0], g[0], m[0].half(), v[0], step=1)
    with pytest.raises(ValueError, match="one length"):
        ctx.adam(p, g[:1], m, v, step=1)


@pytest.mark.parametrize("eps", [1e-15, 1e-17, 1e-30, 0.0])
@pytest.mark.parametrize("beta2", [0.999, 0.0])
def test_adam_with_a_tiny_eps(ctx, device, eps, beta2):
    sizes = np.logspace(-20, 0, 2000, dtype=np.float32)
    reference = torch.nn.Parameter(torch.zeros(2000))
    optimizer = torch.optim.Adam([reference], eps=eps, betas=(0.9, beta2))
    p, m, v = np.zeros((3, 2000), np.float32)
    for step, factor in enumerate((1, -2, 3, 1), 1):
        reference.grad = torch.from_numpy(factor * sizes)
        optimizer.step()
        ctx.adam(p, reference.grad, m, v, step=step, eps=eps, betas=(0.9, beta2), device=device)
        assert_allclose(p, reference.detach(), atol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_binary(ctx, device, dtype):
    for function, reference in {"add": np.add, "sub": np.subtract, "max": np.maximum}.items():
        for shapes in [((3, 4, 5), (4, 1)), ((), (7,)), ((), ()), ((0, 3), (3,))]:
            a, b = (np.asarray(rng.integers(100, size=shape), dtype) for shape in shapes)
            assert_array_equal(ctx.binary(function, relaid(a), relaid(b), device=device), reference(a, b), strict=True)


def test_the_other_binary_functions(ctx):
    a, b = np.float32([[6, -3], [4, 9]]), np.float32([2, 3])
    results = {"mul": a * b, "div": a / b, "pow": a**b, "min": np.minimum(a, b), "prelu": np.where(a < 0, a * b, a)}
    for function, expected in results.items():
        assert_allclose(ctx.binary(function, a, b), expected, rtol=1e-6)


def test_each_op_takes_out_and_a_config(ctx):
    x, at = floats(4, 32), np.array([[1]])
    w = ctx.weights(x.astype(np.float16), "f16", 4, 32)
    rows = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0], "slice_sizes": [1, 32]}
    sums = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    for op in (
        partial(ctx.gemm, x, x),
        partial(ctx.matmul, x, w),
        partial(ctx.binary, "add", x, x),
        partial(ctx.permute, x, (1, 0)),
        partial(ctx.gather, x, at, **rows, indices_are_sorted=True),
        partial(ctx.scatter, x, at, x[:1], **sums, indices_are_sorted=True, unique_indices=True),
        partial(ctx.dynamic_slice, x, (1, 1), (2, 3)),
        partial(ctx.dynamic_update_slice, x, x[:2], (1, 0)),
    ):
        out = np.zeros_like(op())
        assert op(out=out, config={"threads": 1}) is out
        assert_array_equal(out, op())
        with pytest.raises(ValueError, match="no_such_knob"):
            op(config={"no_such_knob": 1})


def test_binary_in_place_leaves_the_gaps(ctx, device):
    whole = floats(6, 8)
    expected = whole.copy()
    expected[::-2, ::2] *= 3
    part = whole[::-2, ::2]
    assert ctx.binary("mul", part, 3, out=part, device=device) is part
    assert_array_equal(whole, expected)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "complex64"])
def test_permute(ctx, device, dtype):
    for shape in [(2, 3, 17, 5), (4, 0, 2), (9,), ()]:
        x, axes = np.asarray(rng.integers(3, size=shape), dtype), rng.permutation(len(shape))
        got = ctx.permute(relaid(x), axes - len(shape), device=device)
        assert got.flags.c_contiguous
        assert_array_equal(got, x.transpose(axes), strict=True)


@pytest.mark.parametrize("index_type", ["int32", "int64", "uint32", "uint64"])
def test_gather_and_scatter_rows(ctx, index_type):
    table, updates = floats(10, 6), floats(4, 6)
    rows = np.array([[3], [99], [3], [0]], index_type)
    gathered = ctx.gather(
        relaid(table), relaid(rows), offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], slice_sizes=[1, 6]
    )
    assert_array_equal(gathered, table[[3, 9, 3, 0]])

    attributes = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    expected = table.copy()
    np.add.at(expected, [3, 3, 0], updates[[0, 2, 3]])
    assert_array_equal(ctx.scatter(relaid(table), relaid(rows), relaid(updates), **attributes), expected)
    expected = table.copy()
    np.maximum.at(expected, [3, 9, 3, 0], updates)
    ctx.scatter(table, rows, updates, combiner="max", clamp=True, out=table, **attributes)
    assert_array_equal(table, expected)


def test_gather_and_scatter_with_batching_dims(ctx):
    x, columns = floats(4, 7), rng.integers(7, size=(4, 1))
    gathered = ctx.gather(
        x,
        columns,
        collapsed_slice_dims=[1],
        operand_batching_dims=[0],
        start_indices_batching_dims=[0],
        start_index_map=[1],
        index_vector_dim=2,
        slice_sizes=[1, 1],
    )
    assert_array_equal(gathered, np.take_along_axis(x, columns, 1))
    scattered = ctx.scatter(
        x,
        columns,
        -gathered,
        inserted_window_dims=[1],
        input_batching_dims=[0],
        scatter_indices_batching_dims=[0],
        scatter_dims_to_operand_dims=[1],
        index_vector_dim=2,
    )
    np.put_along_axis(x, columns, 0, 1)
    assert_array_equal(scattered, x)


def test_dynamic_slices(ctx):
    x, update = floats(5, 8), floats(2, 3)
    for starts in ((1, 99), np.array([1, 99], np.int32), torch.tensor([1, 99])):
        assert_array_equal(ctx.dynamic_slice(relaid(x), starts, slice_sizes=(2, 3)), x[1:3, 5:])
    expected = x.copy()
    expected[:2, 4:7] = update
    assert_array_equal(ctx.dynamic_update_slice(relaid(x), relaid(update), (-3, 4)), expected)
    ctx.dynamic_update_slice(x, update, (0, 4), out=x)
    assert_array_equal(x, expected)


def test_choose_layout(ctx):
    pointwise, strided = (ctx.choose_layout("conv2d", (8, 64, 56, 56), kernel=size, stride=2) for size in (1, 3))
    assert (strided.layout, strided.source, strided.speeds) == ("NHWC", "default", {})
    assert pointwise.layout in repr(pointwise)
    assert ctx.choose_layout("attention", (2, 128, 768), heads=12).layout == "BSF"
    assert ctx.choose_layout("pooling", (2, 16, 8, 8), function="mean", allow_blocked=False).layout in ("NHWC", "NCHW")
    assert ctx.choose_layout("matmul", (2, 8, 16), outputs=4, transpose_a=True, transpose_b=True).layout == "BSF"
    # Each setting reaches the library under its own name.
    for name in ("outputs", "kernel", "stride", "groups", "heads"):
        with pytest.raises(ValueError, match=name):
            ctx.choose_layout("layer_norm", (2, 8, 16), **{name: 2})
    with pytest.raises(ValueError, match="pad"):
        ctx.choose_layout("layer_norm", (2, 8, 16), padded=False)


@pytest.mark.parametrize(("m", "n", "k"), list(itertools.product((0, 2), (0, 3), (0, 128))))
def test_empty_one_bit_products(ctx, m, n, k):
    blocks = tftune.quantize(np.ones((n, k), np.float32), "q1_0")
    assert tftune.dequantize(blocks, "q1_0", n, k).shape == (n, k)
    got = ctx.matmul(np.ones((m, k), np.float32), ctx.weights(blocks, "q1_0", n, k), np.ones(n, np.float32))
    assert_allclose(got, np.full((m, n), k + 1, np.float32), rtol=1e-2, strict=True)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_arrays(ctx, device, kind, shape):
    x = kind(floats(*shape))
    ctx.adam(x, x, x, x, step=1, device=device)
    assert ctx.binary("add", x, 1, out=x, device=device) is x
    assert ctx.permute(x, (1, 0), device=device).shape == shape[::-1]
    assert ctx.dynamic_slice(x, (0, 0), shape).shape == shape
    assert ctx.dynamic_update_slice(x, x, (0, 0)).shape == shape
    assert ctx.dynamic_slice(kind(floats(4, 4)), (1, 1), shape).shape == shape
    assert_array_equal(ctx.dynamic_update_slice(whole := kind(floats(4, 4)), x, (1, 1)), whole)


@pytest.mark.parametrize(("rows", "count", "width"), [(5, 0, 3), (5, 2, 0), (5, 0, 0), (0, 0, 3)])
def test_empty_gathers_and_scatters(ctx, rows, count, width):
    table, at = floats(rows, width), np.zeros((count, 1), np.int64)
    sizes = [min(rows, 1), width]
    got = ctx.gather(table, at, offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], slice_sizes=sizes)
    assert got.shape == (count, width)
    attributes = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    assert_array_equal(ctx.scatter(table, at, got, **attributes), table, strict=True)
