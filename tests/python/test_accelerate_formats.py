"""accelerate on 16-bit models and mixtures, with quantised and freed weights, and under torch.compile."""

import copy
import pickle

import pytest
import torch
import transformers
from test_accelerate import products
from torch import nn
from torch.testing import assert_close

import tftune
from tftune.torch import accelerate, restore

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "eos_token_id": 1,
    "pad_token_id": 0,
}
# Every expert is used, so that a rounding cannot change which are.
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "olmoe": {"num_experts": 3, "num_experts_per_tok": 3},
    "gpt_oss": {"num_local_experts": 3, "num_experts_per_tok": 3, "head_dim": 32},
}
PROMPT = torch.arange(2, 20).view(2, 9)


@pytest.fixture
def context():
    torch.manual_seed(0)
    with torch.no_grad():
        yield tftune.Context(use_profile=False)


def small_model(family, dtype=torch.bfloat16):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.02)
    return model


def error(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("kind", [nn.Linear, lambda k, n: transformers.Conv1D(n, k)], ids=["Linear", "Conv1D"])
def test_16_bit_layers_are_as_accurate_as_pytorch(context, kind, rows, dtype):
    layer, x = kind(301, 203).to(dtype), torch.randn(rows, 301).to(dtype)
    layer.bias.normal_()
    exact, theirs = copy.deepcopy(layer).double()(x.double()), layer(x)
    accelerate(layer, context=context, routes=["packed"])
    ours = layer(x)
    assert (ours.dtype, products(context)) == (dtype, 1)
    assert error(ours, exact) <= 1.01 * error(theirs, exact)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_is_served_as_it_loads(context, family, tmp_path):
    small_model(family).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    exact, theirs = copy.deepcopy(model).float()(PROMPT).logits.double(), model(PROMPT).logits
    report = accelerate(model, context=context, routes=["packed"])
    assert error(model(PROMPT).logits, exact) <= 1.2 * error(theirs, exact)
    assert set(report.formats.values()) == {"bf16"}
    assert products(context) == len(report.formats) == (15 if family == "llama" else 13)
    assert not report.skipped and not report.unpacked


@pytest.mark.parametrize("family", ["olmoe", "gpt_oss"])
def test_experts_with_uneven_routes_and_changed_weights(context, family):
    experts = small_model(family).model.layers[0].mlp.experts
    plain = copy.deepcopy(experts).float()
    plain.config._experts_implementation = "eager"
    x, chosen, shares = torch.randn(4, 64).bfloat16(), torch.tensor([[2, 0], [2, 1], [0, 2], [2, 0]]), torch.rand(4, 2)
    report = accelerate(experts, context=context)
    for _ in range(7):
        assert error(experts(x, chosen, shares), plain(x.float(), chosen, shares).double()) < 0.01
        if products(context) == 2 and not report.unpacked:
            for one in (experts, plain):
                one.down_proj.data.neg_()
    assert products(context) > 2
    assert list(report.formats) == ["gate_up_proj", "down_proj"]


def test_a_16_bit_layer_that_cannot_be_packed_warns(context):
    layer = nn.Linear(32, 32).bfloat16()
    with pytest.warns(UserWarning, match='needs the route "packed"'):
        accelerate(layer, context=context, routes=["torch", "direct"])
    _state = layer.state_dict()
    with pytest.warns(UserWarning, match="no weight can be packed now: a view, a state_dict"):
        accelerate(layer, context=context, weights="q8_0")


def test_fp32_experts_are_reported(context):
    report = accelerate(small_model("olmoe", torch.float32), context=context)
    assert "2 left to PyTorch: fp32 experts need weights=" in str(report)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "narrow"), [("q8_0", "q8_0"), (" Q4_K", "q5_0")])
def test_quantised_layers_fall_back_and_say_so(context, name, narrow, dtype):
    layers = nn.Sequential(nn.Linear(256, 96), nn.Linear(96, 50), nn.Linear(50, 8)).to(dtype)
    plain, report = copy.deepcopy(layers).double(), accelerate(layers, context=context, weights=name)
    own = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}[dtype]
    assert list(report.formats.values()) == [name.strip().lower(), narrow, own]
    assert f"1 in {own}, since their rows are no whole number of" in str(report)
    for layer, exact, format in zip(layers[:2], plain, report.formats.values(), strict=False):
        decoded = tftune.dequantize(tftune.quantize(exact.weight.float(), format), format, *exact.weight.shape)
        exact.weight.copy_(torch.from_numpy(decoded))
        x = torch.randn(3, layer.in_features).to(dtype)
        assert error(layer(x), exact(x.double())) < 0.01


