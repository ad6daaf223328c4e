"""No confident wrong answer: a disturbed machine is named, and neither results nor input are lost in silence."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, SMALL_GEMM, CommandTest, wait_for


class Disturbed(CommandTest):
    """All on one CPU, which busy loops share. The programs run for longer than a time slice, so they must wait."""

    def setUp(self):
        super().setUp()
        if not Path("/proc/self/schedstat").exists():
            self.skipTest("this kernel does not count the time spent waiting for a CPU")
        self.environment.pop("TFTUNE_UNDER_LOAD", None)
        self.one_cpu = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
        for _ in range(2):
            loop = self.enterContext(subprocess.Popen([*self.one_cpu, "sh", "-c", "while :; do :; done"]))
            self.addCleanup(loop.kill)
        self.work = "i=0; while [ $i -lt 10000 ]; do i=$((i+1)); done"

    def assert_the_report_warns(self, document):
        self.assertRegex(document["warning"], "disturbed.*% of the time")
        (self.folder / "results.json").write_text(json.dumps(document))
        self.run_program("report", "results.json")
        self.assertIn("was disturbed", (self.folder / "report.html").read_text())

    def test_tune_stores_nothing_unless_the_load_is_the_deployments_own(self):
        spec = {"name": "loop", "knobs": {"a": [1, 2]}, "run": ["sh", "-c", self.work]}
        (self.folder / "spec.json").write_text(json.dumps(spec))
        tune = ("tune", "--spec=spec.json", "--budget=4s", "-o", self.profile)
        document = self.json_of(*tune, prefix=self.one_cpu, code=3)
        self.assertEqual(document["results"][0]["status"], "disturbed")
        self.assertFalse(self.profile.exists())
        self.assert_the_report_warns(document)
        self.assertIn("was disturbed", self.run_program(*tune, "--under-load", prefix=self.one_cpu)[0])
        (entry,) = json.loads(self.profile.read_text())["devices"][0]["entries"]
        self.assertTrue(entry["evidence"]["conditions"]["disturbed"])

    def test_bench_says_so(self):
        # A call must outlast a time slice, but a fixed size that does so would take minutes under a sanitizer.
        small = self.json_of("bench", "--op=adam", "--shape=n=64Ki", "--threads=1", "--under-load")["results"][0]
        n = min(round(2**16 * 8e6 / small["median_ns"]), 2**23)
        document = self.json_of("bench", "--op=adam", f"--shape=n={n}", "--under-load", prefix=self.one_cpu)
        self.assertGreater(document["results"][0]["conditions"]["waiting"], 0.1)
        self.assert_the_report_warns(document)

    def test_the_gate_says_so(self):
        sides = ("--baseline-cmd", self.work, "--cmd", self.work)
        options = ("--threshold=1000%", "--budget=4s", "--on-inconclusive=warn", "--schedule=turns")
        self.assert_the_report_warns(self.json_of("gate", *sides, *options, prefix=self.one_cpu))


class Specs(CommandTest):
    """The programs print made-up times: a=1 is nine times as fast as the default."""

    def write_spec(self, before="true", **keys):
        run = ["sh", "-c", f"{before}; echo tftune-time-ns: {{a}}000"]
        (self.folder / "spec.json").write_text(json.dumps({"name": "k", "knobs": {"a": [9, 5, 1]}, "run": run} | keys))
        self.tune = ("tune", "--spec=spec.json", "--threads=1", "-o", self.profile, "--budget=5s")

    def stored(self):
        return [entry["config"]["a"] for entry in json.loads(self.profile.read_text())["devices"][0]["entries"]]

    def test_one_failed_run_does_not_cost_the_stored_winner(self):
        self.write_spec("test {a} = 1 && { test -e always || rm once; } 2>/dev/null && exit 1")
        for mark, winner in (("never", 1), ("once", 1), ("always", 5)):
            (self.folder / mark).touch()
            self.run_program(*self.tune)
            self.assertEqual(self.stored(), [winner], mark)

    def test_a_kill_does_not_cost_the_stored_winner_and_the_next_run_clears_its_scratch_folder(self):
        self.environment["TMPDIR"] = str(self.folder)
        # With the file `stall`, the winner passes its check and then hangs in its first timed run.
        self.write_spec("test {a} = 1 -a -e stall && { test -e checked && touch hung && sleep 60; touch checked; }")
        self.run_program(*self.tune)
        (self.folder / "stall").touch()
        with self.start(*self.tune[:-1]) as process:
            wait_for((self.folder / "hung").exists)
            process.kill()
        (self.folder / "stall").unlink()
        self.assertEqual(len(list(self.folder.glob("tftune-*"))), 1)
        self.run_program(*self.tune)
        self.assertEqual(self.stored(), [1])
        self.assertEqual(list(self.folder.glob("tftune-*")), [])

    def test_an_old_journal_does_not_overwrite_a_newer_entry(self):
        flaky = "test -e flaky && { test {a} = 1 && exit 1; test {n} = 100 && touch second && sleep 60; }"
        self.write_spec(flaky, shapes=[{"n": 1}, {"n": 100}])
        (self.folder / "flaky").touch()
        with self.start(*self.tune[:-1], "--budget=6s") as process:
            wait_for((self.folder / "second").exists)
            process.send_signal(signal.SIGHUP)
            self.assertEqual(process.wait(), 130)
        self.assertEqual(self.stored(), [5])
        (self.folder / "flaky").unlink()
        self.run_program(*self.tune, "--shape=n=1")
        self.run_program(*self.tune)
        self.assertEqual(self.stored(), [1, 1])

    def test_a_default_that_failed_is_named(self):
        self.write_spec("test {a} = 9 && exit 1")
        self.assertRegex(self.run_program(*self.tune)[0], "(?s)the default failed.*0 of 1 problems got faster")
        self.assertIn("the default failed, so a=", self.run_program("profile", "show", self.profile)[0])

    def test_a_stored_config_that_is_no_longer_clearly_faster_is_a_tie(self):
        self.write_spec()
        self.run_program(*self.tune)
        # The default takes 1000, and the stored config 1 in one worker and 1100 in the other three. With any number of
        # blocks, that is a gain on average and an interval that includes a tie.
        slow = "test -e first || echo $PPID > first; t=1100; test $(cat first) = $PPID && t=1; test {a} = 9 && t=1000"
        self.write_spec(knobs={"a": [9, 1]}, run=["sh", "-c", slow + "; echo tftune-time-ns: $t"])
        document = self.json_of(*self.tune)
        self.assertEqual((document["results"][0]["status"], document["speedup"]), ("tie", 1))
        self.assertEqual(self.stored(), [1])

    def test_numbers_reach_the_command_as_they_were_spelt(self):
        run = json.dumps(["sh", "-c", "echo {a} $0 >> seen; echo tftune-time-ns: 1", "@"]).replace('"@"', "1.50")
        self.write_spec()
        (self.folder / "spec.json").write_text(f'{{"name": "k", "knobs": {{"a": [0.50, 2.0, 3]}}, "run": {run}}}')
        self.run_program(*self.tune)
        self.assertEqual(set((self.folder / "seen").read_text().splitlines()), {"0.50 1.50", "2.0 1.50", "3 1.50"})

    def test_a_slow_build_is_waited_for_and_a_timeout_names_its_setting(self):
        self.write_spec(knobs={"a": [9, 1]}, build=["sh", "-c", "test {a} = 9 || sleep 6", "{dir}"])
        self.run_program(*self.tune[:-1], "--budget=30s")
        self.assertEqual(self.stored(), [1])
        self.write_spec("sleep 60", timeout_seconds=0.05)
        self.assertIn("'timeout_seconds'", self.run_program(*self.tune, code=2)[1])

    def test_the_profile_is_written_though_nobody_reads_the_output(self):
        self.write_spec(shapes=[{"n": 1}, {"n": 100}])
        self.shell("sh", "-c", '"$@" 2>&1 | head -1', "-", BUILD / "tftune", *self.tune)
        self.assertEqual(self.stored(), [1, 1])


class Commands(CommandTest):
    def gate(self, baseline, candidate, *options, code):
        return self.run_program("gate", "--baseline-cmd", baseline, "--cmd", candidate, *options, code=code)

    def test_a_command_that_leaves_processes_running_is_an_error(self):
        for command in ("sleep 60 &> /dev/null", "setsid sleep 60 &"):
            self.assertIn("still running", self.gate("true", command, code=2)[1])

    def test_one_bad_time_leaves_the_others_measured(self):
        times = "echo tftune-time-ns: a 0; echo tftune-time-ns: b {}"
        results = json.loads(self.gate(times.format(100), times.format(900), "--json", code=1)[0])["results"]
        self.assertEqual([result["verdict"] for result in results], ["unmeasured", "regression"])

    def test_a_killed_gate_leaves_no_benchmark_running(self):
        benchmark = "sh -c 'echo $$ > new; mv new pid; exec sleep 60'; true"
        with self.start("gate", "--baseline-cmd", benchmark, "--cmd=true") as process:
            wait_for((self.folder / "pid").exists)
            process.kill()
        wait_for(lambda: not Path("/proc", (self.folder / "pid").read_text().strip()).exists())

    def test_commands_keep_the_users_environment(self):
        self.environment["TFTUNE_RECORD"] = "calls.jsonl"
        command = 'test "$TFTUNE_RECORD" = calls.jsonl && echo tftune-time-ns: 1'
        self.gate(command, command, code=0)

    def test_junit_is_valid_whatever_the_name(self):
        command = "echo tftune-time-ns: a\uffff\ufffeb 1"
        self.gate(command, command, "--out=junit=gate.xml", code=0)
        self.assertEqual(ElementTree.parse(self.folder / "gate.xml").find(".//testcase").get("name"), "a\ufffd\ufffdb")


class Outputs(CommandTest):
    def setUp(self):
        super().setUp()
        small, large = self.planned(*SMALL_GEMM, "--shape=m=99,n=96,k=64")
        (self.folder / "small.json").write_text(json.dumps(self.write_profile([(small, {"kc": 16})])))
        self.write_profile([(small, {"kc": 32}), (large, {"kc": 32})])

    def test_extract_keeps_the_entries_that_its_input_lacks(self):
        self.assertIn("kept", self.run_program("profile", "extract", "small.json", "-o", self.profile)[1])
        entries = json.loads(self.profile.read_text())["devices"][0]["entries"]
        self.assertEqual([entry["config"]["kc"] for entry in entries], [16, 32])

    def test_no_other_output_replaces_a_profile(self):
        self.profile.rename(self.folder / "kept")
        self.assert_refused(("report", "small.json", "-o", "kept"), "is a profile")
        self.assert_refused(("gate", "--baseline-cmd=true", "--cmd=true", "--out=csv=kept"), "is a profile")

    def test_a_failed_write_leaves_the_old_file_whole(self):
        (self.folder / "report.html").write_text("old")
        done = subprocess.run(
            [BUILD / "tftune", "report", self.profile],
            cwd=self.folder,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)),
        )
        self.assertEqual((done.returncode, (self.folder / "report.html").read_text()), (4, "old"))
        self.assertIn("<html", self.run_program("report", self.profile, "-o", "/dev/stdout")[0])

    def test_show_agrees_with_detect_on_this_machines_defaults(self):
        lines = [self.run_program(*command)[0] for command in (("detect",), ("profile", "show", self.profile))]
        self.assertEqual(*(re.search("matmul +at .*", text)[0] for text in lines))

    def test_text_folds_what_did_not_change(self):
        sizes = [f"--shape=n={n}" for n in range(16, 22)]
        self.assertEqual(self.run_program("bench", "--op=adam", *sizes[:3])[0].count("working set"), 1)
        spec = {"name": "k", "knobs": {"a": [1, 2]}, "run": ["sh", "-c", "echo tftune-time-ns: $(({n}%{a}?1:2))"]}
        (self.folder / "spec.json").write_text(json.dumps(spec))
        tune = ("tune", "--spec=spec.json", *(f"--shape=n={n}" for n in (2, 4, 6, 8, 9)), "-o", "k.json")
        text = self.run_program(*tune)[0]
        self.assertEqual(text.count("user:k"), 1)
        self.assertRegex(text, "(?s)4 kept the default.*1 of 5 problems got faster.*Next: .*TFTUNE_PROFILE=k.json")
        self.assertEqual(self.run_program(*tune, "--all")[0].count("user:k"), 5)


class Recordings(CommandTest):
    def line(self, count=1, op="adam", n=16):
        problem = {"op": op, "dtype": "f32", "attributes": {}, "shape": {"n": n}, "threads": 1, "cache": "hot"}
        return json.dumps({"count": count, "problem": problem}) + "\n"

    def plan(self, text):
        (self.folder / "calls.jsonl").write_text(text)
        return self.json_of("tune", "--workload=calls.jsonl", "--dry-run")

    def test_torn_lines_are_skipped_with_a_note(self):
        plan = self.plan(self.line(2) + self.line()[:30] + self.line(3) + self.line()[:9])
        self.assertEqual(plan["problems"][0]["count"], 5)
        self.assertRegex(plan["notes"][0], "cut off on 2 of 3 lines.*line 2")

    def test_what_is_left_out_is_named_with_its_share(self):
        (note,) = self.plan(self.line(1) + self.line(3, op="later"))["notes"]
        self.assertRegex(note, "75% of the recorded calls.*'later'")

    def test_representatives_cover_every_recorded_shape(self):
        problems = self.plan("".join(self.line(n=n) for n in range(100, 3000, 7)))["problems"]
        self.assertLess(sum(problem["budget_seconds"] > 0 for problem in problems), len(problems) / 10)
        results = self.json_of("tune", "--workload=calls.jsonl", "--budget=6s", "-o", self.profile)["results"]
        self.assertEqual(len(results), len(problems))
        self.assertIn("nearest", {result["status"] for result in results})
        self.run_program("profile", "check", self.profile, "--workload=calls.jsonl")
