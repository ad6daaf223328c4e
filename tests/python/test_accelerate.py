import copy
import importlib
import io
import multiprocessing
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import tftune
from tftune.torch import accelerate, restore
from tftune.torch._routes import ROUTES, Race


@pytest.fixture
def context():
    torch.manual_seed(0)
    return tftune.Context(use_profile=False)


def products(context):
    statistics = context.plan_cache_statistics()
    return statistics["hits"] + statistics["misses"]


def serves_current_weights(layer, calls=7):
    """Enough calls to pass the wait before repacking."""
    x = torch.randn(3, layer.weight.shape[1], dtype=layer.weight.dtype)
    with torch.no_grad():
        for _ in range(calls):
            tolerance = 2**-7 if x.dtype is torch.bfloat16 else 1e-4
            assert_close(layer(x), nn.functional.linear(x, layer.weight, layer.bias), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("routes", [["packed"], ["direct"], ROUTES])
def test_gpt2_generates_the_same(context, routes, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=301, n_embd=48, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    prompt = torch.randint(1, 301, (8, 5))
    options = {"min_new_tokens": 30, "max_new_tokens": 30, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **options)
    report = accelerate(model, context=context, routes=routes)
    assert_close(model.generate(prompt, **options).logits, expected.logits)
    assert len(report.layers) == 9
    assert products(context) > 0
    assert (report.packed_bytes >= 4 * (301 + 24 * 48) * 48) == ("packed" in routes)
    assert not report.unpacked
    assert all(timing.route in routes for timing in report.timings if timing.m == 8)
    assert "9 linear layers" in str(report)
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.lm_head.weight is model.transformer.wte.weight


def step_with(optimizer, **options):
    def change(layer):
        layer(torch.ones(2, 32)).sum().backward()
        optimizer(layer.parameters(), lr=0.5, **options).step()

    return change


def other_weights():
    return nn.Linear(32, 32).state_dict()


CHANGES = {
    "in place": lambda layer: layer.weight.detach().mul_(2),
    "data in place": lambda layer: layer.weight.data.mul_(2),
    "one element of data": lambda layer: layer.weight.data[17, 5].fill_(9),
    "data assigned": lambda layer: setattr(layer.weight, "data", torch.randn(32, 32)),
    "data transposed": lambda layer: setattr(layer.weight, "data", layer.weight.data.T),
    "data resized": lambda layer: setattr(layer.weight, "data", layer.weight.data.view(-1)[:320].view(32, 10)),
    "parameter assigned": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(32, 32))),
    "bias": lambda layer: layer.bias.data.add_(1),
    "numpy": lambda layer: layer.weight.detach().numpy().fill(1),
    "dlpack": lambda layer: torch.from_dlpack(layer.weight.detach()).fill_(1),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "out": lambda layer: torch.mm(torch.ones(32, 2), torch.ones(2, 32), out=layer.weight.data),
    "init": lambda layer: layer.reset_parameters(),
    "load": lambda layer: layer.load_state_dict(other_weights()),
    "load by assignment": lambda layer: layer.load_state_dict(other_weights(), assign=True),
    "through state_dict": lambda layer: layer.state_dict()["weight"].zero_(),
    "swapped": lambda layer: torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.randn(32, 32))),
    "shared": lambda layer: layer.share_memory().weight.data.neg_(),
    "double": lambda layer: layer.double(),
    "bf16": lambda layer: layer.bfloat16(),
    "half and back": lambda layer: layer.bfloat16().float(),
    "parametrized": nn.utils.parametrizations.orthogonal,
    "sgd": step_with(torch.optim.SGD, foreach=True),
    "fused adam": step_with(torch.optim.Adam, fused=True),
    "our adam": step_with(tftune.torch.Adam),
    "our op": lambda layer: tftune.Context().binary("add", layer.weight.data, 1, out=layer.weight.data),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_weight_is_never_stale(context, change):
    layer = nn.Linear(32, 32)
    assert accelerate(layer, context=context, routes=["packed"]).packed_bytes > 0
    serves_current_weights(layer)
    change(layer)
    serves_current_weights(layer)


def test_a_changed_weight_is_packed_again_once_it_rests(context):
    layer = nn.Linear(32, 32)
    report = accelerate(layer, context=context)
    for _ in range(10):
        layer.weight.data.neg_()
        serves_current_weights(layer, calls=1)
        assert report.packed_bytes == 0
    serves_current_weights(layer)
    assert report.packed_bytes > 0


