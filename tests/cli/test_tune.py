"""From tuning to a program that reads the profile. Budgets are generous, since no test may depend on speed."""

import json
import signal

import jsonschema
from harness import ROOT, CommandTest

SCHEMA = json.loads((ROOT / "profiles/profile.schema.json").read_text())
# The first has few configs and ends early. The second has thousands, so it is still running when a signal arrives.
TWO_PROBLEMS = ("--op=adam", "--op=gemm", "--shape=n=100", "--shape=m=80,n=200,k=200", "--threads=1", "--budget=10s")


class Tune(CommandTest):
    def stop_during_second_problem(self, signal_number):
        process = self.start("tune", *TWO_PROBLEMS, "-o", self.profile)
        next(line for line in process.stderr if line.startswith("[2/2]"))
        process.send_signal(signal_number)
        output, _ = process.communicate(timeout=60)
        return process.returncode, output

    def tune_until_reached(self, *selectors):
        """Under sanitizers a few seconds may not reach one challenger, so the budget grows until it does."""
        for seconds in (4, 16, 64):
            process = self.start("tune", *selectors, f"--budget={seconds}")
            report, errors = process.communicate(timeout=300)
            if process.returncode != 3:
                break
        self.assertEqual(process.returncode, 0, errors)
        return report

    def stored_sizes(self):
        return [
            entry["problem"]["shape"]["n"] for entry in json.loads(self.profile.read_text())["devices"][0]["entries"]
        ]

    def test_ctrl_c_keeps_what_is_finished(self):
        code, output = self.stop_during_second_problem(signal.SIGINT)
        self.assertEqual(code, 130)
        self.assertIn("Interrupted", output)
        self.assertEqual(self.stored_sizes(), [100])

    def test_a_rerun_resumes_after_sigkill(self):
        self.stop_during_second_problem(signal.SIGKILL)
        results = self.json_of("tune", *TWO_PROBLEMS, "-o", self.profile)["results"]
        self.assertEqual([result["resumed"] for result in results], [True, False])
        self.assertEqual(self.stored_sizes(), [100, 200])
        self.assertEqual([file.name for file in self.folder.iterdir()], ["profile.json"])

    def test_an_application_is_recorded_tuned_and_served(self):
        recording = self.folder / "calls.jsonl"
        self.environment["TFTUNE_RECORD"] = str(recording)
        for _ in range(3):
            output, _ = self.run_program("", "gpu:0", program="example-three-ops")
        self.assertEqual(output.count("source: default"), 3)
        self.assertIn("result: 0.89\n", output)
        self.assertIn("result: 384\n", output)
        del self.environment["TFTUNE_RECORD"]
        recording.write_bytes(b"\xef\xbb\xbf" + recording.read_bytes().replace(b"\n", b"\r\n\r\n"))
        self.assertEqual(
            {problem["op"]: problem["count"] for problem in self.planned("--workload", recording)},
            {"adam": 3, "gemm": 3},
        )

        report = self.tune_until_reached("--workload", recording, "--op", "gemm")
        self.assertRegex(report, r"the recording: \d\.\d\dx as fast")
        self.tune_until_reached("--workload", recording, "--device", "gpu:0")
        output, _ = self.run_program("", "gpu:0", program="example-three-ops")
        self.assertEqual(output.count("source: exact"), 2)
        jsonschema.validate(json.loads((self.folder / "config/tftune/profile.json").read_text()), SCHEMA)

    def test_the_profile_is_written_where_the_library_reads_it(self):
        named = self.folder / "a folder/profile.json"
        tiny = ("--op=adam", "--shape=n=100", "--threads=1")
        self.assertIn(f"TFTUNE_PROFILE='{named.parent}.json'", self.tune_until_reached(*tiny, f"-o{named.parent}.json"))
        self.environment["TFTUNE_PROFILE"] = str(named)
        self.assertIn("finds this profile by itself", self.tune_until_reached(*tiny))
        self.assertEqual(self.json_of("bench", *tiny)["results"][0]["source"], "exact")
        self.assertFalse((self.folder / "config").exists())

    def test_packed_weights_are_tuned_as_cold_as_the_library_takes_them(self):
        for selectors, cache in (
            (["--op=matmul"], "cold"),
            (["--op=gemm", "--attr=b=packed"], "cold"),
            (["--op=gemm"], "hot"),
            (["--op=matmul", "--cache=hot"], "hot"),
        ):
            self.assertEqual(self.planned(*selectors, "--shape=m=1,n=256,k=256")[0]["cache"], cache)

    def test_brief_calls_get_little_of_the_budget(self):
        problems = self.planned("--device=cpu", "--threads=1")
        brief = [one for one in problems if one["op"] == "adam" and one["shape"]["n"] <= 4096]
        products = [one for one in problems if one["op"] == "matmul"]
        self.assertLess(sum(one["budget_seconds"] for one in brief), min(one["budget_seconds"] for one in products))

    def test_a_broken_recording_names_its_line(self):
        (self.folder / "calls.jsonl").write_text('\n{"count": 1, "prob\n{}\n')
        self.assert_refused(("tune", "--workload", "calls.jsonl"), "calls.jsonl, line 2")

    def test_shipped_profiles_pass_the_check_within_a_fleet(self):
        self.write_profile([(*self.planned("--op=adam", "--shape=n=100"), {})])
        shipped = [file for file in (ROOT / "profiles").glob("*.json") if file.name != "profile.schema.json"]
        self.run_program("profile", "merge", self.profile, *shipped, "-o", "fleet.json")
        self.run_program("profile", "check", "fleet.json")

    def test_shipped_profiles_follow_the_schema(self):
        for file in (*(ROOT / "profiles").glob("*.json"), ROOT / "tests/fixtures/format-1.json"):
            if file.name != "profile.schema.json":
                jsonschema.validate(json.loads(file.read_text()), SCHEMA)
