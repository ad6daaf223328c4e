"""tftune.tune with builds, and over several runs."""

import dataclasses
import json
import math
import random
import threading

import pytest

import tftune

SPACE = {"x": range(1, 31), "y": range(1, 31)}
SMALL = {"x": [1, 9, 21], "y": [1, 9, 21]}


def bowl(config, x=21, y=9):
    return 10 + math.hypot(config["x"] - x, config["y"] - y)


class Kernel:
    def __init__(self, profile, cost=bowl):
        self.profile, self.cost = profile, cost

    def measure(self, config):
        self.measured.add((config["x"], config["y"]))
        return self.cost(config)

    def tune(self, space=SPACE, **options):
        self.measured = set()
        return tftune.tune(
            "k", space, measure=self.measure, **{"max_evaluations": 20, "output": self.profile} | options
        )


@pytest.fixture
def kernel(tmp_path):
    return Kernel(tmp_path / "profile.json")


@pytest.mark.parametrize("timing", ["measure", "run"])
def test_builds_run_side_by_side_once_each_and_never_during_a_sample(timing):
    together, building, built, overlaps = threading.Barrier(4, timeout=20), set(), [], []

    def build(config):
        building.add(config["x"])
        together.wait()
        built.append(config["x"])
        building.remove(config["x"])
        if config["x"] == 3:
            raise SyntaxError("no such tile")

    def sample(config):
        overlaps.append(bool(building) or config["x"] not in built or config["x"] == 3)
        return config["x"]

    result = tftune.tune("k", {"x": range(12, 0, -1)}, build=build, jobs=4, **{timing: sample})
    assert sorted(built) == list(range(1, 13)) and overlaps and not any(overlaps) and result.exhaustive
    assert [one.failure for one in result.history if one.failure] == ["the build failed: SyntaxError: no such tile"]
    assert result.building_seconds > 0 and result.measuring_seconds > 0 and "Building took" in result.summary()


def test_no_more_is_built_than_can_be_measured_and_one_job_stays_on_the_callers_thread():
    for jobs in (1, 8):
        threads = []
        result = tftune.tune(
            "k",
            SPACE,
            measure=bowl,
            build=lambda _, seen=threads: seen.append(threading.get_ident()),
            jobs=jobs,
            max_evaluations=20,
        )
        assert len(threads) == len(result.history) <= 20
        assert (set(threads) == {threading.get_ident()}) == (jobs == 1)


def test_ctrl_c_in_a_build_ends_the_search_and_jobs_need_a_build():
    def build(config):
        if config["x"] > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tftune.tune("k", SPACE, measure=bowl, build=build, jobs=3)
    with pytest.raises(ValueError, match="there is no build"):
        tftune.tune("k", SPACE, measure=bowl, jobs=3)


def test_setup_restores_what_a_kernel_changes_in_place():
    data, seen = [0], set()

    def run(_):
        seen.add(data[0])
        data[0] += 1

    tftune.tune("k", {"x": [1, 2]}, run=run, check=run, setup=lambda _: data.__setitem__(0, 0))
    assert seen == {0}


def test_a_second_search_goes_on_where_the_first_stopped(kernel):
    first = kernel.tune()
    before = kernel.measured
    second = kernel.tune()
    assert (first.remembered, second.remembered) == (0, len(first.history))
    assert second.history[: second.remembered] == first.history and len(second.history) > 30
    assert kernel.measured & before <= {(1, 1), (first.best["x"], first.best["y"])}
    assert second.cost <= first.cost


@pytest.mark.parametrize(
    "change", [{"fresh": True}, {"revision": 2}, {"source_hash": "a"}, {"shape": 8}, {"attributes": {"dtype": "f16"}}]
)
def test_another_problem_or_version_is_measured_anew(kernel, change):
    kernel.tune()
    assert kernel.tune(**change).remembered == 0


def test_without_an_output_or_with_another_nothing_is_shared(kernel, tmp_path):
    first = kernel.tune()
    assert kernel.tune(output=None).history[:15] == first.history[:15]
    assert kernel.tune(output=tmp_path / "other.json").history == first.history


