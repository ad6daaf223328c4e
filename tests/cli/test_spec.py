"""`--spec`: a user's own program through tune, bench, gate and profile."""

import json
import os
import signal
from pathlib import Path

from harness import ROOT, CommandTest, wait_for

# Its times are made up, so that no test depends on the machine's load.
PROGRAM = """
echo "$1" >> log
case "$1" in
  illegal) exit 77 ;;
  crashes) kill -SEGV $$ ;;
  hangs) sleep 60 & echo $! > pids; setsid sleep 60 & echo $! $$ >> pids; mv pids started; wait ;;
  silent) exit 0 ;;
  wrong) echo "tftune-time-ns: 10" ;;
  fast) echo "tftune-time-ns: load 20" ;;
  good*) echo "tftune-time-ns: 500" ;;
  *) echo "tftune-time-ns: 1000" ;;
esac
"""


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class SpecTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.home = self.folder / "my kernel"
        self.home.mkdir()
        (self.home / "program.sh").write_text(PROGRAM)
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()
        self.environment["TMPDIR"] = str(self.scratch)
        self.spec = self.home / "spec.json"

    def write_spec(self, modes=("plain", "good"), **keys):
        usual = {"name": "Mine", "knobs": {"Mode": list(modes)}, "run": ["sh", "program.sh", "{Mode}"]}
        self.spec.write_text(json.dumps({**usual, "sources": ["program.sh"], **keys}))

    def tuning(self, budget="3s"):
        return ("tune", "--spec", self.spec, "-o", self.profile, "--budget", budget)

    def tuned(self, *more, budget="3s"):
        return self.json_of(*self.tuning(budget), *more)["results"][0]

    def explained(self, *more):
        return self.json_of("profile", "explain", self.profile, "--spec", self.spec, *more)["results"][0]

    def assert_nothing_left_running(self):
        pids = (self.home / "started").read_text().split()
        self.assertEqual(len(pids), 3)
        wait_for(lambda: not any(map(alive, pids)))

    def start_until_it_hangs(self):
        process = self.start(*self.tuning("100s"))
        wait_for((self.home / "started").exists)
        return process

    def test_each_kind_of_failure_costs_one_candidate(self):
        modes = ["illegal", "plain", "crashes", "hangs", "unbuilt", "wrong", "good"]
        build, check = ["test", "{Mode}", "!=", "unbuilt"], ["test", "{Mode}", "!=", "wrong"]
        self.write_spec(modes, build=build, check=check, timeout_seconds=1)
        result = self.tuned("--t4", "sweep.json", budget="10s")
        self.assertEqual((result["op"], result["config"], result["tried"]), ("user:mine", {"Mode": "good"}, 7))
        self.assertNotIn("unchecked", result)
        self.assertEqual({failure["config"]["Mode"] for failure in result["failures"]}, set(modes[2:6]))
        sweep = json.loads((self.folder / "sweep.json").read_text())["results"]
        validity = {one["configuration"]["Mode"]: one["invalidity"] for one in sweep}
        expected = ["constraints", "correct", "runtime", "timeout", "compile", "correctness", "correct"]
        self.assertEqual([validity[mode] for mode in modes], expected)
        self.assert_nothing_left_running()
        self.assertEqual(list(self.scratch.iterdir()), [])
        bench = self.json_of("bench", "--spec", self.spec, "--profile", self.profile)["results"][0]
        self.assertEqual(bench["median_ns"], 500)

    def test_a_run_that_prints_no_time_is_not_taken_for_a_fast_one(self):
        self.write_spec(["plain", "silent", "fast"])
        result = self.tuned()
        self.assertEqual((result["status"], len(result["failures"]), result["unchecked"]), ("default", 2, True))

    def test_a_silent_command_is_timed(self):
        self.write_spec(knobs={"seconds": [0.1, 0]}, run=["sleep", "{seconds}"])
        self.assertEqual(self.tuned()["config"], {"seconds": 0})

    def test_a_build_that_overwrites_its_output_is_repeated_and_one_into_dir_is_not(self):
        for output, repeated in (("built", True), ("{dir}/built", False)):
            build = ["sh", "-c", 'echo >> builds; echo sh program.sh "$0" > "$1"', "{Mode}", output]
            self.write_spec(knobs={"Mode": ["plain", "good"], "idle": [1, 2]}, build=build, run=["sh", output])
            self.assertEqual(self.tuned()["ratio"], 0.5)
            self.assertEqual(len((self.home / "builds").read_text()) > 2, repeated)
            (self.home / "builds").unlink()

    def test_values_stay_single_arguments_and_constraints_hold(self):
        odd = "good; touch {n} $(touch x) 'a b'"
        knobs = {"Mode": ["plain", odd], "threads": [64, 100, 256, 1024], "rate": [0.5, True]}
        constraints = ["32 < threads * 2 <= N and not threads % 64", "rate < 1 || Mode == 'plain'"]
        run = ["sh", "-c", 'sh program.sh "$0"; echo "$1" >> seen', "{Mode}", "{threads} {rate} {{n}} {n} { }"]
        self.write_spec(knobs=knobs, constraints=constraints, run=run, shapes=[{"n": 8}])
        result = self.tuned("--shape", "n=512")
        self.assertEqual((result["config"]["Mode"], result["tried"]), (odd, 6))
        seen = {f"{threads} {rate} {{n}} 512 {{ }}" for threads in (64, 256) for rate in ("0.5", "true")}
        self.assertEqual(set((self.home / "seen").read_text().splitlines()), seen)
        self.assertEqual({file.name for file in self.home.iterdir()}, {"program.sh", "spec.json", "log", "seen"})
        near = self.explained("--shape", "n=1024")
        self.assertEqual((near["source"], near["config"]), ("nearest", result["config"]))

    def test_an_argument_that_a_knob_leaves_empty_is_left_out(self):
        run = ["sh", "-c", 'echo "$# $1" >> seen; echo tftune-time-ns: 5', "", "{flag}", "-x{flag}", ""]
        self.write_spec(knobs={"flag": ["", "-f"]}, run=run)
        self.tuned()
        self.assertEqual(set((self.home / "seen").read_text().splitlines()), {"2 -x", "3 -f"})
        self.write_spec(knobs={"program": ["true", ""]}, run=["{program}"])
        self.assertIn("is empty", self.tuned()["failures"][0]["reason"])

    def test_explain_bench_and_gate_take_the_spec(self):
        self.write_spec()
        self.tuned()
        self.assertEqual(self.explained()["config"], {"Mode": "good"})
        bench = ("bench", "--spec", self.spec, "--profile", self.profile)
        result = self.json_of(*bench, "--sweep")["results"][0]
        self.assertEqual((result["source"], result["median_ns"], result["default_median_ns"]), ("exact", 500, 1000))
        self.assertEqual(self.json_of(*bench, "--config", "Mode=plain")["results"][0]["median_ns"], 1000)
        worse = self.folder / "worse.json"
        worse.write_text(self.profile.read_text().replace('"good"', '"plain"'))
        gate = ("gate", "--spec", self.spec, "--budget", "20s")
        self.run_program(*gate, "--baseline-profile", worse, "--profile", self.profile)
        self.run_program(*gate, "--baseline-profile", self.profile, "--profile", worse, code=1)
        (self.folder / "saved.json").write_text(self.run_program(*bench, "--json")[0])
        (self.home / "program.sh").write_text(PROGRAM.replace("500", "50000"))
        self.run_program(*gate, "--baseline", "saved.json", "--profile", self.profile, code=1)

    def test_a_changed_spec_or_source_makes_the_entry_stale_and_a_reformatted_spec_does_not(self):
        self.write_spec()
        self.tuned()
        text = json.dumps(json.loads(self.spec.read_text()), indent=4, sort_keys=True)
        self.spec.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        self.assertNotIn("stale", self.explained()["reason"])
        self.write_spec(timeout_seconds=9)
        self.assertIn("stale", self.explained()["reason"])
        self.write_spec()
        (self.home / "program.sh").write_text(PROGRAM + "\n")
        self.assertIn("stale", self.explained()["reason"])

    def test_a_killed_run_leaves_no_process_and_resumes_unless_a_source_changed(self):
        self.write_spec(["plain", "hangs"])
        process = self.start_until_it_hangs()
        process.kill()
        process.communicate()
        self.assert_nothing_left_running()
        (journal,) = self.folder.glob(".*journal")
        left = journal.read_bytes()
        self.assertIn("an earlier run died", self.tuned()["failures"][0]["reason"])
        journal.write_bytes(left)
        (self.home / "program.sh").write_text(PROGRAM.replace("hangs)", "other)"))
        self.assertEqual(self.tuned()["failures"], [])
        self.assertEqual(list(self.folder.glob(".*journal")), [])

    def test_an_interrupt_leaves_no_process(self):
        self.write_spec(["plain", "hangs"])
        process = self.start_until_it_hangs()
        os.kill(process.pid, signal.SIGINT)
        process.communicate()
        self.assertEqual(process.returncode, 130)
        self.assert_nothing_left_running()
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_a_hang_that_outlasts_the_budget_does_not_lose_the_result(self):
        self.write_spec(["plain", "hangs"], timeout_seconds=1000)
        self.assertEqual(self.tuned(budget="4s")["config"], {"Mode": "plain"})
        self.assert_nothing_left_running()

    def test_bad_specs_are_refused_with_their_cause(self):
        for keys, message in [
            ({"run": "sh program.sh"}, "no shell splits it"),
            ({"run": ["echo", "{mode}"]}, "{mode} is no knob"),
            ({"source": []}, "no key 'source'"),
            ({"sources": ["gone.c"]}, "gone.c"),
            ({"knobs": {"Mode": []}}, "1 to 65535 values"),
            ({"knobs": {"Mode": [[1]]}}, "expected a number or text"),
            ({"default": {"Mode": "other"}}, "must be one of plain, good"),
            ({"constraints": ["1 +"]}, "constraint 1: expected a name"),
            ({"constraints": ["(" * 600]}, "longer than the limit"),
            ({"constraints": ["tile > 1"]}, "'tile', which is no knob"),
            ({"constraints": ["1 / 0 > 0"]}, "no config that keeps"),
            ({"illegal_exit_code": 0}, "from 1 to 255"),
            ({"timeout_seconds": 0}, "above 0"),
        ]:
            self.write_spec(**keys)
            self.assert_refused(self.tuning(), message)
        self.write_spec(run=["./gone"])
        self.assertIn("cannot start ./gone", self.run_program(*self.tuning(), code=2)[1])
        self.assert_refused((*self.tuning(), "--op", "adam"), "--spec cannot go with")
        self.assertFalse(self.profile.exists())

    def test_a_built_in_sweep_is_exported_and_overwrites_no_other_file(self):
        sweep = ("bench", "--op", "adam", "--shape", "n=4096", "--sweep", "--t4")
        ranked = self.json_of(*sweep, "sweep.json")["results"][0]["sweep"]
        exported = json.loads((self.folder / "sweep.json").read_text())["results"]
        self.assertEqual([one["configuration"] for one in exported], [one["config"] for one in ranked])
        self.write_spec()
        self.assert_refused((*sweep, self.spec), "left as it is")
        self.assert_refused((*self.tuning(), "--t4", self.profile), "would overwrite")
        self.assert_refused((*sweep, "other.json", "--shape", "n=8"), "holds one problem")

    def test_the_examples(self):
        self.spec = ROOT / "examples/matmul/spec.json"
        result = self.tuned("--shape", "n=96", budget="6s")
        self.assertEqual(result["failures"], [])
        self.assertGreater(result["tried"], 1)
        self.assertEqual(self.explained("--shape", "n=96")["config"], result["config"])
        output = self.run_program(self.profile, program="example-tune-transpose")[0]
        self.assertIn("source: exact", output)
