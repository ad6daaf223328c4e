"""tftune.tune with builds, and over several runs."""

import math
import threading

import pytest

import tftune

SPACE = {"x": range(1, 31), "y": range(1, 31)}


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


@pytest.mark.parametrize("change", [{"fresh": True}, {"revision": 2}, {"shape": 8}, {"attributes": {"dtype": "f16"}}])
def test_another_problem_or_version_is_measured_anew(kernel, change):
    kernel.tune()
    assert kernel.tune(**change).remembered == 0


def test_without_an_output_or_with_another_nothing_is_shared(kernel, tmp_path):
    first = kernel.tune()
    assert kernel.tune(output=None).history[:15] == first.history[:15]
    assert kernel.tune(output=tmp_path / "other.json").history == first.history


def test_a_kernel_that_changed_under_the_same_revision_is_noticed(kernel):
    small = {"x": [1, 9, 21], "y": [1, 9, 21]}
    assert kernel.tune(small).best == {"x": 21, "y": 9}
    kernel.cost = lambda config: bowl(config, 9, 21)
    result = kernel.tune(small)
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


def test_a_config_that_failed_gets_another_chance_once_nothing_else_is_left(kernel):
    small = {"x": [1, 21], "y": [1, 9]}
    kernel.cost = lambda config: bowl(config) if bowl(config) > 10 else 1 / 0
    assert kernel.tune(small).cost > 10
    kernel.cost = bowl
    assert kernel.tune(small).cost == 10


def test_a_new_shape_starts_from_its_neighbours_history_even_beyond_the_profiles_reach(kernel):
    kernel.tune(shape=64, max_evaluations=60)
    assert kernel.tune(shape=1024, max_evaluations=6).cost < 11.5


def test_a_config_that_kills_the_process_costs_the_next_run_only_itself(python, tmp_path):
    script = """if True:
        import os, sys, tftune
        measure = lambda config: os._exit(0) if config["x"] == int(sys.argv[2]) else config["x"]
        print(tftune.tune("k", {"x": [5, 4, 3, 2]}, measure=measure, output=sys.argv[1]).best["x"])
    """
    for killer, best in ((2, "3"), (5, "2")):
        printed = [python("-c", script, tmp_path / f"{killer}.json", killer).strip() for _ in range(3)]
        assert printed == ["", best, best]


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