def test_a_kernel_that_changed_under_the_same_revision_is_noticed(kernel):
    assert kernel.tune(SMALL).best == {"x": 21, "y": 9}
    kernel.cost = lambda config: bowl(config, 9, 21)
    result = kernel.tune(SMALL)
    assert (result.best, result.remembered) == ({"x": 9, "y": 21}, 0)


def test_costs_from_a_machine_that_has_drifted_are_rescaled(kernel):
    kernel.tune()
    kernel.cost = lambda config: 1.3 * bowl(config)
    result = kernel.tune()
    assert result.remembered > 0
    assert [one.cost for one in result.history] == pytest.approx([kernel.cost(one.config) for one in result.history])


def test_a_narrower_space_and_a_new_default_keep_what_still_applies(kernel):
    kernel.tune({"x": [1, 9, 21], "y": [1, 9]})
    result = kernel.tune({"x": [1, 9, 5], "y": [1, 9]}, default={"x": 5})
    assert (result.best, result.remembered, result.default_cost) == ({"x": 9, "y": 9}, 4, bowl({"x": 5, "y": 1}))


def fails(config):
    raise RuntimeError


@pytest.mark.parametrize("source_hash", ["", "same"])
@pytest.mark.parametrize("stage", ["measure", "build", "check"])
@pytest.mark.parametrize("default", [{}, {"x": 21, "y": 9}])
def test_a_config_that_failed_gets_another_chance(kernel, source_hash, stage, default):
    def broken(config):
        return bowl(config) if bowl(config) > 10 else fails(config)

    kernel.cost = broken if stage == "measure" else bowl
    options = {"source_hash": source_hash, "default": default}
    assert kernel.tune(SMALL, **options, **({} if stage == "measure" else {stage: broken})).cost > 10
    kernel.cost = bowl
    assert kernel.tune(SMALL, **options).cost == 10


@pytest.mark.parametrize("timing", ["measure", "run"])
def test_spare_budget_measures_again_what_no_hash_vouches_for(tmp_path, timing):
    for source_hash in ("", "same"):
        for _ in range(2):
            seen = set()
            callback = {timing: lambda config, seen=seen: seen.add(config["x"]) or 1}
            options = {"output": tmp_path / f"{source_hash}.json", "source_hash": source_hash, "under_load": True}
            result = tftune.tune("k", {"x": range(8)}, **callback, **options)
        # Real times may have drifted, and then nothing is remembered.
        assert len(seen) <= 4 if source_hash and result.remembered else len(seen) == 8


def test_an_edit_that_speeds_up_one_loser_is_found(kernel):
    kernel.tune(SMALL)
    kernel.cost = lambda config: 1 if config == {"x": 9, "y": 21} else bowl(config)
    assert kernel.tune(SMALL).best == {"x": 9, "y": 21}


def test_small_budgets_take_turns_at_what_is_remembered(kernel):
    kernel.tune(SMALL)
    again = set()
    for _ in range(4):
        kernel.tune(SMALL, max_evaluations=4)
        again |= kernel.measured
    assert len(again) == 9


def test_a_space_that_never_runs_out_still_returns_to_what_failed(kernel):
    kernel.cost = lambda config: bowl(config) if config == {"x": 1, "y": 1} else fails(config)
    failed = {(one.config["x"], one.config["y"]) for one in kernel.tune(source_hash="a").history if one.failure}
    kernel.cost = bowl
    retried = []
    for _ in range(3):
        kernel.tune(source_hash="a")
        retried.append(bool(kernel.measured & failed))
    assert retried == [False, False, True]


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_under_one_hash_a_changed_space_costs_only_what_is_new(kernel, noise):
    draw = random.Random(1).random
    kernel.cost = lambda config: bowl(config) * (1 + noise * draw())

    def measured(*values):
        kernel.tune({"x": values, "y": [9]}, source_hash="a", revision=len(values), max_evaluations=200)
        return {x for x, _ in kernel.measured}

    assert measured(1, 5, 9, 15, 30) == {1, 5, 9, 15, 30}
    assert measured(1, 5, 9, 15, 30, 21) == {1, 15, 21}
    assert measured(1, 9, 15, 30, 21) == measured(1, 5, 9, 15, 30, 21) == {1, 21}


