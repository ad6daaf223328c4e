"""The packages tftune and tftune.torch as programs written against 0.1.0 use them.

This must pass unchanged with every later release. Arguments that may be given by position are given both ways.
"""

import copy
import json
import os
import re
import subprocess
import sys
import typing
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tftune

FILES = Path(__file__).resolve().parent / "files"
ONE_THREAD = {"threads": 1}
SPACE = {"tile": [4, 8, 16, 32], "fused": [False, True]}


@pytest.fixture(autouse=True)
def nothing_of_the_users(monkeypatch, tmp_path):
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("TFTUNE_PROFILE", "TFTUNE_RECORD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MESA_SHADER_CACHE_DISABLE", "true")


@pytest.fixture
def ctx():
    return tftune.Context(use_profile=False)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, ctx):
    if request.param == "cpu":
        return "cpu"
    for name in ctx.gpus():
        try:
            ctx.binary("add", pattern(1), 1, device=name)
        except tftune.DeviceError:
            continue
        return name
    pytest.skip("there is no usable Vulkan device")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def profile(tmp_path):
    """The stored profile's entries for the CPU that suit any instruction set, as if they had been measured here."""
    file = tmp_path / "here.json"
    tftune.tune("other", {"tile": [1]}, measure=lambda config: 1, output=file)
    document = json.loads(file.read_text())
    entries = json.loads((FILES / "profile.json").read_text())["devices"][0]["entries"]
    entries = [entry for entry in entries if entry["problem"]["op"] in ("adam", "user:blur")]
    for entry in entries:
        entry["problem"]["threads"] = 1
    entries[0]["config"]["threads"] = 1
    file.write_text(
        json.dumps({"format": 1, "devices": [{"hardware": document["devices"][0]["hardware"], "entries": entries}]})
    )
    return file


def pattern(*shape, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-5, 6, shape).astype(dtype)


def has_profile(context):
    return context.lookup("blur", 1024) == {"tile": 32, "fused": False}


def assert_takes_out_and_config(op, expected):
    """`op` takes keyword arguments only."""
    assert_array_equal(op(), expected, strict=True)
    out = np.zeros_like(expected, order="C")
    assert op(out=out, config=ONE_THREAD) is out
    assert_array_equal(out, expected)
    with pytest.raises(ValueError):
        op(config={"no_such_knob": 1})


def test_names():
    names = {"Choice", "Context", "DeviceError", "Evaluation", "LayoutChoice", "PackedMatrix", "PackedQ1"}
    names |= {"ProfileWarning", "TuneResult", "dequantize_q1", "quantize_q1", "tune"}
    assert names <= set(tftune.__all__)
    assert re.match(r"\d+\.\d+\.\d+", tftune.__version__)
    assert issubclass(tftune.DeviceError, RuntimeError)
    assert issubclass(tftune.ProfileWarning, UserWarning)


def test_a_context_finds_its_profile(profile, monkeypatch, tmp_path):
    assert not has_profile(tftune.Context())
    assert tftune.Context(profile, 1).threads == tftune.Context(profile=str(profile), threads=1).threads == 1
    assert has_profile(tftune.Context(profile, strict=True))
    assert has_profile(tftune.Context(profile_text=profile.read_text()))
    assert not has_profile(tftune.Context(profile, use_profile=False))
    with monkeypatch.context() as patch:
        patch.setenv("TFTUNE_PROFILE", str(profile))
        assert has_profile(tftune.Context())
    (tmp_path / "tftune").mkdir(exist_ok=True)
    profile.rename(tmp_path / "tftune/profile.json")
    assert has_profile(tftune.Context())


def test_a_profile_is_replaced(profile, tmp_path):
    context = tftune.Context()
    assert context.load_profile(profile) is True
    with pytest.warns(tftune.ProfileWarning):
        assert context.load_profile(profile=tmp_path / "absent.json") is False
    assert has_profile(context)
    with warnings.catch_warnings(action="ignore", category=tftune.ProfileWarning):
        assert context.load_profile(FILES / "profile.json") is True


def test_a_bad_profile_warns_or_raises():
    with pytest.warns(tftune.ProfileWarning):
        tftune.Context(profile_text="no profile")
    with pytest.raises(ValueError):
        tftune.Context(profile_text="no profile", strict=True)


