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


@pytest.mark.parametrize("options", [{}, {"maximize": True, "eps": 0.1}])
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


@pytest.mark.parametrize("option", ["amsgrad", "capturable", "differentiable"])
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


def test_a_gradient_scaler_unscales():
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer, scaler = tftune.torch.Adam([weight], fused=True), torch.amp.GradScaler("cpu")
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert_close(optimizer.state[weight]["exp_avg"], torch.full([3], 0.1))