def test_what_cannot_be_quantised_changes_nothing(context):
    layers = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    for options, message in [
        ({"weights": "int8"}, "q8_0"),
        ({"weights": "q6_k"}, "no quantiser"),
        ({"weights": "q8_0", "routes": ["torch"]}, "packed"),
    ]:
        with pytest.raises(ValueError, match=message):
            accelerate(layers, context=context, **options)
    layers[1].weight[3, 3] = torch.inf
    with pytest.raises(ValueError, match=r"1\.weight: q8_0 cannot hold"):
        accelerate(layers, context=context, weights="q8_0", keep_weights=False)
    assert all(type(layer.weight) is nn.Parameter and "forward" not in vars(layer) for layer in layers)


@pytest.mark.parametrize("family", FAMILIES)
def test_freed_weights_come_back_bit_for_bit(context, family, tmp_path):
    model = small_model(family)
    before, expected = copy.deepcopy(model.state_dict()), model(PROMPT).logits.double()
    report = accelerate(model, context=context, keep_weights=False)
    assert report.freed_bytes >= 0.9 * report.packed_bytes
    assert ("1 not freed" in str(report)) == (family == "llama")
    assert error(model.to("cpu").eval()(PROMPT).logits, expected) < 0.02
    assert model.generate(PROMPT, max_new_tokens=2, min_new_tokens=2).shape == (2, 11)
    with torch.enable_grad():
        assert_close(model(PROMPT).logits.double(), expected)
    model.save_pretrained(tmp_path)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    for twin in (model, copy.deepcopy(model), saved):
        assert_close(twin.state_dict(), before, atol=0, rtol=0)
    report.undo()
    assert all(type(one) is nn.Parameter and one.requires_grad for one in model.parameters())
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_freed_weight_refuses_what_would_be_lost(context):
    layer = nn.Linear(32, 32).bfloat16()
    accelerate(layer, context=context, keep_weights=False)
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.device.type) == ((32, 32), torch.bfloat16, "cpu")
    assert b"tftune" not in pickle.dumps(layer)
    for change in (
        layer.float,
        layer.reset_parameters,
        lambda: layer.weight.data.neg_(),
        lambda: layer.load_state_dict(layer.state_dict()),
    ):
        with pytest.raises(RuntimeError, match="keep_weights=False"):
            change()
    with pytest.raises(RuntimeError, match="inference tensor"):
        layer.state_dict()["weight"].zero_()

    report, x = accelerate(layer, context=context, weights="q8_0", keep_weights=False), torch.ones(32).bfloat16()
    expected = layer(x)
    for action in (
        report.undo,
        layer.state_dict,
        lambda: restore(layer),
        lambda: accelerate(layer),
        lambda: copy.deepcopy(layer),
    ):
        with pytest.raises(RuntimeError, match="q8_0 copies cannot give them back"):
            action()
    assert torch.equal(layer(x), expected)


def test_fp32_weights_are_held_once_by_not_packing_them(context):
    layer = nn.Linear(32, 32)
    report = accelerate(layer, context=context, keep_weights=False, routes=["packed"])
    assert_close(layer(torch.ones(32)), layer.weight.sum(1) + layer.bias)
    assert (report.packed_bytes, report.freed_bytes, products(context)) == (0, 0, 1)


@pytest.mark.parametrize(
    ("family", "options"), [("llama", {"routes": ["packed"]}), ("gpt_oss", {"weights": "q8_0", "keep_weights": False})]
)
def test_a_model_compiles_to_one_graph(context, family, options):
    model = small_model(family)
    report = accelerate(model, context=context, **options)
    expected = model(PROMPT).logits
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(PROMPT, use_cache=False).logits, expected)
    assert products(context) == 2 * len(report.formats)


def test_inductor_calls_the_op_and_sees_changes(context):
    model = nn.Sequential(nn.Embedding(32, 32), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))
    model[3].weight = model[0].weight
    plain, report = copy.deepcopy(model), accelerate(model, context=context, routes=["packed"])
    compiled = torch.compile(model, fullgraph=True)
    for _ in range(2):
        for _ in range(6):
            before = products(context)
            assert_close(compiled(PROMPT), plain(PROMPT))
        assert (products(context) - before, report.unpacked) == (2, {})
        for one in (model, plain):
            one[1].weight.data.neg_()
            one[0].weight.data.mul_(2)
    report.undo()
    assert not any("forward" in vars(module) for module in model)
    assert_close(compiled(PROMPT), plain(PROMPT))


def test_a_compiled_layer_still_trains(context):
    layer, x = nn.Linear(8, 5), torch.randn(3, 8)
    accelerate(layer, context=context, routes=["packed"])
    with torch.enable_grad():
        torch.compile(nn.Sequential(layer), backend="aot_eager", fullgraph=True)(x).sum().backward()
    assert_close(layer.weight.grad, x.sum(0).expand(5, 8))
