import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tftune
from tftune._tuning import seconds_in

SPACE = {"tile": [8, 16, 32, 64], "unroll": range(1, 5)}


def cost(config):
    return 1 + abs(config["tile"] - 32) + abs(config["unroll"] - 3)


def test_the_best_legal_config_wins():
    heard = []
    result = tftune.tune(
        "k", SPACE, measure=cost, constraint=lambda c: c["unroll"] != 3 and c["unroll"] != 4, on_evaluation=heard.append
    )
    assert result.best == {"tile": 32, "unroll": 2}
    assert (result.cost, result.default_cost, result.exhaustive) == (2, 27, True)
    assert len(result.history) == len(heard) == len(json.loads(result.to_t4())["results"]) == 8


def test_a_seed_repeats_a_search_within_its_evaluations():
    def search():
        calls = []
        space = {name: range(20) for name in "abcd"}
        tftune.tune("k", space, measure=lambda c: calls.append(c) or 1 + sum(c.values()), max_evaluations=30, seed=7)
        return calls

    assert search() == search()
    assert len(search()) <= 30


def test_failures_and_wrong_results_cost_one_config():
    def measure(config):
        if config["unroll"] == 3:
            raise RuntimeError("out of registers")
        return float("nan") if config["unroll"] == 2 else np.float32(cost(config))

    result = tftune.tune("k", SPACE, measure=measure, check=lambda c: np.bool_(c["tile"] != 32))
    assert result.best == {"tile": 16, "unroll": 4}
    assert any("RuntimeError: out of registers" in (tried.failure or "") for tried in result.history)


def test_a_check_may_be_an_assertion():
    result = tftune.tune("k", SPACE, measure=cost, check=lambda c: np.testing.assert_array_less(c["tile"], 32))
    assert result.best == {"tile": 16, "unroll": 3}


def test_where_nothing_works_the_first_traceback_is_the_cause():
    with pytest.raises(ValueError, match="KeyError") as raised:
        tftune.tune("k", SPACE, measure=lambda config: config["tiel"])
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_fault_in_the_constraint_ends_the_search():
    with pytest.raises(ZeroDivisionError):
        tftune.tune("k", SPACE, measure=cost, constraint=lambda config: 1 / 0)


def test_run_is_timed():
    result = tftune.tune("k", {"milliseconds": [20, 1, 40]}, run=lambda c: time.sleep(c["milliseconds"] / 1000))
    assert result.best == {"milliseconds": 1}
    assert result.cost >= 1e6


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel does not count waiting for a CPU")
def test_a_disturbed_result_is_stored_only_under_load(tmp_path, monkeypatch, request):
    monkeypatch.delenv("TFTUNE_UNDER_LOAD")
    cpus = os.sched_getaffinity(0)
    request.addfinalizer(lambda: os.sched_setaffinity(0, cpus))
    os.sched_setaffinity(0, {min(cpus)})
    for _ in range(2):
        loop = subprocess.Popen(["sh", "-c", "while :; do :; done"])
        request.addfinalizer(loop.wait)
        request.addfinalizer(loop.kill)
    profile = tmp_path / "profile.json"
    arguments = {"run": lambda _: sum(range(10**6)), "budget": 2, "output": profile, "threads": 1}
    with pytest.warns(UserWarning, match="not stored.*disturbed"):
        tftune.tune("k", {"a": [1, 2]}, **arguments)
    assert not profile.exists()
    assert "of the time" in tftune.tune("k", {"a": [1, 2]}, under_load=True, **arguments).disturbance
    assert profile.exists()


@pytest.mark.parametrize("callback", ["measure", "run", "check", "constraint"])
def test_ctrl_c_ends_the_search_and_stores_nothing(tmp_path, callback):
    calls = []

    def interrupted(_):
        calls.append(os.kill(os.getpid(), signal.SIGINT))
        time.sleep(30)

    callbacks = ({} if callback == "run" else {"measure": cost}) | {callback: interrupted}
    with pytest.raises(KeyboardInterrupt):
        tftune.tune("k", SPACE, output=tmp_path / "p.json", **callbacks)
    assert len(calls) <= 1
    assert not (tmp_path / "p.json").exists()


