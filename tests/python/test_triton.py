"""tftune.triton.autotune, in Triton's interpreter or on a GPU. Most tests give it a clock that is made up."""

import json
import math
import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tftune

pytestmark = [pytest.mark.usefixtures("profile"), pytest.mark.filterwarnings("error:autotune")]

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
BLOCKS = [16, 32, 64, 128]
CONFIGS = [triton.Config({"BLOCK": block}) for block in BLOCKS]


@triton.jit
def axpy(x, y, out, n, BLOCK: tl.constexpr, SKIPS: tl.constexpr = 0):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < (n - 1 if BLOCK == SKIPS else n)
    tl.store(out + index, 2 * tl.load(x + index, inside) + tl.load(y + index, inside), inside)


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + index, index < n, 0)))


@triton.jit
def partial_sums(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + index, index < n, 0)))


@triton.jit
def reverse(x, out, n, BLOCK: tl.constexpr):
    """With a block of 64, it is wrong from the fourth block on."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = tl.where((BLOCK == 64) & (index >= 192), index, n - 1 - index)
    tl.store(out + index, tl.load(x + source, index < n), index < n)


@triton.jit
def scribble(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(x + index, index < n), index < n)
    tl.store(x + index, 0, (index < n) & (BLOCK == 64))


@triton.jit
def nothing(x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 0)


class Clock:
    """A block of 64 is the fastest, and 128 the next."""

    def __init__(self):
        self.blocks, self.timed = [], 0

    def grid(self, meta):
        self.blocks.append(meta["BLOCK"])
        return (triton.cdiv(meta["n"], meta["BLOCK"]),)

    def __call__(self, call, quantiles):
        call()
        self.timed += 1
        return [{64: 1, 128: 2}.get(self.blocks[-1], 3 + 1 / self.blocks[-1])] * len(quantiles)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def tuned(clock):
    def decorate(kernel=axpy, **options):
        usual = {"key": ["n"], "do_bench": clock, "jobs": 2} | ({} if "space" in options else {"configs": CONFIGS})
        return tftune.triton.autotune(**usual | options)(kernel)

    return decorate


def vectors(n=200, dtype=torch.float32):
    return torch.randn(3, n, generator=torch.Generator().manual_seed(n)).to(DEVICE, dtype).unbind()


def run_axpy(kernel, clock, n=200, dtype=torch.float32, **keywords):
    x, y, out = (vector.clone() for vector in vectors(n, dtype))
    kernel[clock.grid](x, y, out, n, **keywords)
    torch.testing.assert_close(out, 2 * x + y)
    return clock.blocks[-1]


def entries(profile):
    return json.loads(profile.read_text())["devices"][0]["entries"]


def test_the_first_launch_tunes_and_later_ones_and_other_processes_do_not(tuned, clock, profile):
    kernel = tuned()
    assert run_axpy(kernel, clock) == kernel.best_config.kwargs["BLOCK"] == 64 and kernel.result.exhaustive
    launches = len(clock.blocks)
    assert run_axpy(kernel, clock) == run_axpy(tuned(), clock) == 64 and len(clock.blocks) == launches + 2
    (entry,) = entries(profile)
    assert (entry["problem"]["op"], entry["problem"]["shape"]) == ("user:axpy", {"n": 200})
    assert entry["problem"]["attributes"]["dtypes"] == "f32+f32+f32" and "unchecked" not in entry["evidence"]


def test_each_size_type_and_mode_has_an_entry_of_its_own(tuned, clock, profile):
    kernel = tuned(key=["n", "SKIPS"])
    for options in ({}, {"n": 100}, {"dtype": torch.float16}, {"SKIPS": False}):
        run_axpy(kernel, clock, **options)
    assert len(entries(profile)) == 4


def test_in_production_it_looks_up_the_nearest_entry_and_says_when_there_is_none(tuned, clock, monkeypatch, profile):
    run_axpy(tuned(), clock)
    monkeypatch.setenv("TFTUNE_AUTOTUNE", " Off")
    stored, clock.timed, kernel = profile.read_text(), 0, tuned()
    assert run_axpy(kernel, clock, 333) == 64
    launches = len(clock.blocks)
    assert run_axpy(kernel, clock, 333) == 64 and len(clock.blocks) == launches + 1
    with pytest.warns(tftune.ProfileWarning, match="untuned") as caught:
        assert run_axpy(kernel, clock, 20) == run_axpy(kernel, clock, 21) == 16
    assert [one.category for one in caught].count(tftune.ProfileWarning) == 1
    assert clock.timed == 0 and profile.read_text() == stored
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "never")
    with pytest.raises(ValueError, match="off, new or all"):
        run_axpy(kernel, clock, 22)


def test_new_configs_are_tried_and_all_goes_on_with_a_search_that_was_cut_short(tuned, clock, monkeypatch):
    assert run_axpy(tuned(configs=CONFIGS[:2]), clock) == 32
    assert run_axpy(tuned(), clock) == 64
    monkeypatch.setenv("TFTUNE_PROFILE", os.environ["TFTUNE_PROFILE"] + ".other")
    options = {"space": {"BLOCK": BLOCKS, "num_warps": [1, 2, 4]}, "max_evaluations": 6}
    run_axpy(first := tuned(**options), clock)
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "all")
    run_axpy(second := tuned(**options), clock)
    assert len(second.result.history) > second.result.remembered == len(first.result.history)


def test_a_fast_config_that_skips_the_tail_loses_even_if_the_answer_was_there_already(tuned, clock):
    x, y, _ = (vector.clone() for vector in vectors())
    with pytest.warns(UserWarning, match="`out` differed"):
        tuned()[clock.grid](x, y, 2 * x + y, 200, SKIPS=64)
    assert clock.blocks[-1] == 128


@pytest.mark.parametrize("restore", [None, ["out"]])
def test_a_kernel_that_works_in_place_on_views_of_one_buffer_runs_once(tuned, clock, restore):
    x, y, rest = vectors(203)
    expected, untouched = 2 * x[3:] + y[3:], (x.clone(), y[:3].clone(), rest.clone())
    tuned(restore_value=restore)[clock.grid](x[3:], y[3:], y[3:], n=200)
    torch.testing.assert_close(y[3:], expected)
    assert clock.blocks[-1] == 64 and all(map(torch.equal, (x, y[:3], rest), untouched))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_sums_in_another_order_pass_and_an_accumulator_gets_one_calls_worth(tuned, clock, dtype):
    x, out = (100 * vectors()[0]).to(dtype), torch.zeros(1, dtype=dtype, device=DEVICE)
    tuned(total, reset_to_zero=["out"])[clock.grid](x, out, 200)
    assert out.item() == pytest.approx(x.sum().item(), rel=1e-4) and clock.blocks[-1] == 64


def test_an_output_that_depends_on_the_config_needs_a_tolerance_and_is_then_unchecked(tuned, clock, profile):
    x, out, _ = (vector.clone() for vector in vectors())
    with pytest.warns(UserWarning, match="tolerance={'out': math.inf}"):
        tuned(partial_sums, profile=profile.with_name("strict.json"))[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 16
    tuned(partial_sums, tolerance={"out": math.inf})[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 64 and entries(profile)[0]["evidence"]["unchecked"]


def test_a_kernel_without_outputs_keeps_its_default_unless_no_check_is_wanted(tuned, clock, profile):
    kernel = tuned(nothing)
    with pytest.warns(tftune.ProfileWarning, match="no other could be checked"):
        for _ in range(5):
            clock.blocks.clear()
            kernel[clock.grid](vectors()[0], 200)
    assert clock.blocks == [16] and not profile.exists()
    tuned(nothing, tolerance=math.inf)[clock.grid](vectors()[0], 200)
    assert clock.blocks[-1] == 64


@pytest.mark.parametrize("fill", [0, 1, math.nan])
def test_a_warm_up_on_blank_tensors_does_not_let_a_wrong_config_win(tuned, clock, fill):
    x, out = torch.full((200,), float(fill), device=DEVICE), torch.zeros(200, device=DEVICE)
    with pytest.warns(UserWarning, match="`out` differed"):
        tuned(reverse)[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 128
    torch.testing.assert_close(out, torch.full_like(x, fill), equal_nan=True)


@pytest.mark.parametrize(("dtype", "pool"), [(torch.int32, 200), (torch.float32, 1 << 17)])
def test_zeros_that_cannot_be_replaced_put_tuning_off_until_data_comes(tuned, clock, profile, dtype, pool):
    kernel, x, out = tuned(reverse), *(torch.zeros(pool, dtype=dtype, device=DEVICE)[:200] for _ in range(2))
    with pytest.warns(tftune.ProfileWarning, match="on this data"):
        kernel[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 16 and not profile.exists()
    with pytest.warns(UserWarning, match="`out` differed"):
        kernel[clock.grid](x.copy_(torch.arange(200)), out, 200)
    assert clock.blocks[-1] == 128 and torch.equal(out, x.flip(0))


def test_another_sizes_config_runs_only_if_it_is_right_at_this_one(tuned, clock, monkeypatch):
    x, out, _ = (vector.clone() for vector in vectors())
    tuned(reverse)[clock.grid](x[:150], out[:150], 150)
    assert clock.blocks[-1] == 64
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "off")
    with pytest.warns(tftune.ProfileWarning, match="another `out`"):
        tuned(reverse)[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 16 and torch.equal(out, x.flip(0))


@pytest.mark.parametrize(("failing", "warning", "best"), [("clone", "differed", 128), ("isfinite", "no room", 16)])
def test_short_of_memory_it_checks_on_the_host_or_else_keeps_the_default(tuned, clock, failing, warning, best):
    x, out, _ = (vector.clone() for vector in vectors())
    no_room = mock.patch.object(torch.Tensor, failing, side_effect=torch.OutOfMemoryError)
    with no_room, pytest.warns(UserWarning, match=warning):
        tuned(reverse)[clock.grid](x, out, 200)
    assert clock.blocks[-1] == best and torch.equal(out, x.flip(0))


def test_of_a_large_pool_only_what_the_views_span_is_copied_and_inputs_are_only_read(tuned, clock):
    pool, clone, copied = torch.ones(1 << 20, device=DEVICE), torch.Tensor.clone, []
    x, y, out = pool[:200], pool[5000:5200].copy_(vectors()[0]), pool[-200:]

    def grid(meta):
        assert torch.equal(y, vectors()[0]) and x.eq(1).all()
        return clock.grid(meta)

    with mock.patch.object(torch.Tensor, "clone", lambda self: copied.append(self.nbytes) or clone(self)):
        tuned()[grid](x, y, out, 200)
    assert clock.blocks[-1] == 64 and max(copied) == 800


def test_a_config_that_writes_to_an_input_loses(tuned, clock):
    x, out, _ = (vector.clone() for vector in vectors())
    with pytest.warns(UserWarning, match="`x` differed"):
        tuned(scribble)[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 128 and torch.equal(x, vectors()[0])


def test_a_stored_config_is_checked_against_the_default_and_not_against_itself(tuned, clock, monkeypatch):
    x, out, _ = (vector.clone() for vector in vectors())
    tuned(reverse, key=[])[clock.grid](x[:150], out[:150], 150)
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "all")
    with pytest.warns(UserWarning, match="`out` differed"):
        tuned(reverse, key=[])[clock.grid](x, out, 200)
    assert clock.blocks[-1] == 128


def test_each_list_of_configs_has_an_entry_and_a_longer_one_times_little_again(tuned, clock, profile):
    lists = [[triton.Config({"BLOCK": block}) for block in (16, 8, 32, 256, 128, *more)] for more in ([], [64])]
    assert run_axpy(tuned(configs=lists[0]), clock) == 128
    clock.blocks.clear()
    assert run_axpy(tuned(configs=lists[1]), clock) == 64 and set(clock.blocks) == {16, 64, 128}
    clock.timed = 0
    assert [run_axpy(tuned(configs=configs), clock) for configs in lists] == [128, 64]
    assert clock.timed == 0 and len(entries(profile)) == 2


def test_it_tells_of_a_search_as_triton_does(tuned, clock, monkeypatch, capsys):
    monkeypatch.setenv("TRITON_PRINT_AUTOTUNING", "1")
    run_axpy(kernel := tuned(), clock)
    printed = capsys.readouterr().out
    assert printed.count("Autotuning kernel axpy with config") == 4 and "best config selected: BLOCK: 64," in printed
    assert kernel.configs_timings[CONFIGS[3]][0] == pytest.approx(2)
    run_axpy(tuned(), clock)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("restore", [None, ["out"]])
def test_ctrl_c_leaves_the_callers_tensors_alone(tuned, clock, profile, restore):
    def interrupted(call, quantiles):
        call()
        raise KeyboardInterrupt

    x, y, _ = vectors()
    with pytest.raises(KeyboardInterrupt):
        tuned(do_bench=interrupted, restore_value=restore)[clock.grid](x, y, y, 200)
    assert torch.equal(y, vectors()[1]) and not profile.exists()


def not_64(configs, named_args, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] != 64 and named_args["n"] == 200]


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({"prune_configs_by": {"early_config_prune": not_64}}, 128),
        ({"prune_configs_by": {"perf_model": lambda BLOCK, num_warps, **_: BLOCK / num_warps**2, "top_k": 2}}, 32),
        ({"constraint": lambda meta: meta["BLOCK"] * 4 <= meta["n"]}, 32),
    ],
)
@pytest.mark.parametrize("space", [{}, {"space": {"BLOCK": BLOCKS, "num_warps": [2, 4]}}])
def test_pruning_and_constraints_hold_for_lists_and_spaces(tuned, clock, options, best, space):
    assert run_axpy(tuned(**options | space), clock) == best and 64 not in clock.blocks


def test_hooks_and_heuristics_see_the_arguments_and_the_config(tuned, clock):
    seen = {"config": [], "pre": [], "post": []}
    configs = [triton.Config({"BLOCK": block}, pre_hook=seen["config"].append) for block in BLOCKS]
    kernel = tuned(
        triton.heuristics({"SKIPS": lambda meta: meta["BLOCK"] + 1})(axpy),
        configs=configs,
        pre_hook=lambda meta, reset_only=False: seen["pre"].append(meta),
        post_hook=lambda meta, exception: seen["post"].append(meta),
    )
    assert run_axpy(kernel, clock) == 64
    assert len(seen["config"]) == len(clock.blocks) == len(seen["post"]) + 1
    assert all({meta["BLOCK"] for meta in metas if meta["n"] == 200} == set(BLOCKS) for metas in seen.values())


def test_a_few_configs_that_differ_in_many_settings_are_all_tried(tuned, clock, profile):
    def config(index):
        settings = {"BLOCK": BLOCKS[index % 4], "SKIPS": 1000 + index}
        return triton.Config(settings, num_stages=1 + index, maxnreg=100 + index, num_warps=2 ** (index % 3))

    kernel = tuned(configs=[config(index) for index in range(24)])
    assert run_axpy(kernel, clock) == 64 and len(kernel.result.history) == 24
    assert run_axpy(tuned(configs=kernel.configs), clock) == 64 and list(entries(profile)[0]["config"]) == ["config"]


def test_it_times_a_kernel_itself(tuned, clock):
    kernel = tuned(do_bench=None, budget="30s")
    assert run_axpy(kernel, clock) in BLOCKS and kernel.result.cost > 0


def test_a_budget_that_reaches_only_the_default_is_not_passed_off_as_tuning(tuned, clock):
    with pytest.warns(UserWarning, match="only for the default"):
        assert run_axpy(tuned(do_bench=None, budget=1e-6), clock) == 16


def test_the_sources_hash_follows_code_and_callees_but_not_comments_or_position(tmp_path, clock, profile):
    source = """