def test_a_context_describes_the_machine(ctx):
    assert ctx.threads >= 1
    assert isinstance(ctx.summary(), str) and ctx.summary()
    assert list(ctx.gpus()) == [f"gpu:{index}" for index in range(len(ctx.gpus()))]
    assert all(isinstance(name, str) for name in ctx.gpus().values())


def test_the_plan_cache(ctx):
    for _ in range(3):
        ctx.binary("add", pattern(4), 1)
    before = ctx.plan_cache_statistics()
    assert (before["entries"], before["hits"], before["misses"], before["evictions"]) == (1, 2, 1, 0)
    assert before["retained_bytes"] > 0
    ctx.clear_plan_cache()
    after = ctx.plan_cache_statistics()
    assert (after["entries"], after["clears"]) == (0, before["clears"] + 1)


def test_choose(profile):
    context = tftune.Context(profile, 1)
    for shape in ({"n": 65536}, {"n": [65536]}, 65536):
        choice = context.choose("adam", shape)
        assert isinstance(choice, tftune.Choice) and isinstance(choice, dict)
        assert (choice.source, choice["block"], choice["unroll"]) == ("exact", 4096, 2)
        assert isinstance(choice.reason, str)
    assert context.choose(op="adam", shape=65536, dtype="f32", device="cpu", cold=True).source == "default"
    assert context.choose("adam", 65536, state="owned").source == "default"
    assert context.choose("binary", (8, 8), dtype="i32", fn="mul", b="transposed")["threads"] == 1
    assert "microkernel" in context.choose("gemm", {"m": 8, "n": 768, "k": 768}, b="packed")


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("conv2d", {"outputs": 32, "kernel": 3, "stride": 2, "padded": False, "groups": 2}),
        ("pooling", {"kernel": 2, "function": "mean"}),
        ("batch_norm", {}),
        ("elementwise", {"function": "gelu"}),
        ("matmul", {"outputs": 4, "transpose_a": True, "transpose_b": True}),
        ("attention", {"heads": 2}),
        ("layer_norm", {}),
    ],
)
def test_choose_layout(ctx, op, options):
    dims, letters = ((2, 8, 16), "BSF") if op in ("matmul", "attention", "layer_norm") else ((2, 16, 8, 8), "NCHW")
    choice = ctx.choose_layout(op=op, dims=dims, device="cpu", allow_blocked=False, **options)
    assert isinstance(choice, tftune.LayoutChoice)
    assert (sorted(choice.layout), choice.source, choice.speeds) == (sorted(letters), "default", {})
    assert isinstance(choice.kernels, str) and isinstance(choice.reason, str)
    assert ctx.choose_layout(op, dims, **options).source == "default"


def test_gemm(ctx):
    x, w, bias = pattern(2, 3, 7), pattern(5, 7, seed=1), pattern(5, seed=2)
    packed = ctx.pack(w)
    assert isinstance(packed, tftune.PackedMatrix) and packed.shape == (5, 7) and packed.nbytes > 0
    for weights in (w, np.asfortranarray(w), packed, ctx.pack(w=w)):
        assert_takes_out_and_config(lambda w=weights, **options: ctx.gemm(x, w, bias, **options), x @ w.T + bias)
        out = pattern(2, 3, 5, seed=3)
        expected = 2 * x @ w.T - out + bias
        assert_array_equal(ctx.gemm(x=x, w=weights, bias=bias, alpha=2, beta=-1, out=out), expected)
    batch = pattern(2, 5, 7, seed=4)
    assert_array_equal(ctx.gemm(x, batch), x @ batch.transpose(0, 2, 1))


def test_gemm_q1(ctx):
    # These weights and activations survive their rounding unchanged.
    w = np.where(pattern(3, 256) > 0, 0.5, -0.5).astype(np.float32)
    x, bias = pattern(2, 256, seed=1), pattern(3, seed=2)
    x[:, ::32] = 127
    blocks = tftune.quantize_q1(w)
    assert_array_equal(tftune.quantize_q1(weights=w), blocks)
    assert (blocks.shape, blocks.dtype) == ((3, 36), np.uint8)
    assert (
        blocks[0, :18].tobytes() == np.float16(0.5).tobytes() + np.packbits(w[0, :128] > 0, bitorder="little").tobytes()
    )
    assert_array_equal(tftune.dequantize_q1(blocks=blocks, n=3, k=256), w, strict=True)
    for data in (blocks, blocks.tobytes(), bytearray(blocks), memoryview(blocks.tobytes())):
        assert_array_equal(tftune.dequantize_q1(data, 3, 256), w)
        assert_allclose(ctx.gemm_q1(x, ctx.pack_q1(data, 3, 256), bias), x @ w.T + bias, atol=1e-3)
    packed = ctx.pack_q1(blocks=blocks, n=3, k=256)
    assert isinstance(packed, tftune.PackedQ1) and packed.shape == (3, 256) and packed.nbytes > 0
    assert_allclose(ctx.gemm_q1(x, packed), x @ w.T, atol=1e-3)
    assert_takes_out_and_config(
        lambda **options: ctx.gemm_q1(x=x, w=packed, bias=bias, **options), ctx.gemm_q1(x, packed, bias)
    )