def test_lookup_reads_what_was_stored(tmp_path):
    profile = tmp_path / "p.json"
    best = tftune.tune("k", SPACE, measure=cost, shape={"m": 64, "dims": (8, 8)}, revision=2, output=profile).best
    context = tftune.Context(profile, strict=True)
    for m, source, expected in [(64, "exact", best), (80, "nearest", best), (1 << 20, "default", {})]:
        choice = context.lookup("k", {"m": m, "dims": (8, 8)}, revision=2)
        assert (choice, choice.source) == (expected, source)
    shape = {"m": 64, "dims": (8, 8)}
    assert [context.lookup("k", shape, revision=number).stale for number in (2, 3)] == [None, "revision"]
    assert context.lookup("k", shape).unchecked and not context.lookup("other", shape).unchecked
    narrow = tftune.Context(profile).lookup(
        "k", {**shape, "m": 80}, space=SPACE, default={"tile": 16}, constraint=lambda c: c["tile"] < 32
    )
    assert narrow == {"tile": 16, "unroll": 1}
    assert context.lookup("other", shape) == {}


@pytest.mark.parametrize(
    "value", [True, None, 0.5, -3, 2**70, (4, 8), "Fast", "16", "True", "'a'", "", " a", "a,b=c", "é"]
)
def test_values_keep_their_types(tmp_path, value):
    def same(config):
        return type(config["Knob"]) is type(value) and config["Knob"] == value

    profile = tmp_path / "p.json"
    result = tftune.tune(
        "k", {"Knob": [16, value]}, measure=lambda c: 1 if same(c) else 9, shape=(3, 4), output=profile
    )
    assert same(result.best)
    assert same(tftune.Context(profile, strict=True).lookup("k", np.ones((3, 4)).shape))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"space": {"tile": 8}}, TypeError, "list of values"),
        ({"space": {"tile": "fast"}}, TypeError, "list of values"),
        ({"space": {"tile": []}}, ValueError, "tile"),
        ({"space": {"tile": [len]}}, TypeError, "takes finite numbers"),
        ({"space": [8]}, TypeError, "must be a dict"),
        ({"measure": None}, ValueError, "measure"),
        ({"measure": 3}, TypeError, "must be callable"),
        ({"measure": print}, ValueError, "must return a number"),
        ({"max_evaluations": 0}, ValueError, "max_evaluations"),
        ({"budget": float("nan")}, ValueError, "budget"),
        ({"budget": "5 days"}, ValueError, '"30s"'),
        ({"budget": "0s"}, ValueError, "above zero"),
        ({"budget": [5]}, TypeError, '"30s"'),
        ({"shape": {"M": 4, "m": 8}}, ValueError, "more than their case"),
        ({"shape": {"": 4}}, ValueError, "has no name"),
        ({"shape": {"dtype": "f16"}}, TypeError, "got 'f16'.*in the kernel's name"),
        ({"shape": "m=4"}, TypeError, "got 'm=4'.*holds sizes"),
        ({"shape": {"n": 1.5}}, TypeError, "shape: n must be an integer"),
    ],
)
def test_bad_requests(arguments, error, message):
    with pytest.raises(error, match=message):
        tftune.tune("k", **{"space": SPACE, "measure": cost} | arguments)


@pytest.mark.parametrize(("budget", "seconds"), [("5s", 5), ("500ms", 0.5), (" 1.5 MIN", 90), ("2", 2), (3, 3)])
def test_a_budget_may_have_a_unit(budget, seconds):
    assert seconds_in(budget) == seconds
    assert tftune.tune("k", SPACE, measure=cost, budget=budget).history


def test_the_names_of_dimensions_may_have_any_case(ctx, tmp_path):
    tftune.tune("k", SPACE, measure=cost, shape={"M": 4}, output=tmp_path / "p.json")
    for shape in ({"M": 4}, {"m": 4}):
        assert tftune.Context(tmp_path / "p.json").lookup("k", shape).source == "exact"
    assert ctx.choose("gemm", {"M": 4, "N": 8, "K": 8}) == ctx.choose("gemm", {"m": 4, "n": 8, "k": 8})


def test_a_type_in_a_shape_is_told_where_to_go(ctx):
    with pytest.raises(TypeError, match="in the kernel's name"):
        ctx.lookup("k", {"dtype": np.float16})
    with pytest.raises(TypeError, match="an argument of its own"):
        ctx.choose("binary", {"n": 4, "dtype": "f64"})


def test_the_numba_example(python, tmp_path):
    example = Path(__file__).parents[2] / "examples/tune_numba.py"
    assert "(exact)" in python(example, tmp_path / "p.json")