import tftune, triton, triton.language as tl
FACTOR = tl.constexpr(2)
@triton.jit
def scaled(x):
    return x * FACTOR
@triton.jit
def kernel(x, n, BLOCK: tl.constexpr):
    tl.store(x, scaled(tl.load(x)))
"""
    edits = [
        ("", ""),
        ("@triton.jit\ndef k", "# Moved.\n\n@triton.jit\ndef k"),
        ("(2)", "(3)"),
        ("x * FACTOR", "x + FACTOR"),
    ]
    counts = []
    for index, edit in enumerate(edits):
        (file := tmp_path / f"kernel{index}.py").write_text(source.replace(*edit))
        kernel = runpy.run_path(str(file))["kernel"]
        tuner = tftune.triton.autotune(CONFIGS[:2], ["n"], do_bench=clock, jobs=1)(kernel)
        tuner[clock.grid](torch.ones(1, device=DEVICE), 1)
        counts.append(len(entries(profile)))
    assert counts == [1, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of configs and space"),
        ({"configs": CONFIGS, "default": {"BLOCK": 16}}, "the first is the default"),
        ({"configs": CONFIGS, "max_evaluations": 0}, "max_evaluations"),
        ({"space": {"BLOCK": 16}}, "a list of values"),
        ({"space": {"BLOCK": [16]}, "default": {"BLOCK": 8}}, "must be one of [16]"),
        ({"configs": CONFIGS, "budget": "soon"}, "budget must be a time"),
        ({"space": {name: range(99) for name in "abc"}, "prune_configs_by": {"top_k": 1}}, "past the limit"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        tftune.triton.autotune(**options)


def test_real_compilers_in_other_processes_and_a_gpus_clock(python, fake_cuda, profile, tmp_path):
    environment = fake_cuda | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    printed = json.loads(python(Path(__file__).with_name("triton_on_fake_gpu.py"), **environment))
    assert (printed["best"], printed["ns"], printed["library"], printed["compiled_here"]) == (256, 1000, 256, 0)
    assert printed["untuned"] == [64, 64] and printed["counts"]["untuned"] == 2
    assert "CompileTimeAssertionFailure" in printed["failures"]["32"]
    assert "PTXASError" in printed["failures"]["2048"] and "'not'" in printed["failures"]["2048"]
    assert "did not finish" in printed["failures"]["1024"]
    assert "crashed" in printed["failures"]["512"] and printed["children"] == 0
    device = json.loads(profile.read_text())["devices"][0]
    assert (device["hardware"]["name"], device["entries"][0]["problem"]["cache"]) == ("NVIDIA H100 80GB HBM3", "cold")


def test_what_pytorchs_compiler_gets(python, fake_cuda, tmp_path):
    script = Path(__file__).with_name("triton_traced.py")
    printed = json.loads(python(script, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path), **fake_cuda))
    assert printed == {
        "in place": [[64, 128, 256], ["x"]],
        "apart": [[64, 128, 256], []],
        "aliased": [[64, 128, 256], ["out"]],
        "constrained": [[128, 256], ["x"]],
        "constrained, larger": [[256], ["x"]],
        "pruned": [[128, 256], ["x"]],
        "with heuristics": [[64, 128, 256], ["x"]],
        "space": [[256], ["x"]],
        "address table": [[64], []],
        "triton's own": [[64, 128, 256], []],
        "stored": [[256], []],
        "a library's": [[256], []],
        "a library's, at another size": [[128, 256], []],
        "counts": {"looked up": 2, "left to Inductor": 1},
    }


def test_it_can_take_the_place_of_tritons_decorator(monkeypatch):
    monkeypatch.setattr(triton, "autotune", lambda configs, key, **more: tftune.triton.autotune(configs, key, **more))

    @triton.autotune([triton.Config({"VALUE": 3})], [], pre_hook=lambda named, reset_only=False: None)
    @triton.jit
    def fill(x, VALUE: tl.constexpr):
        tl.store(x, VALUE)

    fill[(1,)](x := torch.zeros(1, device=DEVICE))
    assert x.item() == 3
