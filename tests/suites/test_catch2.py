"""The gate on Catch2's benchmarks."""

import subprocess

from harness import BUILD
from test_harnesses import HERE, SuiteTest

SUITE = BUILD / "suites/catch2"
ODD = '~odd, "name" <a&b> [c] \\d'


class Catch2(SuiteTest):
    @classmethod
    def setUpClass(cls):
        source = HERE / "catch2_suite.cpp"
        if not SUITE.exists() or SUITE.stat().st_mtime < source.stat().st_mtime:
            SUITE.parent.mkdir(exist_ok=True)
            subprocess.run(["c++", "-std=c++14", source, "-o", SUITE], check=True)

    def test_each_benchmark_gets_its_own_verdict_with_the_users_specs_and_flags(self):
        flags = "-r compact -o mine.txt --benchmark-samples=500 --benchmark-no-analysis -a"
        verdicts = self.gate(f"{SUITE} '[timed],[failing]' {flags}")
        expected = {f"{ODD}/first/same": "pass", f"{ODD}/second/slower": "regression", "repeats/sleep": "pass"}
        self.assertEqual(verdicts, expected | {"repeats/sleep #2": "pass", "fails/sum": "wrong", "throws/sum": "wrong"})
        self.assertEqual(self.report["harness"], "catch2")
        self.assertAlmostEqual(self.results["repeats/sleep #2"]["median_ns"], 4e6, delta=1e4)
        self.assertIn("bad sum", self.results["fails/sum"]["note"])
        self.assertIn("bad index", self.results["throws/sum"]["note"])
        self.assertFalse((self.folder / "mine.txt").exists())

    def test_an_odd_name_selects_its_test_case(self):
        self.assertEqual(list(self.gate(f"{SUITE} '[timed]~repeats'").values()), ["pass", "regression"])

    def test_a_section_behind_a_script_that_passes_its_arguments_on(self):
        (self.folder / "run.sh").write_text(f"{SUITE} '*odd*' -c second \"$@\"")
        self.assertEqual(self.gate("sh run.sh"), {f"{ODD}/second/slower": "regression"})
        (self.folder / "run.sh").write_text(f'{SUITE} repeats "$@"; {SUITE} fails "$@"')
        sides = ("gate", "--baseline-cmd=sh run.sh", "--cmd=sh run.sh", "--harness=catch2")
        self.assertIn("one Catch2 executable", self.json_of(*sides, code=3)["results"][0]["note"])

    def test_plain_tests_are_timed_whole(self):
        self.assertEqual(self.gate(f"{SUITE} plain", "--threshold=1000%", code=0), {"whole process": "pass"})

    def test_a_test_that_fails_before_any_benchmark_fails_the_suite(self):
        self.assertEqual(list(self.gate(f"BROKEN=1 {SUITE} plain").values()), ["wrong"])
        self.assertIn("in plain", self.report["results"][0]["note"])
