"""Products with weights in GGUF's formats, against the gguf package and PyTorch."""

import gc
import mmap

import gguf
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tftune

RANDOM = np.random.default_rng(5)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_near(got, wanted, share=0.02):
    """Within the rounding of activations to int8."""
    got, wanted = (torch.as_tensor(one).double() for one in (got, wanted))
    assert got.shape == wanted.shape
    assert (got - wanted).norm() <= share * wanted.norm()


@pytest.mark.parametrize("name", tftune.weight_formats())
def test_random_bytes_decode_as_in_the_gguf_package(name):
    if name.upper() not in gguf.GGMLQuantizationType.__members__ or name == "q1_0":
        pytest.skip(f"the gguf package cannot decode {name}; the C++ tests have ggml's own blocks")
    kind = gguf.GGMLQuantizationType[name.upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 256, (300, 512 // weights * size), np.uint8)
    with np.errstate(all="ignore"):
        assert_array_equal(tftune.dequantize(blocks, name, 300, 512), gguf.dequantize(blocks, kind))


@pytest.mark.parametrize("name", ["bf16", "f16", "q8_0", "q5_0", "q4_0"])
def test_quantisers_give_the_gguf_packages_bytes(name):
    w = normal(64, 256)
    assert tftune.quantize(w, name).tobytes() == gguf.quantize(w, gguf.GGMLQuantizationType[name.upper()]).tobytes()


@pytest.mark.parametrize("name", ["Q4_K", "q8_0", "f16", "q1_0"])
def test_matmul(ctx, name):
    x, bias, blocks = normal(2, 3, 300)[..., :256], normal(37), tftune.quantize(normal(37, 256), name)
    w = ctx.weights(blocks.tobytes(), name, 37, 256)
    assert (w.format, w.shape) == (name.lower(), (37, 256))
    assert w.nbytes <= 1.1 * blocks.size
    y = ctx.matmul(x, w, bias)
    assert_near(y, x @ tftune.dequantize(blocks, name, 37, 256).T + bias)
    assert_array_equal(ctx.matmul(np.asfortranarray(x), w, bias), y)
    assert_array_equal(ctx.matmul(x[0, 0], w, bias=bias, out=np.empty(37, np.float32)), y[0, 0])
    wide = np.zeros((2, 3, 40), np.float32)
    ctx.matmul(x, w, bias, out=wide[..., :37])
    assert_array_equal(wide, np.pad(y, ((0, 0), (0, 0), (0, 3))))
    assert ctx.matmul(x[:0], w).shape == (0, 3, 37)


@pytest.mark.parametrize("name", ["Q3_K", "IQ2_XS", "Q5_1", "Q6_K"])
def test_a_mapped_gguf_is_read_in_place(ctx, tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 48, (37, 512 // weights * size), np.uint8)  # No scale is huge.
    writer = gguf.GGUFWriter(tmp_path / "w.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    w = ctx.weights(gguf.GGUFReader(tmp_path / "w.gguf").tensors[0].data, name, 37, 512, copy=False)
    gc.collect()
    assert w.in_place
    for x in (normal(512), normal(40, 512)):
        assert_near(ctx.matmul(x, w), x @ gguf.dequantize(blocks, kind).T)


def test_only_weights_in_place_follow_their_array(ctx):
    array, x = normal(5, 70), normal(2, 70)
    copied, viewed, before = ctx.weights(array, "f32", 5, 70), ctx.weights(array, "f32", 5, 70, copy=False), x @ array.T
    array *= 2
    assert_near(ctx.matmul(x, copied), before, 1e-6)
    assert_near(ctx.matmul(x, viewed), 2 * before, 1e-6)
    data = mmap.mmap(-1, 34)
    held = ctx.weights(data, "q8_0", 1, 32, copy=False)
    with pytest.raises(BufferError):
        data.close()
    assert held.nbytes == 34


@torch.no_grad()
def test_a_bf16_layer_runs_as_it_is(ctx):
    layer, x = torch.nn.Linear(77, 19).bfloat16(), torch.from_numpy(normal(5, 77)).bfloat16()
    w = ctx.weights(layer.weight, "bf16", 19, 77)
    y = ctx.matmul(x, w, layer.bias)
    assert y.dtype == torch.bfloat16
    exact = x.double() @ layer.weight.double().T + layer.bias.double()
    assert_near(y, exact, 2**-8)
    assert_near(ctx.matmul(x, w, layer.bias, out=torch.empty(5, 19)), exact, 1e-6)
    halves = layer.weight.half()
    assert_allclose(ctx.matmul(x.float(), ctx.weights(halves, "f16", 19, 77)), x.float() @ halves.float().T, atol=1e-5)


def test_a_mixture_routes_each_token(ctx):
    blocks, bias = tftune.quantize(normal(4, 21, 64), "q8_0"), normal(4, 21)
    w, stack = ctx.weights(blocks, "q8_0", 21, 64, experts=4), tftune.dequantize(blocks, "q8_0", 84, 64)
    routes = RANDOM.integers(-1, 4, (3, 5, 2))
    for x in (normal(3, 5, 64), normal(3, 5, 2, 64)):
        each = np.einsum("abuk,abunk->abun", x.reshape(3, 5, -1, 64), stack.reshape(4, 21, 64)[routes]) + bias[routes]
        assert_near(ctx.matmul(x, w, bias, routes=routes), each * (routes >= 0)[..., None])


def test_a_mixture_of_one_expert_takes_a_bias_with_or_without_that_axis(ctx):
    w, x, bias = ctx.weights(normal(4, 32).astype(np.float16), "f16", 4, 32), normal(32), normal(4)
    for given in (bias, bias[None]):
        assert_near(ctx.matmul(x, w, given, routes=np.array([0]))[0], ctx.matmul(x, w, bias), 1e-6)


def test_bad_arguments_are_refused_by_name(ctx):
    w, mixture, x = ctx.weights(bytes(68), "q8_0", 2, 32), ctx.weights(bytes(68), "q8_0", 1, 32, experts=2), normal(32)
    for error, message, call in (
        (ValueError, "no weight format 'q7_k'", lambda: ctx.weights(b"", "q7_k", 0, 256)),
        (TypeError, "for copy=False; got Tensor", lambda: ctx.weights(torch.ones(4, 4), "f32", 4, 4, copy=False)),
        (ValueError, "contiguous for copy=False", lambda: ctx.weights(normal(4, 8)[:, :4], "f32", 4, 4, copy=False)),
        (ValueError, "multiple of 256, the size of a q4_k block", lambda: ctx.weights(b"", "q4_k", 0, 576)),
        (ValueError, "takes 102 bytes as q8_0; got 68", lambda: ctx.weights(bytes(68), "q8_0", 3, 32)),
        (TypeError, "uint8; got float16", lambda: ctx.weights(np.zeros(4, np.float16), "bf16", 1, 4)),
        (TypeError, "must be a name", lambda: ctx.weights(b"", 12, 0, 256)),
        (TypeError, "must come from weights", lambda: ctx.matmul(x, x)),
        (TypeError, "float32 or bfloat16; got int16", lambda: ctx.matmul(x.astype(np.int16), w)),
        (ValueError, r"x must be \[..., 32\]", lambda: ctx.matmul(x[1:], w)),
        (ValueError, "bias must have the shape", lambda: ctx.matmul(x, w, x)),
        (ValueError, "U of at least 1", lambda: ctx.matmul(x, mixture, routes=np.array(0))),
        (ValueError, r"got \(2, 1\) and \(32,\)", lambda: ctx.matmul(x, mixture, routes=np.array([[0], [1]]))),
        (ValueError, "need routes", lambda: ctx.matmul(x, mixture)),
        (ValueError, "from -1 to 1", lambda: ctx.matmul(x, mixture, routes=np.array([2]))),
        (ValueError, "from -1 to 1", lambda: ctx.matmul(x, mixture, routes=np.array([2**32]))),
        (ValueError, "no quantiser", lambda: tftune.quantize(x, "mxfp4")),
    ):
        with pytest.raises(error, match=message):
            call()


def test_weights_in_another_order_are_refused(ctx):
    halves, stack = normal(64, 32).astype(np.float16), normal(3, 64, 32)
    for call in (
        lambda: ctx.weights(halves, "f16", 32, 64),
        lambda: ctx.weights(memoryview(halves), "f16", 32, 64),
        lambda: ctx.weights(torch.from_numpy(halves).bfloat16(), "bf16", 32, 64),
        lambda: ctx.weights(tftune.quantize(stack[0], "q8_0"), "q8_0", 32, 64),
        lambda: ctx.weights(tftune.quantize(stack, "q8_0"), "q8_0", 32, 64, experts=3),
        lambda: ctx.weights(tftune.quantize(stack, "q8_0"), "q8_0", 3, 32, experts=64),
        lambda: ctx.weights(tftune.quantize(normal(256, 128), "q1_0"), "q1_0", 128, 256),
        lambda: tftune.dequantize(halves, "f16", 32, 64),
    ):
        with pytest.raises(ValueError, match="a row for each output"):
            call()


def test_weights_may_have_their_axes_joined_or_split(ctx):
    stack, x, routes = normal(3, 4, 64).astype(np.float16), normal(1, 64), np.array([[2]])
    for data in (
        *(stack.reshape(shape) for shape in [(-1,), (12, 64), (3, 256), (3, 4, 8, 8), (1, 3, 2, 2, 64)]),
        np.asfortranarray(stack),
        stack.view(np.uint8),
    ):
        assert_near(ctx.matmul(x, ctx.weights(data, "f16", 4, 64, experts=3), routes=routes)[0], x @ stack[2].T)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arrays_and_tensors_of_any_kind_give_the_same_products(ctx):
    x, w, bias = (torch.from_numpy(RANDOM.integers(-2, 3, shape)).float() for shape in ((2, 3, 32), (5, 32), (5,)))
    weights, expected = ctx.weights(w.bfloat16(), "bf16", 5, 32), x @ w.T + bias
    for call, *operands in [
        (ctx.gemm, x, w, bias),
        (ctx.gemm, x.numpy(), ctx.pack(w), bias.numpy()),
        (ctx.gemm, x.numpy(), w.T.contiguous().T, bias),
        (ctx.gemm, (-x)._neg_view(), w.numpy(), bias),
        (ctx.matmul, x.bfloat16(), weights, bias.bfloat16()),
        (ctx.matmul, x.bfloat16().mT.contiguous().mT, weights, bias),
        (ctx.matmul, x.numpy(), weights, bias.bfloat16().repeat_interleave(2)[::2]),
    ]:
        y = call(*operands)
        assert (type(y), y.dtype) == (type(operands[0]), operands[0].dtype)
        for got in (y, call(*operands, out=0 * y)):
            assert torch.equal(torch.as_tensor(got).float(), expected)
    for other in (x[0].to_sparse(), x[0].to_sparse_csr(), x[0].to_mkldnn(), torch.nested.nested_tensor(list(x))):
        with pytest.raises(TypeError, match="cannot be read"):
            ctx.gemm(other, w)