def adam_step(
    p,
    g,
    m,
    v,
    step,
    lr=1e-3,
    betas=(0.9, 0.999),
    eps=1e-8,
    weight_decay=0,
    decoupled_weight_decay=False,
    maximize=False,
):
    """The new parameters and moments by the rule of torch.optim.Adam."""
    p, g = p.astype(float), g.astype(float) * (-1 if maximize else 1)
    p, g = (p * (1 - lr * weight_decay), g) if decoupled_weight_decay else (p, g + weight_decay * p)
    m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
    return p - lr * m / (1 - betas[0] ** step) / (np.sqrt(v / (1 - betas[1] ** step)) + eps), m, v


def test_adam(ctx, device):
    p, g, m, v = pattern(37), pattern(37, seed=1), np.zeros(37, np.float32), np.zeros(37, np.float32)
    expected = adam_step(p, g, m, v, 1)
    assert ctx.adam(p, g, m, v, step=1, device=device) is None
    assert_allclose((p, m, v), expected, rtol=1e-5, atol=1e-5)
    config = ONE_THREAD if device == "cpu" else {"workgroup": 64}
    for step, decoupled in ((2, True), (3, False)):
        options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.25}
        options |= {"step": step, "decoupled_weight_decay": decoupled, "maximize": not decoupled}
        expected = adam_step(p, g, m, v, **options)
        ctx.adam(parameters=p, gradients=g, m=m, v=v, device=device, config=config, **options)
        assert_allclose((p, m, v), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_binary_functions(ctx, dtype):
    a, b = np.array([[6, 3], [4, 9]], dtype), np.array([2, 3], dtype)
    results = {"add": a + b, "sub": a - b, "mul": a * b, "div": a // b, "pow": a**b, "prelu": a}
    for function, expected in (results | {"min": np.minimum(a, b), "max": np.maximum(a, b)}).items():
        result = ctx.binary(function, a, b)
        assert result.dtype == dtype
        assert_allclose(result, expected, rtol=1e-6)


def test_binary_and_permute(ctx, device):
    x = pattern(2, 3, 4)
    config = ONE_THREAD if device == "cpu" else {"strategy": "linear"}
    assert_array_equal(ctx.binary("prelu", x, 0.5, device=device), np.where(x < 0, x / 2, x))
    out = x.copy()
    assert ctx.binary(function="sub", a=out, b=x[0, 0], out=out, device=device, config=config) is out
    assert_array_equal(out, x - x[0, 0])

    assert_array_equal(ctx.permute(x[::-1], (0, -1, 1), device=device), x[::-1].transpose(0, 2, 1))
    out = np.zeros((4, 2, 3), np.float32)
    assert ctx.permute(x=x, axes=[2, 0, 1], out=out, device=device, config=config) is out
    assert_array_equal(out, x.transpose(2, 0, 1))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float64", "complex64"])
def test_permute_moves_any_small_type(ctx, dtype):
    x = pattern(3, 5, dtype=dtype)
    assert_takes_out_and_config(lambda **options: ctx.permute(x, (1, 0), **options), x.T)


def test_gather(ctx):
    table, tables = pattern(4, 3), pattern(2, 4, 3, dtype=np.int64)
    rows = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0], "slice_sizes": [1, 3]}
    assert_takes_out_and_config(
        lambda **options: ctx.gather(table, np.array([[2], [9]]), **rows, **options), table[[2, 3]]
    )
    gathered = ctx.gather(
        operand=tables,
        indices=np.array([1, 2], np.uint32),
        offset_dims=(1,),
        collapsed_slice_dims=(1,),
        operand_batching_dims=(0,),
        start_indices_batching_dims=(0,),
        start_index_map=(1,),
        index_vector_dim=1,
        slice_sizes=(1, 1, 3),
        indices_are_sorted=True,
    )
    assert_array_equal(gathered, tables[[0, 1], [1, 2]], strict=True)


