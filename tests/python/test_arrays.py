"""How arrays cross into the library: without copies, without the GIL, and with clear refusals."""

import json
import re
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch

import tftune

ones = np.ones((4, 8), np.float32)
frozen = np.broadcast_to(ones, ones.shape)


def test_tensors_give_tensors(ctx):
    x, w = torch.randn(3, 8), torch.nn.Linear(8, 4).weight
    with torch.no_grad():
        torch.testing.assert_close(ctx.gemm(x, w), x @ w.T)
    torch.testing.assert_close(ctx.binary("add", x.T, ones[0, :3]), x.T + 1)
    torch.testing.assert_close(ctx.permute(x.bfloat16(), (1, 0)), x.bfloat16().T)
    negated = torch.complex(x, x).conj().imag
    torch.testing.assert_close(ctx.binary("add", negated, x), torch.zeros(3, 8))
    assert x.resize_(100).numel() == 100


def test_other_arrays_come_through_dlpack(ctx):
    class Foreign:
        __dlpack__, __dlpack_device__ = ones.__dlpack__, ones.__dlpack_device__

    np.testing.assert_array_equal(ctx.binary("mul", Foreign(), 2), 2 * ones, strict=True)
    np.testing.assert_array_equal(ctx.gemm(Foreign(), Foreign()), ones @ ones.T, strict=True)


@pytest.mark.parametrize("op", ["binary", "gemm"])
def test_autograd_notices_a_write(ctx, op):
    x, saved, two = torch.ones(3, requires_grad=True), torch.ones(3), torch.ones(3, 2)
    loss = (x * saved).sum()
    ctx.gemm(two[0], two, out=saved) if op == "gemm" else ctx.binary("add", saved, saved, out=saved)
    assert saved.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_nothing_is_copied(ctx, kind):
    a, b, out = (kind(np.ones((512, 512), np.float32)) for _ in range(3))
    tracemalloc.start()
    ctx.gemm(a.T, b, out=out)
    ctx.gemm(a[:, :100], b.T[:, :100], out=out)
    ctx.permute(a, (1, 0), out=out)
    ctx.binary("add", a.T, b, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert (out == 2).all()


def test_another_thread_runs_during_an_op(ctx):
    """With no forced switches, the other thread runs only if this one lets go of the GIL."""
    x, out = np.ones((600, 600), np.float32), np.empty((600, 600), np.float32)
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        assert any(ctx.gemm(x, x, out=out) is out and ran for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.gemm([[1.0]], ones), TypeError, "gemm: x must be a NumPy or PyTorch array; got list"),
        (lambda c: c.gemm(ones.astype(float), ones), TypeError, "x must have the type float32; got float64"),
        (lambda c: c.gemm(ones.astype(">f4"), ones), TypeError, "got >f4"),
        (lambda c: c.gemm(torch.ones(4, 8).bfloat16(), ones), TypeError, "bfloat16"),
        (lambda c: c.gemm(torch.ones(4, 8).to_sparse(), ones), TypeError, "gemm: x"),
        (lambda c: c.gemm(torch.ones(4, 8, device="meta"), ones), TypeError, "host memory; got a tensor on meta"),
        (lambda c: c.gemm(torch.ones(4, 8, requires_grad=True), ones), ValueError, "requires a gradient"),
        (lambda c: c.gemm(np.ma.array(ones), ones), TypeError, "masked"),
        (lambda c: c.gemm(np.frombuffer(bytes(33), np.float32, 8, 1), ones), ValueError, "not aligned"),
        (lambda c: c.permute(np.zeros(4, "c8,f4")["f0"], [0]), ValueError, "whole numbers of elements"),
        (lambda c: c.gemm(ones[0, 0], ones), ValueError, r"x must be \[\.\.\., 8\]; got \(\)"),
        (lambda c: c.gemm(ones, ones[None]), ValueError, r"x must be \[1, M, 8\]"),
        (lambda c: c.pack(ones[None]), ValueError, "w must have 2 axes"),
        (lambda c: c.gemm(ones, ones.T), ValueError, r"x must be \[\.\.\., 4\]; got \(4, 8\)"),
        (lambda c: c.gemm(ones, ones[0]), ValueError, "w must have 2 or 3 axes"),
        (lambda c: c.gemm(ones, ones, ones[0]), ValueError, r"bias must have the shape \(4,\)"),
        (lambda c: c.gemm(ones, ones, beta=1), ValueError, "needs out"),
        (lambda c: c.gemm(ones, ones, out=ones), ValueError, r"out must have the shape \(4, 4\)"),
        (lambda c: c.gemm(ones, ones, out=frozen[:, :4]), ValueError, "out is read-only"),
        (lambda c: c.gemm(ones, ones, out=ones[:, :4]), ValueError, "must not overlap"),
        (lambda c: c.gemm(ones, ones, out=ones.copy()[:, ::2]), ValueError, "contiguous"),
        (lambda c: c.gemm(ones, ones, config={"kc": 0}), ValueError, "kc"),
        (lambda c: c.matmul(ones, c.pack(ones)), TypeError, "must come from weights"),
        (lambda c: c.weights(bytes(17), "q1_0", 1, 128), ValueError, "17"),
        (lambda c: c.adam(frozen, ones, ones, ones, step=1), ValueError, "parameters is read-only"),
        (lambda c: c.adam(ones, ones, ones, ones, step=1), ValueError, "overlap"),
        (lambda c: c.binary("plus", ones, ones), ValueError, "add"),
        (lambda c: c.binary("add", ones, ones.T), ValueError, "broadcast"),
        (lambda c: c.binary("add", ones, ones.astype(int)), TypeError, "b must have the type float32; got int64"),
        (lambda c: c.binary("add", ones, ones, out=frozen), ValueError, "read-only"),
        (lambda c: c.binary("add", ones, ones, device="cuda"), tftune.DeviceError, "cuda"),
        (lambda c: c.permute(ones, (0, 0)), ValueError, "each of 2 axes once"),
        (lambda c: c.permute(ones, (0.0, 1)), TypeError, "must be an integer"),
        (lambda c: c.permute(ones.astype(object), (0, 1)), TypeError, "object"),
        (lambda c: c.gather(ones, ones, start_index_map=[0], slice_sizes=[1, 8]), TypeError, "indices must have"),
        (lambda c: c.dynamic_slice(ones, [0], [1, 1]), ValueError, "an index for each of 2 axes"),
        (lambda c: c.dynamic_slice(ones, [0, 0], [9, 1]), ValueError, "9"),
        (lambda c: c.dynamic_slice(ones, [0, 2**70], [1, 1]), ValueError, "must be from"),
        (lambda c: tftune.Context(threads=0), ValueError, "threads must be from 1"),
    ],
)
def test_refusals(ctx, call, error, message):
    with pytest.raises(error, match=message):
        call(ctx)
    assert (ones == 1).all()