@pytest.mark.parametrize("alias_first", [True, False])
@pytest.mark.parametrize("alias", [torch.Tensor.detach, torch.Tensor.numpy, torch.from_dlpack])
def test_writes_through_a_kept_alias_are_seen(context, alias, alias_first):
    layer = nn.Linear(32, 32).requires_grad_(False)
    kept = alias(layer.weight) if alias_first else None
    report = accelerate(layer, context=context, routes=["direct", "packed"])
    assert bool(report.unpacked) == alias_first
    kept = kept if alias_first else alias(layer.weight)
    for _ in range(3):
        serves_current_weights(layer)
        kept[3, 4] += 5
    del kept
    serves_current_weights(layer)
    assert report.packed_bytes > 0


def test_memory_of_another_owner_is_read_in_place(context):
    layer, values = nn.Linear(32, 32), np.ones((32, 32), np.float32)
    layer.weight.data = torch.from_numpy(values)
    report = accelerate(layer, context=context, routes=["direct", "packed"])
    serves_current_weights(layer)
    values[2] = 7
    serves_current_weights(layer)
    assert layer.weight[2, 0] == 7
    assert "not PyTorch's" in report.unpacked[""]


@pytest.mark.parametrize("keep_weights", [True, False])
def test_quantised_weights_stay_so_in_shared_memory(context, keep_weights):
    layer, x = nn.Linear(64, 96).requires_grad_(False), torch.randn(3, 64)
    report = accelerate(layer, context=context, weights="q8_0", keep_weights=keep_weights)
    expected = layer(x)
    assert torch.equal(layer.share_memory()(x), expected)
    assert (report.formats, report.unpacked, products(context)) == ({"": "q8_0"}, {}, 2)


def in_another_process(change):
    def run(weight):
        process = multiprocessing.get_context("fork").Process(target=change, args=[weight])
        process.start()
        process.join()

    return run


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        (lambda weight: weight[50, 3].fill_(9), 1),
        (lambda weight: weight.data.neg_(), 1),
        (in_another_process(torch.Tensor.neg_), 1),
        (in_another_process(lambda weight: weight[50, 3].fill_(9)), 3),
    ],
)
def test_quantised_weights_follow_shared_memory(context, change, calls):
    layer, x = nn.Linear(64, 96).requires_grad_(False).share_memory(), torch.ones(3, 64)
    report = accelerate(layer, context=context, weights="q8_0")
    layer(x)
    change(layer.weight)
    assert_close([layer(x) for _ in range(calls)][-1], nn.functional.linear(x, layer.weight, layer.bias))
    assert (report.formats, list(report.unpacked)) == ({"": "f32"}, [""])
    assert "q8_0" not in str(report)
    fresh = copy.deepcopy(layer)
    accelerate(fresh, context=context, weights="q8_0")
    assert torch.equal([layer(x) for _ in range(5)][-1], fresh(x))
    assert (report.formats, report.unpacked) == ({"": "q8_0"}, {})


def test_a_pytorch_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.7 or later; this is 2\.6\.0"):
        importlib.reload(tftune.torch)


def test_a_mapped_checkpoint_is_packed(context, tmp_path):
    safetensors = pytest.importorskip("safetensors")
    pytest.importorskip("safetensors.torch").save_file(other_weights(), tmp_path / "weights")
    layer = nn.Linear(32, 32)
    with safetensors.safe_open(tmp_path / "weights", "pt") as file:
        layer.weight = nn.Parameter(file.get_slice("weight")[...].data)
    report = accelerate(layer, context=context)
    assert (report.moved_bytes, report.unpacked) == (4096, {})


def test_tied_and_exchanged_weights(context):
    one, tied, other = layers = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3)))
    tied.weight = one.weight
    accelerate(layers, context=context, routes=["packed"])
    one.weight.data.mul_(2)
    for layer in layers:
        serves_current_weights(layer)
    one.weight.data, other.weight.data = other.weight.data, one.weight.data
    for layer in layers:
        serves_current_weights(layer)


