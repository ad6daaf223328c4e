"""Where a regression's time went. The changed code takes several times as long, which no noise hides."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, CommandTest

HERE = Path(__file__).parent
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
MADE_UP = ("echo tftune-time-ns: 100", "echo tftune-time-ns: 200")

RUST = """
#[inline(never)] fn steady(seed: u64) -> u64 { (0..500_000).fold(seed, |a, b| a.wrapping_mul(a) ^ b) }
struct Table<T>(T);
impl<T: Into<u64>> Table<T> {
    #[inline(never)] fn grows(self) -> u64 { (0..STEPS).fold(self.0.into(), |a, b| a.wrapping_mul(a) + b) }
}
fn main() { println!("{}", Table(steady(std::process::id().into())).grows()) }
"""

GO = """package main
var data = make([]byte, 1<<17)
var sum int
//go:noinline
func steady() { for i := 0; i < 20000; i++ { sum = sum*sum + i } }
//go:noinline
func shift() { for i := 0; i < STEPS; i++ { copy(data, data[1<<16:]); for j := 0; j < 50; j++ { sum = sum*sum + j } } }
func main() { for i := 0; i < 200; i++ { steady(); shift() } }
"""


@functools.cache
def perf_works(*options, prefix=()):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        command = [*prefix, "perf", "record", "-NB", "-e", "cpu-clock:u", *options, "-o", f"{folder}/data", "true"]
        return bool(shutil.which("perf")) and subprocess.run(command, capture_output=True, check=False).returncode == 0


@functools.cache
def programs():
    """The baseline and the candidate, under different names."""
    (BUILD / "suites").mkdir(exist_ok=True)
    files = [BUILD / "suites/functions-old", BUILD / "suites/functions-new"]
    compiler = ("c++", "-std=c++20", "-O2", "-g1")
    for file, flag in zip(files, ("-UCHANGED", "-DCHANGED"), strict=True):
        subprocess.run([*compiler, flag, HERE / "functions.cpp", "-lbenchmark", "-o", file], check=True)
    return files


class FunctionsTest(CommandTest):
    def gate(self, baseline, candidate, *more, **options):
        """The names of the functions of the one regression."""
        sides = ("--baseline-cmd", baseline, "--cmd", candidate)
        report = self.json_of("gate", *sides, "--threshold=30%", "--budget=200s", *more, code=1, **options)
        self.result = report["results"][0]
        self.assertEqual(self.result["verdict"], "regression")
        self.note = self.result.get("functions_note", "")
        return [function["name"] for function in self.result.get("functions", [])]


class WithoutPerf(FunctionsTest):
    def test_one_line_says_what_would_give_functions(self):
        self.environment["PATH"] = str(self.folder)
        (self.folder / "env").symlink_to(shutil.which("env"))
        self.assertEqual(self.gate(*MADE_UP), [])
        self.assertIn("install perf (", self.note)
        for message, advice in (
            ("WARNING: perf not found for kernel 6.8.0", f"linux-tools-{os.uname().release}"),
            ("Consider adjusting /proc/sys/kernel/perf_event_paranoid", "sysctl kernel.perf_event_paranoid=2"),
            ("No permission to enable cpu-clock:u event.", "--cap-add PERFMON"),
            ("something else", "exit code 2: something else"),
        ):
            (self.folder / "perf").write_text(f"#!/bin/sh\necho '{message}' >&2; exit 2")
            (self.folder / "perf").chmod(0o755)
            self.assertEqual(self.gate(*MADE_UP), [])
            self.assertIn(advice, self.note)

    def test_a_perf_that_hangs_ends_with_the_budget_and_leaves_the_verdict(self):
        self.environment["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        (self.folder / "perf").write_text("#!/bin/sh\nexec sleep 600")
        (self.folder / "perf").chmod(0o755)
        report = self.json_of("gate", "--baseline-cmd", MADE_UP[0], "--cmd", MADE_UP[1], "--budget=3s", code=1)
        self.assertIn("a longer --budget", report["results"][0]["functions_note"])


class WithPerf(FunctionsTest):
    def setUp(self):
        super().setUp()
        if not perf_works():
            self.skipTest("perf does not work here")

    def need_callers(self):
        if not perf_works("-g"):
            self.skipTest("the kernel gives this user no call stacks")

    def benchmark(self, name, files=None, **options):
        return self.gate(*(f"{file} --benchmark_filter={name}" for file in files or programs()), **options)

    def built(self, name, source, steps, *compiler):
        for side, count in zip(("old", "new"), steps, strict=True):
            (self.folder / name).write_text(source.replace("STEPS", str(count)))
            self.shell(*compiler, "-o", side, name)
        return "./old", "./new"

    def test_an_unprivileged_user_gets_the_changed_function_alone_and_no_files(self):
        prefix = NOBODY if os.geteuid() == 0 else ()
        if not perf_works(prefix=prefix):
            self.skipTest("perf needs root here")
        *files, tftune = (shutil.copy(file, self.folder) for file in (*programs(), BUILD / "tftune"))
        (self.folder / "a 'home'").mkdir()
        self.environment["HOME"] = self.environment["TMPDIR"] = str(self.folder / "a 'home'")
        self.shell("chmod", "-R", "a+rwX", ".")
        before = set(self.folder.rglob("*"))
        self.assertEqual(self.benchmark("plain", files, program=tftune, prefix=prefix), ["grows"])
        self.assertEqual(set(self.folder.rglob("*")), before)
        (grows,) = self.result["functions"]
        self.assertGreater(grows["baseline_ns"], 0)  # The sides' template arguments differ.
        self.assertGreater(grows["median_ns"], 2 * grows["baseline_ns"])
        self.assertLessEqual(grows["median_ns"], self.result["median_ns"])

    def test_an_inlined_function_is_named(self):
        self.assertEqual(self.benchmark("inlined")[0], "hidden")

    def test_time_in_the_c_library_belongs_to_its_caller(self):
        self.need_callers()
        self.assertEqual(self.benchmark("copies"), ["copy"])
        self.assertRegex(self.note, "copy grew mostly in (its calls of )?.*(mem|libc)")

    def test_waiting_and_the_kernel_are_not_blamed_on_a_function(self):
        for name, where in (("sleeps", "waiting"), ("reads", "in the kernel")):
            self.assertNotIn("steady", self.benchmark(name))
            self.assertIn(f"most of the added time is spent {where}", self.note)

    def test_work_that_is_not_timed_is_not_blamed(self):
        self.assertEqual(self.benchmark("paused"), ["grows"])

    def test_lost_parallelism_is_not_blamed_on_a_function(self):
        self.assertEqual(self.benchmark("threads"), [])
        self.assertIn("threads busy", self.note)

    def test_a_build_of_tftune_is_sampled_in_its_worker(self):
        adam = ("--op=adam", "--shape=n=4096", "--threads=1", "--budget=200s", "--threshold=3%")
        arguments = ("gate", "--baseline-exe", BUILD / "tftune", *adam)
        self.environment["TFTUNE_SLOWED"] = self.json_of(*arguments[:-1], "--threshold=1000%")["results"][0]["name"]
        output, errors = self.run_program(*arguments, "--exe", BUILD / "tftune-slowed", "--json", code=1)
        added = json.loads(output)["results"][0]["functions"][0]
        self.assertGreater(added["median_ns"], 2 * added["baseline_ns"])  # The added loop, and not the kernel.
        self.assertNotIn("perf", errors)

    def test_the_build_that_runs_the_gate_is_sampled_too(self):
        baseline = self.folder / "vectorised"
        baseline.write_text(f'#!/bin/sh\nunset TFTUNE_ISA\nexec "{BUILD}/tftune" "$@"\n')
        baseline.chmod(0o755)
        self.environment["TFTUNE_ISA"] = "portable"
        adam = ("--op=adam", "--shape=n=4096", "--threads=1", "--budget=200s")
        (result,) = self.json_of("gate", "--baseline-exe", baseline, *adam, code=1)["results"]
        self.assertIn("functions", result)

    def test_a_stripped_program_is_said_to_need_symbols(self):
        for file in programs():
            self.shell("strip", file, "-o", file.name)
        self.assertEqual(self.benchmark("plain", [f"./{file.name}" for file in programs()]), [])
        self.assertIn("build it with symbols", self.note)

    def test_a_short_rust_program_has_one_name_under_both_manglings(self):
        for scheme in ((), ("-Csymbol-mangling-version=v0",)):
            names = self.gate(*self.built("app.rs", RUST, (500_000, 9_000_000), "rustc", "-O", *scheme))
            self.assertRegex(names[0], r"^<?app::Table>?::grows$")

    def test_go_s_memmove_belongs_to_its_caller(self):
        self.need_callers()
        self.environment["GOCACHE"] = str(BUILD / "suites/go-cache")
        self.assertEqual(self.gate(*self.built("app.go", GO, (5, 200), "go", "build"))[0], "main.shift")

    def test_python_s_functions_are_named_or_the_note_says_why_not(self):
        python = os.environ.get("PYTHON", sys.executable)
        script = "def grows(n):\n  for i in range(n): i * i\ngrows({})"
        maps = set(Path("/tmp").glob("perf-*.map"))
        names = self.gate(*(f"{python} -S -c '{script.format(count)}'" for count in (10**4, 2 * 10**6)))
        if self.shell(python, "-c", "import sys; print(sys.version_info >= (3, 12))") == "True\n" and perf_works("-g"):
            self.assertEqual(names[0], "grows (<string>)")
        else:
            self.assertIn("only C functions show", self.note)
        self.assertLessEqual(set(Path("/tmp").glob("perf-*.map")), maps)

    def test_a_program_that_fails_under_perf_keeps_its_verdict(self):
        self.assertEqual(self.gate(MADE_UP[0], f'test -z "$PERF_CONFIG" && {MADE_UP[1]}'), [])
        self.assertIn("make the candidate run under perf", self.note)