def test_scatter(ctx):
    arrays = np.float32([1, 2]), np.array([[1], [1], [9]]), np.float32([5, 3, 100])
    elements = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    assert_takes_out_and_config(lambda **options: ctx.scatter(*arrays, **elements, **options), np.float32([1, 10]))
    for combiner, expected in {"add": 10, "mul": 30, "min": 2, "max": 5, "replace": 3}.items():
        assert_array_equal(ctx.scatter(*arrays, **elements, combiner=combiner), [1, expected])

    tables, updates = pattern(2, 4, 3), pattern(2, 3, seed=1)
    expected = tables.copy()
    expected[[0, 1], [1, 3]] += updates
    ctx.scatter(
        operand=tables,
        indices=np.array([1, 9], np.int32),
        updates=updates,
        update_window_dims=(1,),
        inserted_window_dims=(1,),
        input_batching_dims=(0,),
        scatter_indices_batching_dims=(0,),
        scatter_dims_to_operand_dims=(1,),
        index_vector_dim=1,
        indices_are_sorted=True,
        unique_indices=True,
        clamp=True,
        out=tables,
    )
    assert_array_equal(tables, expected)


def test_dynamic_slices(ctx):
    x, update = pattern(4, 5), pattern(2, 3, seed=1)
    assert_takes_out_and_config(lambda **options: ctx.dynamic_slice(x, (9, 1), (2, 3), **options), x[2:, 1:4])
    assert_array_equal(ctx.dynamic_slice(operand=x, starts=np.int32([1, 0]), slice_sizes=[2, 3]), x[1:3, :3])
    expected = x.copy()
    expected[2:, 1:4] = update
    assert_takes_out_and_config(lambda **options: ctx.dynamic_update_slice(x, update, (9, 1), **options), expected)
    ctx.dynamic_update_slice(operand=x, update=update, starts=np.int32([2, 1]), out=x)
    assert_array_equal(x, expected)


def test_arrays_of_other_libraries_come_through_dlpack(ctx):
    x = pattern(2, 3)

    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    assert_array_equal(ctx.binary("mul", Foreign(), 2), 2 * x, strict=True)


def test_errors_keep_their_types(ctx):
    x = pattern(2, 3)
    with pytest.raises(TypeError):
        ctx.binary("add", "no array", x)
    with pytest.raises(TypeError):
        ctx.gemm(x.astype(bool), x)
    with pytest.raises(ValueError):
        ctx.gemm(x, pattern(2, 4))
    with pytest.raises(ValueError):
        ctx.binary("add", x, x, out=np.broadcast_to(x, x.shape))
    with pytest.raises(tftune.DeviceError):
        ctx.binary("add", x, x, device="gpu:63")


def test_calls_are_recorded(tmp_path):
    program = "import numpy, tftune\nx = numpy.ones((2, 8), 'f')\nc = tftune.Context()\nfor _ in range(3): c.gemm(x, x)"
    recording = tmp_path / "calls.jsonl"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TFTUNE_RECORD": str(recording)}, check=True)
    lines = [json.loads(line) for line in recording.read_text().splitlines()]
    assert sum(line["count"] for line in lines) == 3
    for line in lines:
        assert json.loads((FILES / "calls.jsonl").read_text())["problem"].keys() <= line["problem"].keys()
        assert (line["problem"]["op"], line["problem"]["shape"]) == ("gemm", {"m": 2, "n": 2, "k": 8})


def cost_of(config):
    if config["tile"] == 4:
        raise RuntimeError("too small")
    return (640 if config["fused"] else 1280) / config["tile"]