@pytest.mark.parametrize("shape", [(8,), (1, 8), (2, 3, 8), (0, 8), (70, 8)])
def test_inputs_of_any_rank_and_stride(context, shape):
    with torch.inference_mode():
        layer, x = nn.Linear(8, 5, bias=False), torch.randn(*shape, 2)[..., 0]
        expected = layer(x)
        accelerate(layer, context=context, routes=["packed"])
        assert_close(layer(x), expected)
        assert_close(layer(input=x), expected)
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            layer(torch.ones(8, 4))
    assert products(context) == (x.numel() > 0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pytorch_keeps_what_it_must_see(context):
    layer, x = nn.Linear(8, 5), torch.randn(3, 8)
    expected = layer(x).detach()
    accelerate(layer, context=context, routes=["packed"])
    with torch.no_grad():
        layer(x)  # The calls below must not pass for one like this.
    layer(x).sum().backward()
    assert_close(layer.weight.grad, x.sum(0).expand(5, 8))
    with torch.no_grad():
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.bfloat16
        with FlopCounterMode(display=False) as counter:
            layer(x)
        assert counter.get_total_flops() == 2 * 3 * 8 * 5
        with torch.autograd.forward_ad.dual_level():
            dual = layer(torch.autograd.forward_ad.make_dual(x, x))
            assert_close(torch.autograd.forward_ad.unpack_dual(dual).tangent, expected - layer.bias)
        assert_close(torch.vmap(layer)(x), expected)
        assert_close(torch.export.export(nn.Sequential(layer), (-x,)).module()(x), expected)
    assert products(context) == 1


def test_other_layers_are_left_and_reported(context):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = nn.Sequential(
        nn.Linear(4, 4),
        Doubled(4, 4),
        nn.Linear(4, 4).double(),
        nn.Linear(4, 4, device="meta"),
        nn.Linear(4, 4),
        nn.ReLU(),
    )
    layers[4].forward = abs
    report = accelerate(layers, context=context)
    assert (report.layers, list(report.skipped)) == (["0"], ["1", "2", "3", "4"])
    restore(layers)
    assert layers[4].forward is abs


@pytest.mark.parametrize(
    ("model", "reason"),
    [(nn.Conv2d(3, 3, 1), "no nn.Linear layer"), (nn.Linear(4, 4).double(), "1 left to PyTorch: .*float64")],
)
def test_changing_nothing_warns_with_the_reason(context, model, reason):
    with pytest.warns(UserWarning, match=reason) as heard:
        assert accelerate(model, context=context).layers == []
    assert heard[0].filename == __file__


@pytest.mark.filterwarnings("error:accelerate")
def test_deterministic_algorithms_warn_unless_one_route_is_named(context):
    torch.use_deterministic_algorithms(True)
    try:
        accelerate(nn.Linear(4, 4), context=context, routes=["packed"])
        with pytest.warns(UserWarning, match="deterministic"):
            accelerate(nn.Linear(4, 4), context=context)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("routes", "memory", "checked"),
    [
        (ROUTES, "own", False),
        (["torch", "direct"], "own", False),
        (["torch"], "own", False),
        (ROUTES, "shared", False),
        (ROUTES, "viewed", True),
    ],
)
def test_a_layer_that_lost_for_good_is_no_longer_checked(context, monkeypatch, routes, memory, checked):
    layer = nn.Linear(8, 5).share_memory() if memory == "shared" else nn.Linear(8, 5)
    _view = layer.weight.detach() if memory == "viewed" else None
    monkeypatch.setattr(Race, "record", lambda race, *_: setattr(race, "winner", "torch"))
    accelerate(layer, context=context, routes=routes)
    serves_current_weights(layer)
    checks = []
    monkeypatch.setattr(layer.forward, "_routed", lambda *call: checks.append(call))
    serves_current_weights(layer)
    assert bool(checks) == checked


@pytest.mark.parametrize("by_report", [True, False])
def test_undo(context, by_report):
    layer = nn.Linear(8, 5)
    attributes = set(vars(layer))
    accelerate(layer, context=context)
    report = accelerate(layer, context=context, routes=["packed"])
    report.undo() if by_report else restore(layer)
    serves_current_weights(layer)
    assert (products(context), report.packed_bytes, set(vars(layer))) == (0, 0, attributes)
    alive = weakref.ref(layer)
    del layer
    assert alive() is None


def test_copies_are_ordinary_models(context):
    layer, file = nn.Linear(8, 5), io.BytesIO()
    accelerate(layer, context=context, routes=["packed"])
    assert b"tftune" not in pickle.dumps(layer)
    torch.save(layer, file)
    for twin in (copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        twin.weight.data.neg_()
        serves_current_weights(twin)
        assert products(context) == 0
        assert accelerate(twin).layers == [""]


@pytest.mark.parametrize(
    ("seconds", "winner", "most_calls"),
    [((2, 1.5, 1), "packed", 9), ((1, 2, 2), "torch", 9), ((1, 0.99, 0.98), "torch", 27), ((2, 1, 0.99), "direct", 21)],
)
def test_a_race_needs_a_clear_gain_and_survives_an_outlier(seconds, winner, most_calls):
    race, calls = Race(ROUTES), []
    while race.winner is None:
        calls.append(route := race.next())
        race.record(route, 100 if route == winner and calls.count(route) == 1 else seconds[ROUTES.index(route)])
    assert race.winner == winner
    assert len(calls) <= most_calls
