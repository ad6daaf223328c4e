import copy

import pytest
import torch
from torch.testing import assert_close

import tftune

PAIRS = [(tftune.torch.Adam, torch.optim.Adam), (tftune.torch.AdamW, torch.optim.AdamW)]


def parameters():
    torch.manual_seed(0)
    values = [
        torch.randn(300, 211),
        torch.randn(()),
        torch.randn(0, 3),
        torch.randn(4, 3, 5, 5).to(memory_format=torch.channels_last),
        torch.randn(9, 8)[:, ::2],
        torch.randn(17),
    ]
    return [torch.nn.Parameter(value) for value in values]


def make(kind, **options):
    all_of_them = parameters()
    groups = [{"params": all_of_them[:3]}, {"params": all_of_them[3:], "weight_decay": 0.3, "betas": (0.5, 0.7)}]
    return all_of_them, kind(groups, 0.05, **options)


def train(all_of_them, optimizer, steps, schedule=None):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for index, parameter in enumerate(all_of_them):
            missing = (step + index) % 4 == 0
            parameter.grad = None if missing else torch.randn(parameter.shape, generator=generator)
        optimizer.step()
        if schedule:
            schedule.step()


@pytest.mark.parametrize("options", [{}, {"maximize": True, "eps": 0.1}, {"amsgrad": True}])
@pytest.mark.parametrize("pair", PAIRS)
def test_groups_schedules_and_missing_gradients(pair, options):
    runs = [make(kind, **options) for kind in pair]
    for all_of_them, optimizer in runs:
        train(all_of_them, optimizer, range(9), torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12))
        all_of_them.append(torch.nn.Parameter(torch.ones(5)))
        optimizer.add_param_group({"params": all_of_them[-1], "lr": torch.tensor(0.2)})
        train(all_of_them, optimizer, range(9, 12))
    (ours, our_optimizer), (theirs, their_optimizer) = runs
    assert_close(ours, theirs)
    assert_close(our_optimizer.state_dict()["state"], their_optimizer.state_dict()["state"])
    assert our_optimizer.state_dict()["param_groups"] == their_optimizer.state_dict()["param_groups"]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_state_goes_to_pytorch_and_back(ours, theirs, tmp_path):
    expected, reference = make(theirs)
    train(expected, reference, range(9))
    all_of_them, optimizer = make(ours)
    train(all_of_them, optimizer, range(3))
    for kind, steps in ((theirs, range(3, 6)), (ours, range(6, 9))):
        torch.save(optimizer.state_dict(), tmp_path / "state")
        optimizer = kind([{"params": all_of_them[:3]}, {"params": all_of_them[3:]}])
        optimizer.load_state_dict(torch.load(tmp_path / "state"))
        train(all_of_them, optimizer, steps)
    assert_close(all_of_them, expected)


@pytest.mark.parametrize("option", ["capturable", "differentiable"])
def test_what_is_lacking_is_refused_wherever_it_is_set(option):
    refusal = pytest.raises(ValueError, match=f"lacks {option}")
    with refusal:
        make(tftune.torch.AdamW, **{option: True})
    all_of_them, optimizer = make(tftune.torch.AdamW)
    with refusal:
        optimizer.add_param_group({"params": [torch.ones(1)], option: True})
    with refusal:
        optimizer.load_state_dict(make(torch.optim.AdamW, **{option: True})[1].state_dict())
    optimizer.param_groups[1][option] = True
    with refusal:
        train(all_of_them, optimizer, [1])
    assert_close(all_of_them, parameters(), atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_refused_step_changes_nothing():
    good, double, sparse = torch.ones(4), torch.ones(4).double(), torch.ones(4)
    good.grad, double.grad, sparse.grad = torch.ones(4), torch.ones(4).double(), torch.ones(4).to_sparse()
    for other, error, message in [
        (double, TypeError, "float64"),
        (sparse, TypeError, "sparse"),
        (good, ValueError, "share memory"),
    ]:
        with pytest.raises(error, match=message):
            tftune.torch.Adam([good, other]).step()
    optimizer = tftune.torch.Adam([good])
    optimizer.state[good] = {"step": torch.tensor(1.0), "exp_avg": torch.ones(2), "exp_avg_sq": torch.ones(2)}
    with pytest.raises(ValueError, match="a moment of"):
        optimizer.step()
    assert good.tolist() == [1] * 4


def test_closures_hooks_copies_and_autograd():
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer, heard = tftune.torch.Adam([weight], lr=0.5, context=tftune.Context()), []
    optimizer.register_step_post_hook(lambda *_: heard.append(weight[0].item()))
    stale = weight.square().sum()
    assert optimizer.step(lambda: weight.sum().backward() or 7) == 7
    assert heard == [pytest.approx(0.5)]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()
    twin = copy.deepcopy(optimizer)
    (twin_weight,) = twin.param_groups[0]["params"]
    twin_weight.grad = weight.grad
    twin.step()
    assert twin_weight[0].item() == pytest.approx(0, abs=1e-5)


def test_a_parameter_may_be_its_own_gradient():
    weight = torch.nn.Parameter(torch.ones(40))
    weight.grad = weight.detach()
    tftune.torch.Adam([weight], lr=0.5).step()
    assert_close(weight, torch.full([40], 0.5))


def test_a_gradient_scaler_unscales():
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer, scaler = tftune.torch.Adam([weight], fused=True), torch.amp.GradScaler("cpu")
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert_close(optimizer.state[weight]["exp_avg"], torch.full([3], 0.1))


def short_and_long(dtype, **options):
    """Our optimizer on 16-bit parameters, and PyTorch's on fp32 copies of them."""
    short = [
        torch.nn.Parameter(torch.empty_strided(p.shape, p.stride(), dtype=dtype).copy_(p.detach()))
        for p in parameters()
    ]
    long = [torch.nn.Parameter(parameter.detach().float()) for parameter in short]
    reference = torch.optim.AdamW(long, 0.01, amsgrad=options.get("amsgrad", False))
    return short, tftune.torch.AdamW(short, 0.01, **options), long, reference


def give_gradients(step, short, long=()):
    torch.manual_seed(step)
    for parameter in short:
        parameter.grad = torch.randn(parameter.shape).to(parameter.dtype)
    for parameter, source in zip(long, short, strict=False):
        parameter.grad = source.grad.to(parameter.dtype, copy=True)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "max_grad_norm": 2.0}])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_follows_fp32(dtype, options):
    short, optimizer, long, reference = short_and_long(dtype, **options)
    for step in range(6):
        give_gradients(step, short, long)
        norm = torch.nn.utils.clip_grad_norm_(long, 2.0).item() if options else None
        reference.step()
        optimizer.step()
        assert optimizer.grad_norm == (norm and pytest.approx(norm, rel=1e-5))
    masters = [optimizer.state[parameter]["master_weight"] for parameter in short]
    assert_close(masters, long)
    assert_close(short, [master.to(dtype) for master in masters], atol=0, rtol=0)


