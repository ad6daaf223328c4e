"""The gate on Go's benchmarks."""

import shutil

from harness import BUILD
from test_harnesses import HERE, SuiteTest

ONE_BENCHMARK = 'package other\nimport "testing"\nfunc BenchmarkOne(b *testing.B) { b.ReportMetric(%d, "ns/op") }\n'


class Go(SuiteTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(HERE / "go", self.folder, dirs_exist_ok=True)
        (temporary := self.folder / "with space").mkdir()
        self.environment |= {"GOCACHE": str(BUILD / "suites/go"), "GOFLAGS": "-vet=off", "TMPDIR": str(temporary)}

    def executable(self):
        self.shell("go", "test", "-c", "-o", "suite.test")
        return "./suite.test"

    def test_go_test_gates_each_package_with_the_users_filter_and_flags(self):
        flags = "-run '^$' -bench 'Same|Slower' -benchtime 20s -count 5 -benchmem"
        verdicts = self.gate(f'TEXT="it\'s \\$HOME" GOFLAGS=-vet=off nice go test {flags} ./...')
        parts = {"a_(b+[c]|d": 1000, "size": 400, "size-2": 600, "size/large": 1000, "size#01": 400, "logs": 200}
        times = {f"gated.BenchmarkSame/{part}": ns for part, ns in parts.items()} | {"gated/other.BenchmarkSlower": 500}
        self.assertEqual(verdicts, dict.fromkeys(times, "pass") | {"gated.BenchmarkSlower": "regression"})
        self.assertEqual({name: round(self.results[name]["median_ns"]) for name in times}, times)
        self.assertEqual(self.report["harness"], "go")

    def test_failures_and_skips_fall_on_their_own_benchmarks(self):
        verdicts = self.gate(f"{self.executable()} -test.bench 'Odd|Afterwards' -test.cpuprofile=cpu.out")
        expected = {"fails": "wrong", "panics": "wrong", "skipped": "skipped", "dropped": "missing"}
        expected |= {"untimed": "unmeasured", "last": "pass", "part": "wrong"}
        self.assertEqual({name.split("/")[1]: verdict for name, verdict in verdicts.items()}, expected)
        for name, note in (("fails", "bad sum"), ("panics", "panic: bad index"), ("skipped", "no GPU")):
            self.assertIn(note, self.results[f"gated.BenchmarkOdd/{name}"]["note"])
        self.assertFalse((self.folder / "cpu.out").exists())
        self.assertEqual(list(self.gate("./suite.test -test.bench=AtOnce").values()), ["wrong"])
        self.assertIn("panic: no input", self.report["results"][0]["note"])

    def test_each_cpu_count_is_a_benchmark(self):
        verdicts = self.gate(f"{self.executable()} -test.bench=CPUs -test.cpu 1,3")
        self.assertEqual(verdicts, {"gated.BenchmarkCPUs-1": "pass", "gated.BenchmarkCPUs-3": "regression"})

    def test_every_suite_of_a_command_is_gated(self):
        verdicts = self.gate(f"{self.executable()} -test.bench=Slower > log && ./suite.test -test.bench=Same/logs")
        self.assertEqual(verdicts, {"gated.BenchmarkSlower": "regression", "gated.BenchmarkSame/logs": "pass"})
        (self.folder / "run.sh").write_text("./suite.test -test.bench=Slower -test.benchtime=1x")
        for first in ("sh run.sh", "echo tftune-time-ns: 5", "/usr/bin/python3 -m timeit -n 1 -r 1"):
            command = f"{first} && ./suite.test -test.bench=Same/logs"
            self.assert_refused(("gate", "--baseline-cmd", command, "--cmd", command), "runs beside another suite")

    def test_behind_make_and_behind_a_script_that_passes_its_arguments_on(self):
        (self.folder / "Makefile").write_text("bench:\n\tgo test -bench Slower -benchtime 1x | cat\n")
        (self.folder / "run.sh").write_text(f'{self.executable()} -test.bench=Slower -test.benchtime=1x "$@"')
        for command in ("make bench", "sh run.sh"):
            self.assertEqual(self.gate(command), {"gated.BenchmarkSlower": "regression"})
        (self.folder / "run.sh").write_text("./suite.test -test.bench=Slower -test.benchtime=1x")
        self.assert_refused(("gate", "--baseline-cmd=sh run.sh", "--cmd=sh run.sh"), "the gate cannot drive")

    def test_sides_that_write_one_executable_are_not_taken_for_the_same(self):
        for name, ns in (("old", 200), ("new", 900)):
            (self.folder / "other/other_test.go").write_text(ONE_BENCHMARK % ns)
            self.shell("go", "test", "-c", "-o", name, "./other")
        shutil.copy(self.folder / "old", self.folder / "used")
        old, new = (f"cp {name} used && ./used -test.bench=." for name in ("old", "new"))
        self.assertAlmostEqual(
            self.json_of("gate", "--baseline-cmd", old, "--cmd", new, code=1)["results"][0]["ratio"], 4.5
        )
        self.assert_refused(("gate", "--baseline-cmd", f"{old} | cat", "--cmd", f"{new} | cat"), "was built again")

    def test_plain_tests_are_timed_whole(self):
        self.assertEqual(self.gate(self.executable(), "--threshold=1000%", code=0), {"whole process": "pass"})

    def test_a_filter_that_selects_nothing_is_refused(self):
        command = "go test -bench Absent"
        self.assert_refused(("gate", "--baseline-cmd", command, "--cmd", command), "lists no benchmark")

    def test_compiling_does_not_count_towards_the_budget(self):
        (self.folder / "go").write_text(f'#!/bin/sh\n[ "$1" != test ] || sleep 10\nexec {shutil.which("go")} "$@"\n')
        (self.folder / "go").chmod(0o755)
        self.assertEqual(self.gate("./go test -bench Slower", "--budget=20s"), {"gated.BenchmarkSlower": "regression"})