def test_a_missing_gpu(python):
    code = """import numpy, tftune
try:
    tftune.Context().permute(numpy.ones(3), [0], device="gpu")
except tftune.DeviceError as error:
    print(error)"""
    assert "no GPU" in python("-c", code, VK_ICD_FILENAMES="none.json", VK_DRIVER_FILES="none.json")


def test_a_bad_profile_warns_or_raises(tmp_path):
    bad = tmp_path / "bad.json"
    bad.write_text("{")
    with pytest.warns(tftune.ProfileWarning, match="bad.json") as heard:
        context = tftune.Context(bad, threads=1)
    assert heard[0].filename == __file__
    assert context.threads == 1
    assert context.choose("gemm", {"m": 8, "n": 64, "k": 64}, b="packed").source == "default"
    with pytest.raises(ValueError, match=r"bad\.json"):
        tftune.Context(bad, strict=True)


def test_a_profile_comes_from_a_file_or_a_text_and_may_be_replaced(tmp_path):
    file = tmp_path / "profile.json"
    best = tftune.tune("k", {"tile": [1, 2]}, measure=lambda config: 4 / config["tile"], output=file).best
    assert tftune.Context(profile_text=file.read_text()).lookup("k") == best
    assert tftune.Context(file, use_profile=False).lookup("k") == {}
    context = tftune.Context()
    assert context.load_profile(file) is True
    with pytest.warns(tftune.ProfileWarning, match="absent.json"):
        assert context.load_profile(tmp_path / "absent.json") is False
    assert context.lookup("k") == best
    assert file.name in context.summary()


def test_choose_takes_the_whole_problem(ctx):
    assert "layout" in ctx.choose("adam", 4096, state="owned")
    assert [ctx.choose("adam", 1024, cold=cold)["prefetch"] > 0 for cold in (False, True)] == [False, True]
    packed = ("gemm", {"m": 1, "n": 512, "k": 512})
    usual, cold, hot = (
        dict(tftune.Context(threads=1).choose(*packed, b="packed", cold=one)) for one in (None, True, False)
    )
    assert usual == cold != hot
    assert "workgroup" in ctx.choose("binary", (8, 8), dtype="i32", device="gpu:0", fn="mul")
    with pytest.raises(ValueError, match="i32"):
        ctx.choose("adam", 4096, dtype="i32")


def test_the_package_has_the_names_that_it_lists():
    assert all(hasattr(package, name) for package in (tftune, tftune.torch) for name in package.__all__)
    assert re.fullmatch(r"\d+\.\d+\.\d+", tftune.__version__)


def test_plans_are_cached():
    context = tftune.Context()
    for _ in range(3):
        context.gemm(ones, ones)
    assert context.plan_cache_statistics()["hits"] == 2
    context.clear_plan_cache()
    assert context.plan_cache_statistics()["entries"] == 0


def test_calls_are_recorded_without_importing_pytorch(python, tmp_path):
    code = """import sys, numpy, tftune
tftune.Context().gemm(numpy.ones((2, 5), "f"), numpy.ones((3, 5), "f"))
assert "torch" not in sys.modules"""
    python("-c", code, TFTUNE_RECORD=str(tmp_path / "calls.jsonl"))
    line = json.loads((tmp_path / "calls.jsonl").read_text())
    assert (line["format"], line["problem"]["shape"]) == (2, {"m": 2, "n": 3, "k": 5})
