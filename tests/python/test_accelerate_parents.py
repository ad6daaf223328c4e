"""Modules that compute with a layer's weight themselves."""

import copy

import pytest
import torch
from test_accelerate import products
from torch import nn
from torch.testing import assert_close

import tftune
from tftune.torch import accelerate

OPTIONS = [{"weights": "q8_0"}, {"keep_weights": False}, {"weights": "q8_0", "keep_weights": False}]


@pytest.fixture
def context():
    torch.manual_seed(0)
    with torch.no_grad():
        yield tftune.Context(use_profile=False)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("fused", [True, False])
def test_pytorchs_encoder_counts_only_if_it_calls_its_layers(context, fused, options):
    model = nn.TransformerEncoderLayer(32, 2, 64, batch_first=fused).eval().bfloat16()
    x = torch.randn(2, 3, 32).bfloat16()
    expected = model(x)
    with pytest.warns(UserWarning, match="its parent reads its weight"):
        report = accelerate(model, context=context, routes=["packed"], **options)
    assert_close(model(x), expected, atol=0 if fused else 0.05, rtol=0)
    assert report.layers == ([] if fused else ["linear1", "linear2"])
    assert ("linear1" in report.skipped, report.packed_bytes == 0) == (fused, fused)
    assert (products(context), report.freed_bytes) == (len(report.layers), 0)
    report.undo()
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("family", ["mamba", "jamba"])
def test_state_space_models(context, family, options):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    own = {"time_step_rank": 32} if family == "mamba" else {"mamba_dt_rank": 32, "num_experts": 1}
    config = transformers.AutoConfig.for_model(family, **sizes, **own, use_cache=False)
    model, prompt = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval(), torch.arange(5)[None]
    expected = model(prompt).last_hidden_state
    report = accelerate(model, context=context, routes=["packed"], **options)
    assert_close(model(prompt).last_hidden_state, expected, atol=0.1, rtol=0.05)
    assert [name.rpartition(".")[2] for name in report.skipped] == ["dt_proj"]
    assert products(context) == len(report.layers) >= 3


def test_only_a_weights_values_hold_it_back(context):
    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.described, self.read = nn.Linear(4, 4).bfloat16(), nn.Linear(4, 4).bfloat16()
            self.described.weight.zero_()

        def helper(self, x):
            return [row @ self.read.weight for row in x]

        @torch.no_grad()
        def forward(self, x):
            if isinstance(self.described.weight, torch.Tensor):
                x = x.to(self.described.weight.dtype)
            return self.helper(self.described(x))

    report = accelerate(Parent(), context=context, keep_weights=False)
    assert (report.layers, list(report.skipped), report.freed_bytes) == (["described"], ["read"], 32)


READS = {
    "linear": lambda w, x: nn.functional.linear(x, w),
    "product": lambda w, x: x @ w.T,
    "slice": lambda w, x: w[3:7, ::2] * 2,
    "chunks": lambda w, x: torch.cat(w.chunk(2)[::-1]),
    "data": lambda w, x: w.data.sum(),
    "cast": lambda w, x: w.float(),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("weights", [None, "q8_0"])
def test_anything_may_read_a_freed_weight_and_nothing_may_write_it(context, weights, mode):
    layer, x = nn.Linear(32, 16).bfloat16(), torch.randn(3, 32).bfloat16()
    values = copy.deepcopy(layer.weight).detach()
    if weights:
        values = torch.from_numpy(tftune.dequantize(tftune.quantize(values.float(), weights), weights, 16, 32))
    assert accelerate(layer, context=context, weights=weights, keep_weights=False).freed_bytes > 0
    with mode():
        for read in READS.values():
            assert torch.equal(read(layer.weight, x), read(values.bfloat16(), x))
        for write in (lambda w: w.T[1].zero_(), lambda w: torch.neg(values.bfloat16(), out=w), lambda w: w.data.neg_()):
            with pytest.raises(RuntimeError, match="keep_weights=False"):
                write(layer.weight)