def test_a_weight_that_is_changed_between_steps_is_not_overwritten_by_its_master():
    weight = torch.nn.Parameter(torch.ones(40, dtype=torch.bfloat16))
    weight.grad, optimizer = torch.ones_like(weight), tftune.torch.Adam([weight], lr=1e-4)
    optimizer.step()
    weight.data[3] = -2
    optimizer.step()
    assert weight[2:4].tolist() == [1, -2]
    assert optimizer.state[weight]["master_weight"][2:4].tolist() == pytest.approx([1 - 2e-4, -2 - 1e-4], abs=1e-6)


@pytest.mark.parametrize("master_weights", [True, False])
def test_a_16_bit_run_resumes_with_the_same_bits(master_weights):
    options = {"master_weights": master_weights, "amsgrad": True, "seed": 5}
    short, optimizer, *_ = short_and_long(torch.bfloat16, **options)
    give_gradients(0, short)
    optimizer.step()
    copied, twins = copy.deepcopy(optimizer), copy.deepcopy(short)
    loaded = tftune.torch.AdamW(twins, **options)
    loaded.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for one in (optimizer, copied, loaded):
        give_gradients(1, one.param_groups[0]["params"])
        one.step()
        assert_close(one.param_groups[0]["params"], short, atol=0, rtol=0)
        assert_close(one.state_dict()["state"], optimizer.state_dict()["state"], atol=0, rtol=0)
    assert optimizer.state[short[0]]["exp_avg"].dtype == (torch.float32 if master_weights else torch.bfloat16)


@pytest.mark.parametrize("master_weights", [True, False])
def test_16_bit_state_goes_to_pytorch_and_back(master_weights):
    short, optimizer, long, reference = short_and_long(torch.bfloat16, master_weights=master_weights)
    for step, kind in enumerate([None, torch.optim.AdamW, tftune.torch.AdamW]):
        if kind:
            state, optimizer = optimizer.state_dict(), kind(short)
            optimizer.load_state_dict(state)
        give_gradients(step, short, long)
        reference.step()
        optimizer.step()
    assert_close([one.float() for one in short], long, atol=1e-3, rtol=2**-6)
    assert_close(optimizer.state[short[0]]["exp_avg"], reference.state[long[0]]["exp_avg"], atol=5e-3, rtol=2**-6)
    assert optimizer.state[short[0]]["step"] == 3


def test_all_in_bf16_keeps_small_updates_on_any_number_of_threads():
    def trained(kind, threads, **options):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        weight = torch.nn.Parameter(torch.ones(100_000, dtype=torch.bfloat16))
        weight.grad, optimizer = torch.ones_like(weight), kind([weight], lr=1e-4, **options)
        for _ in range(30):
            optimizer.step()
        torch.set_num_threads(before)
        return weight.detach().float()

    assert trained(torch.optim.Adam, 1).mean() == 1
    ours = trained(tftune.torch.Adam, 1, master_weights=False)
    assert ours.mean().item() == pytest.approx(1 - 30e-4, abs=5e-5)
    assert torch.equal(ours, trained(tftune.torch.Adam, 2, master_weights=False))
    assert not torch.equal(ours, trained(tftune.torch.Adam, 1, master_weights=False, seed=1))


def test_a_step_with_a_gradient_that_is_not_finite_is_skipped_aloud():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad, optimizer = torch.tensor([1, torch.nan, 1]), tftune.torch.Adam([weight], max_grad_norm=torch.inf)
    with pytest.warns(RuntimeWarning, match="skipped a step"):
        optimizer.step()
    assert (weight.tolist(), optimizer.state[weight]["step"]) == ([1, 1, 1], 0)


def test_a_gradient_scaler_works_with_fp16_weights():
    weight = torch.nn.Parameter(torch.ones(3, dtype=torch.float16))
    optimizer, scaler = tftune.torch.Adam([weight]), torch.amp.GradScaler("cpu")
    for _ in range(2):  # The first scale, 65536, overflows.
        optimizer.zero_grad()
        scaler.scale(weight.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert optimizer.state[weight]["step"] == 1
    assert_close(optimizer.state[weight]["exp_avg"], torch.full([3], 0.1))
    with pytest.raises(TypeError, match="master_weights=True for float16"):
        tftune.torch.Adam([weight], master_weights=False).step()
