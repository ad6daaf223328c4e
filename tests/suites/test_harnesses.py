"""The gate on suites of the real frameworks. Times are made up, or differ by far more than any noise."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, CommandTest

HERE = Path(__file__).parent
PYTEST = f"{shlex.quote(sys.executable)} -B -m pytest"

PYTHON_SUITE = """
import itertools, os, time, pytest
changed = "CHANGED" in os.environ

def fixed(seconds):
    return pytest.mark.benchmark(timer=itertools.count(0, seconds).__next__)

@pytest.mark.parametrize("text", ["a b", "a b c::[d]"])
@fixed(0.01)
def test_same(benchmark, text): benchmark(str)

def test_crashes(benchmark): benchmark(lambda: changed and os._exit(9))

@fixed(0.0185 if changed else 0.01)
def test_slower(benchmark): benchmark(str)

def test_fails(benchmark): assert benchmark(bool, changed) is False

@pytest.mark.skip("no GPU")
def test_skipped(benchmark): benchmark(str)

@pytest.mark.skipif(changed, reason="too slow")
def test_dropped(benchmark): benchmark(str)

def test_forgets(benchmark): pass

def test_is_no_benchmark(): assert False

def test_busy(benchmark): benchmark(sum, range(40000 if changed else 10000))

def test_sleeps(benchmark): benchmark(lambda: (sum(range(10000)), changed and time.sleep(0.003)))
"""

CODSPEED_SUITE = """
import os, pytest
work = range(100000 if "CHANGED" in os.environ else 10000)

def test_call(benchmark): assert benchmark(sum, work, start=1) == sum(work) + 1

def test_pedantic(codspeed_benchmark):
    assert codspeed_benchmark.pedantic(sum, setup=lambda: ((work,), {}), rounds=20, warmup_rounds=1) == sum(work)

@pytest.mark.benchmark
def test_whole(): sum(work)

def test_slower_set_up(benchmark): benchmark.pedantic(sum, [range(10000)], setup=lambda: sum(work) and None, rounds=50)