def test_tune_and_lookup(tmp_path):
    heard = []
    kernel = {"space": SPACE, "default": {"tile": 8}, "device": "cpu", "revision": 3, "shape": {"n": 96}}
    kernel["constraint"] = lambda config: config["fused"] or config["tile"] < 32
    result = tftune.tune(
        name="blur",
        measure=cost_of,
        check=lambda config: config["tile"] != 32,
        max_evaluations=100,
        budget=600,
        seed=7,
        threads=1,
        output=tmp_path / "profile.json",
        on_evaluation=heard.append,
        **kernel,
    )
    assert isinstance(result, tftune.TuneResult)
    assert (result.best, result.cost, result.default_cost) == ({"tile": 16, "fused": True}, 40, 160)
    assert result.exhaustive is True and len(result.history) == len(heard) == 7
    assert tftune.Evaluation(result.best, 40, None) in result.history
    assert tftune.Evaluation(config={"tile": 8, "fused": False}, cost=160, failure=None) in heard
    for tried in result.history:
        assert (tried.cost is None) == isinstance(tried.failure, str) == (tried.config["tile"] in (4, 32))
    assert len(json.loads(result.to_t4())["results"]) == 7

    context = tftune.Context(tmp_path / "profile.json", 1)
    found = context.lookup(name="blur", **kernel)
    assert (found, found.source) == (result.best, "exact") and found["fused"] is True and found.reason
    assert context.lookup("blur", 128).source == "nearest"
    with warnings.catch_warnings(action="ignore", category=tftune.ProfileWarning):
        assert context.lookup("blur", 96, space=SPACE, constraint=lambda config: not config["fused"])["fused"] is False
    assert context.lookup("other", space=SPACE, default={"tile": 8}) == {"tile": 8, "fused": False}
    assert context.lookup("other") == {}


@pytest.mark.parametrize("value", [7, 0.5, "text", "8", True, None, (1, "a")])
def test_a_knobs_value_comes_back_from_the_profile(tmp_path, value):
    file = str(tmp_path / "profile.json")
    space = {"knob": ["slow", value]}
    tftune.tune("kinds", space, measure=lambda config: 9 if config["knob"] == "slow" else 1, shape=(4, 4), output=file)
    found = tftune.Context(file).lookup("kinds", (4, 4))["knob"]
    assert (found, type(found)) == (value, type(value))


def test_tune_times_a_kernel():
    ran = set()
    result = tftune.tune("timed", {"tile": [1, 2]}, run=lambda config: ran.add(config["tile"]), budget=0.5)
    assert result.best["tile"] in ran and result.cost > 0


def test_a_search_is_limited_and_repeatable():
    def search():
        return tftune.tune(
            "wide", {"n": range(500)}, measure=lambda config: 1 + abs(config["n"] - 300), max_evaluations=30, seed=5
        )

    result = search()
    assert not result.exhaustive and len(result.history) <= 30 and search().history == result.history


def test_a_search_that_fails_or_is_interrupted_stores_nothing(tmp_path):
    def interrupt(config):
        raise KeyboardInterrupt

    with pytest.raises(ValueError) as failure:
        tftune.tune("blur", {"tile": [4]}, measure=cost_of, output=tmp_path / "profile.json")
    assert isinstance(failure.value.__cause__, RuntimeError)
    with pytest.raises(KeyboardInterrupt):
        tftune.tune("blur", SPACE, measure=interrupt, output=tmp_path / "profile.json")
    assert not (tmp_path / "profile.json").exists()


def test_torch_names(torch):
    assert {"Acceleration", "Adam", "AdamW", "Route", "Timing", "accelerate", "restore"} <= set(tftune.torch.__all__)
    assert {"torch", "direct", "packed"} <= set(typing.get_args(tftune.torch.Route))
    timing = tftune.torch.Timing(1, 2, 3, 4, "direct", {"direct": 0.5})
    assert timing == tftune.torch.Timing(m=1, n=2, k=3, threads=4, route="direct", seconds={"direct": 0.5})


def test_ops_return_tensors_for_tensors(ctx, torch):
    x, w = torch.from_numpy(pattern(2, 7)), torch.from_numpy(pattern(5, 7, seed=1))
    assert torch.equal(ctx.gemm(x, ctx.pack(w)), x @ w.T)
    assert torch.equal(ctx.permute(x.bfloat16(), (1, 0)), x.bfloat16().T)
    out = torch.zeros(2, 7)
    assert ctx.binary("add", x, 1, out=out) is out and torch.equal(out, x + 1)


def model_of(torch):
    return torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.ReLU(), torch.nn.Linear(48, 16, bias=False))


def plans_asked_for(context):
    statistics = context.plan_cache_statistics()
    return statistics["hits"] + statistics["misses"]