def test_what_is_stored_was_checked_and_measured_in_this_run(kernel):
    kernel.tune(SMALL, source_hash="a")
    kernel.cost = lambda config: bowl(config) * (1.1 if config["x"] == 1 else 1.2)
    checked = []
    result = kernel.tune(SMALL, source_hash="a", check=checked.append)
    assert result.remembered == 9 and result.best in checked and {"x": 1, "y": 1} in checked
    assert (result.cost, result.default_cost) == pytest.approx((12, kernel.cost({"x": 1, "y": 1})))


def test_the_summary_has_a_speed_up_and_a_unit_for_times(kernel):
    assert "costs 10, and the default 31.5407: a speed-up of 3.15." in kernel.tune(SMALL).summary()
    timed = tftune.tune("k", {"x": [1]}, run=lambda _: None, under_load=True)
    for nanoseconds, text in ((12.34, "12.3 ns"), (475_500.1, "476 us"), (999_900, "1 ms"), (2.5e9, "2.5 s")):
        summary = dataclasses.replace(timed, cost=nanoseconds, default_cost=nanoseconds).summary()
        assert f"takes {text}, and the default {text}. " in summary


def test_a_new_shape_starts_from_its_neighbours_history_even_beyond_the_profiles_reach(kernel):
    kernel.tune(shape=64, max_evaluations=60)
    assert kernel.tune(shape=1024, max_evaluations=6).cost < 11.5


@pytest.fixture
def tune_with_killer(python, tmp_path):
    """Gives the best x of a search in a process of its own, or nothing if `killer` ended that in the given stage."""
    script = """if True:
        import os, sys, tftune
        deadly = lambda config: os._exit(0) if config["x"] == int(sys.argv[2]) else config["x"]
        callbacks = {"measure": lambda config: config["x"], sys.argv[3]: deadly}
        print(tftune.tune("k", {"x": [5, 4, 3, 2]}, output=sys.argv[1], **callbacks).best["x"])
    """
    return lambda killer, stage="measure": python("-c", script, tmp_path / "profile.json", killer, stage).strip()


@pytest.mark.parametrize(("killer", "stage", "best"), [(5, "measure", "2"), (2, "build", "3"), (2, "check", "3")])
def test_a_config_that_kills_the_process_costs_the_next_run_only_itself(tune_with_killer, killer, stage, best):
    assert [tune_with_killer(killer, stage) for _ in range(2)] == ["", best]


def test_a_config_that_was_blamed_for_a_kill_is_tried_again_ever_more_rarely(tune_with_killer, kernel):
    def best():
        return tftune.tune("k", {"x": [5, 4, 3, 2]}, measure=lambda config: config["x"], output=kernel.profile).best[
            "x"
        ]

    assert [tune_with_killer(2), best(), best(), tune_with_killer(2)] == ["", 3, 3, ""]
    assert [best() for _ in range(9)] == [3] * 8 + [2]


def test_a_history_without_standings_is_taken_up(kernel, tmp_path, monkeypatch):
    """As release 0.2.0 wrote it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tried = len(kernel.tune().history)
    (file,) = (tmp_path / "cache").glob("tftune/history/*/*")
    header, *events = file.read_text().splitlines()
    old = [{key: json.loads(event)[key] for key in ("tried", "cost", "fault", "reason")} for event in events]
    file.write_text("\n".join([header, *map(json.dumps, old), ""]))
    assert kernel.tune().remembered == tried


def test_a_damaged_history_or_no_cache_costs_only_time(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kernel.tune()
    (file,) = (tmp_path / "cache").glob("tftune/history/*/*")
    text = file.read_bytes()
    for damaged in (
        text[: len(text) // 2],
        text[:9],
        b"\xff[]\n7\n",
        text.replace(b'"cost"', b'"x"'),
        text + b"[]\n7\n",
    ):
        file.write_bytes(damaged)
        assert kernel.tune().cost < bowl({"x": 1, "y": 1})
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert kernel.tune().remembered == 0