def test_is_no_benchmark(): assert False
"""


@functools.cache
def google_suite():
    (BUILD / "suites").mkdir(exist_ok=True)
    subprocess.run(["c++", "-O1", HERE / "suite.cpp", "-lbenchmark", "-o", BUILD / "suites/suite"], check=True)
    return BUILD / "suites/suite"


class SuiteTest(CommandTest):
    def gate(self, command, *more, code=1):
        """The verdicts by name. The candidate is the same command with CHANGED set."""
        sides = ("--baseline-cmd", command, "--cmd", f"export CHANGED=1; {command}")
        options = dict(option.split("=") for option in ("--threshold=50%", "--budget=200s", *more))
        self.report = self.json_of("gate", *sides, *map("=".join, options.items()), code=code)
        self.results = {result["name"]: result for result in self.report["results"]}
        return {name: result["verdict"] for name, result in self.results.items()}


class GoogleBenchmark(SuiteTest):
    def only(self, name, *more, code=1):
        self.environment["PORT"] = str(os.getpid())
        self.gate(f"{google_suite()} --benchmark_filter=^{name}", *more, code=code)
        return self.report["results"][0]

    def test_each_benchmark_gets_its_own_verdict_in_its_own_unit(self):
        verdicts = self.gate(f"cd {google_suite().parent} && nice ./suite --benchmark_filter=^v/")
        expected = {"same<int[2]> (a+b)": "pass", "slower": "regression", "faster": "pass", "young": "new"}
        expected |= {"old": "missing", "fails": "wrong", "crashes": "wrong", "broken": "unmeasured"}
        self.assertEqual({name.split("/")[1]: verdict for name, verdict in verdicts.items()}, expected)
        same, slower, faster = self.report["results"][:3]
        self.assertAlmostEqual(same["median_ns"], 2e6, places=2)
        self.assertAlmostEqual(slower["ratio"], 1.85)
        self.assertEqual((self.report["harness"], same["improved"], faster["improved"]), ("gbench", False, True))
        self.assertIn("bad sum", self.results["v/fails"]["note"])

    def test_a_busy_benchmark_runs_together_unless_told_otherwise(self):
        for more, schedule in (((), "together"), (("--schedule=turns",), "turns")):
            result = self.only("busy", *more)
            self.assertEqual((result["verdict"], result["schedule"]), ("regression", schedule))

    def test_an_added_sleep_blocking_and_a_working_set_that_has_grown_are_caught_in_turns(self):
        for name, reason in (("sleeps", "waits"), ("blocks", "waits|several"), ("grows", "cache|change each other")):
            result = self.only(name)
            self.assertEqual((result["verdict"], result["schedule"]), ("regression", "turns"))
            self.assertRegex(result["schedule_note"], reason)

    def test_lost_parallelism_is_not_timed_on_one_cpu(self):
        result = self.only("threads", "--threshold=1000%", code=0)
        self.assertEqual(result["schedule"], "turns")
        self.assertRegex(result["schedule_note"], "the baseline (uses several CPUs|waits)")

    def test_sides_that_share_a_file_or_an_address_take_turns_and_pass(self):
        for name, reason in (("file", "writes to a file"), ("port", "fail when they run at once")):
            result = self.only(name, "--threshold=1000%", code=0)
            self.assertEqual(result["schedule"], "turns")
            self.assertIn(reason, result["schedule_note"])

    def test_peak_memory_is_gated_for_each_benchmark(self):
        self.gate(f"{google_suite()} '--benchmark_filter=^grows|^v/same'", "--metric=time,memory")
        memory = [result for result in self.report["results"] if result["metric"] == "memory"]
        self.assertEqual([result["verdict"] for result in memory], ["pass", "regression"])
        self.assertAlmostEqual(memory[1]["median_bytes"] - memory[1]["baseline_bytes"], 2**28, delta=2**23)

    def test_a_suite_behind_make_is_gated_in_all_its_programs(self):
        shutil.copy(google_suite(), self.folder)
        (self.folder / "Makefile").write_text("bench:\n\tONE=slower ./suite 2>&1 | cat\n\tONE=same ./suite\n")
        self.assertEqual(list(self.gate("make bench").values()), ["regression", "pass"])

    def test_a_suite_that_cannot_be_driven_is_refused(self):
        (self.folder / "run.sh").write_text(f'{google_suite()} --benchmark_filter=^v/slower "$@"')
        sides = ("gate", "--baseline-cmd=sh run.sh", "--cmd=sh run.sh")
        for more in ((), ("--harness=process",)):
            self.assert_refused((*sides, *more), "add --harness gbench")
        self.assertEqual(list(self.gate("sh run.sh", "--harness=gbench").values()), ["regression"])
        (self.folder / "run.sh").write_text(f"{google_suite()} --benchmark_filter=^v/slower")
        self.assert_refused((*sides, "--harness=gbench"), "benchmarks that the gate did not ask for")
        both = f"{google_suite()} --benchmark_filter=^v/slower && {google_suite()} --benchmark_filter=^v/same"
        self.assert_refused(("gate", "--baseline-cmd", both, "--cmd", both), "the gate did not ask for")
        mixed = f"echo 'BenchmarkSum 100 12 ns/op'; {google_suite()} --benchmark_filter=^v/same"
        self.assert_refused(("gate", "--baseline-cmd", mixed, "--cmd", mixed), "Go runs beside another suite")
        empty = f"{google_suite()} --benchmark_filter=absent"
        self.assert_refused(("gate", "--baseline-cmd", empty, "--cmd", empty), "lists no benchmark")

    def test_benchmarks_share_the_runs_of_a_program_that_starts_slowly_and_a_crash_is_blamed_on_one(self):
        verdicts = self.gate(f"echo >>starts; sleep 0.1; {google_suite()} --benchmark_filter=^many")
        failed = {name.split("/")[1]: verdict for name, verdict in verdicts.items() if verdict != "pass"}
        self.assertEqual((len(verdicts), failed), (151, {"120": "regression", "crashes": "wrong"}))
        self.assertLess(len((self.folder / "starts").read_text()), 2 * len(verdicts))

    def test_a_shared_name_holds_up_a_pass(self):
        verdicts = self.gate(f"{google_suite()} --benchmark_filter=^twin", code=3)
        self.assertEqual(list(verdicts.values()), ["unmeasured", "pass"])

    def test_a_gain_that_repeats_an_untimed_set_up_far_more_often_is_no_hang(self):
        self.assertTrue(self.only("paused", code=0)["improved"])


class PytestBenchmark(SuiteTest):
    def test_each_benchmark_gets_its_own_verdict_and_schedule(self):
        (self.folder / "test_it.py").write_text(PYTHON_SUITE)
        (self.folder / "pytest.ini").write_text("[pytest]\naddopts = --benchmark-disable -x\n")
        verdicts = {name.partition("::test_")[2]: one for name, one in self.gate(f"PYTHONPATH=. {PYTEST}").items()}
        expected = {"same[a b]": "pass", "same[a b c::[d]]": "pass", "slower": "regression", "crashes": "wrong"}
        expected |= {"fails": "wrong", "skipped": "skipped", "dropped": "missing", "forgets": "unmeasured"}
        self.assertEqual(verdicts, expected | {"busy": "regression", "sleeps": "regression"})
        self.assertAlmostEqual(self.results["test_it.py::test_slower"]["ratio"], 1.85)
        schedules = [self.results[f"test_it.py::test_{name}"]["schedule"] for name in ("busy", "sleeps", "slower")]
        self.assertEqual(schedules, ["together", "turns", "turns"])
        self.assertEqual({file.name for file in self.folder.iterdir()}, {"test_it.py", "pytest.ini"})

    def test_plain_tests_are_timed_whole_and_a_suite_that_cannot_be_collected_fails(self):
        (self.folder / "test_it.py").write_text("import os\nassert 'BROKEN' not in os.environ\ndef test(): pass\n")
        sides = ("gate", "--baseline-cmd", PYTEST, "--threshold=1000%", "--budget=200s")
        output, errors = self.run_program(*sides, "--cmd", PYTEST)
        self.assertRegex(output + errors, "(?s)whole process.*no pytest suite")
        self.assertRegex(self.run_program(*sides, "--cmd", f"BROKEN=1 {PYTEST}", code=1)[0], "the suite +wrong")

    def test_behind_make_in_two_runs_of_pytest(self):
        for name in ("same", "slower"):
            (self.folder / f"{name}.py").write_text(PYTHON_SUITE)
        (self.folder / "Makefile").write_text(
            f"b:\n\t{PYTEST} same.py -k 'test_same and d' >log\n\t{PYTEST} slower.py -k test_slower\n"
        )
        self.assertEqual(list(self.gate("make b").values()), ["pass", "regression"])

    def test_a_filter_that_leaves_no_benchmark_is_refused(self):
        (self.folder / "test_it.py").write_text("def test_plain(): pass\ndef test_timed(benchmark): benchmark(str)\n")
        for command in (f"{PYTEST} -k plain", f"{PYTEST} -k absent"):
            self.assert_refused(("gate", "--baseline-cmd", command, "--cmd", command), "lists no benchmark")

    def test_a_fixture_of_another_make_is_refused(self):
        fixture = "import pytest\n@pytest.fixture\ndef benchmark(): return lambda call: call()\n"
        (self.folder / "test_it.py").write_text(fixture + "def test(benchmark): benchmark(str)\n")
        command = f"{PYTEST} -p no:benchmark"
        self.assert_refused(("gate", "--baseline-cmd", command, "--cmd", command), "needs that of pytest-benchmark or")


class PytestCodspeed(SuiteTest):
    def test_its_fixtures_and_its_mark_with_and_without_its_flag(self):
        python = os.environ.get("TFTUNE_CODSPEED_PYTHON")
        if not python:
            self.skipTest("scripts/test-suites installs pytest-codspeed")
        (self.folder / "test_it.py").write_text(CODSPEED_SUITE)
        expected = dict.fromkeys(("call", "pedantic", "whole"), "regression") | {"slower_set_up": "pass"}
        for flag in ("", "--codspeed"):
            verdicts = self.gate(f"{python} -B -m pytest {flag}", "--threshold=100%")
            self.assertEqual({name.partition("::test_")[2]: one for name, one in verdicts.items()}, expected)
        self.assertEqual([file.name for file in self.folder.iterdir()], ["test_it.py"])