@pytest.mark.parametrize("route", ["torch", "direct", "packed"])
def test_each_route_gives_the_models_results(ctx, torch, route):
    model, x = model_of(torch), torch.randn(3, 32)
    plain = copy.deepcopy(model)
    with torch.no_grad(), tftune.torch.accelerate(model=model, context=ctx, routes=[route]) as report:
        assert isinstance(report, tftune.torch.Acceleration)
        torch.testing.assert_close(model(x), plain(x))
        assert (plans_asked_for(ctx) > 0) == (route != "torch")
        assert (report.layers, report.skipped, report.moved_bytes) == (["0", "2"], {}, 0)
        assert (report.packed_bytes > 0) == (route == "packed")
        assert isinstance(report.unpacked, dict) and not (route == "packed" and report.unpacked)
        assert str(report) and model.state_dict().keys() == plain.state_dict().keys()
        for changed in (model, plain):
            changed[0].weight.mul_(2)
        torch.testing.assert_close(model(x), plain(x))
    assert (report.layers, report.packed_bytes) == ([], 0)


def test_routes_are_timed(torch, profile):
    model, x = model_of(torch), torch.randn(3, 32)
    expected = model(x).detach()
    report = tftune.torch.accelerate(model, profile)
    with torch.inference_mode():
        for _ in range(100):
            torch.testing.assert_close(model(x), expected)
    assert sorted((timing.m, timing.n, timing.k) for timing in report.timings) == [(3, 16, 48), (3, 48, 32)]
    for timing in report.timings:
        assert isinstance(timing, tftune.torch.Timing) and timing.threads == torch.get_num_threads()
        assert timing.route in typing.get_args(tftune.torch.Route) and timing.seconds[timing.route] > 0
    model(x).sum().backward()
    assert model[0].weight.grad is not None


def test_acceleration_is_undone(ctx, torch, profile):
    model, x = model_of(torch), torch.randn(3, 32)
    for undo in (
        tftune.torch.Acceleration.undo,
        lambda _: tftune.torch.restore(model),
        lambda _: tftune.torch.restore(model=model),
    ):
        undo(tftune.torch.accelerate(model, context=ctx, routes=("direct",)))
        with torch.no_grad():
            model(x)
        assert plans_asked_for(ctx) == 0
    assert tftune.torch.accelerate(model, profile=str(profile)).layers == ["0", "2"]


def test_a_layer_that_is_left_alone_has_a_reason(torch):
    class Own(torch.nn.Linear):
        def forward(self, x):
            return -super().forward(x)

    report = tftune.torch.accelerate(torch.nn.Sequential(Own(4, 4)))
    assert report.layers == [] and isinstance(report.skipped["0"], str)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_optimizers_follow_pytorchs(ctx, torch, name):
    ours_type, theirs_type = getattr(tftune.torch, name), getattr(torch.optim, name)
    assert issubclass(ours_type, theirs_type)
    model, x = model_of(torch), torch.randn(3, 32)
    plain = copy.deepcopy(model)

    def step(optimizer, trained):
        def closure():
            optimizer.zero_grad()
            loss = trained(x).square().sum()
            loss.backward()
            return loss

        return optimizer.step(closure=closure)

    def assert_same_steps(ours, theirs):
        for _ in range(2):
            torch.testing.assert_close(step(ours, model), step(theirs, plain), rtol=1e-4, atol=1e-4)
        ours.step(None)
        theirs.step()
        ours.step()
        theirs.step()
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)

    settings = (0.01, (0.8, 0.9), 0.01, 0.25)
    ours, theirs = (
        ours_type(model[0].parameters(), *settings, context=ctx),
        theirs_type(plain[0].parameters(), *settings),
    )
    ours.add_param_group(param_group={"params": model[2].parameters(), "lr": 0.02, "maximize": True})
    theirs.add_param_group({"params": plain[2].parameters(), "lr": 0.02, "maximize": True})
    assert_same_steps(ours, theirs)

    # Each goes on from the other's state.
    options = {
        "lr": 1,
        "betas": (0.5, 0.5),
        "eps": 1,
        "weight_decay": 1,
        "maximize": False,
        "foreach": False,
        "fused": False,
    }
    resumed = ours_type(params=[{"params": layer.parameters()} for layer in model[::2]], **options)
    resumed.load_state_dict(state_dict=ours.state_dict())
    resumed.load_state_dict(copy.deepcopy(theirs.state_dict()))
    theirs.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert_same_steps(resumed, theirs)
    assert {"step", "exp_avg", "exp_avg_sq"} <= resumed.state[model[0].weight].keys()
