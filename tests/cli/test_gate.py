"""The gate from outside. Programs print made-up times, and real kernels meet a threshold that no noise reaches."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, SMALL_GEMM, CommandTest, wait_for

GENEROUS = ("--threshold=1000%", "--budget=120s", "--threads=1")
FAKE_BUILD = Path(__file__).with_name("fake_build.py")
AWKWARD = '=<b>"a"|`b`</b>&@c\x01\\'


def printing(times):
    return "".join(f"printf '%s\\n' 'tftune-time-ns: {name} {ns}';" for name, ns in times.items())


class GateTest(CommandTest):
    def gate(self, *arguments, code):
        """The verdict of each benchmark by name."""
        self.report = self.json_of("gate", *arguments, code=code)
        return {result["name"]: result["verdict"] for result in self.report["results"]}


class Commands(GateTest):
    def compare(self, before, after, *arguments, code):
        return self.gate("--baseline-cmd", printing(before), "--cmd", printing(after), *arguments, code=code)

    def test_each_printed_name_gets_a_verdict(self):
        verdicts = self.compare({"a": 100, "b c": 100, "old": 1}, {"a": 104, "b c": 106, "young": 1}, code=1)
        self.assertEqual(verdicts, {"a": "pass", "b c": "regression", "old": "missing", "young": "new"})
        self.assertEqual(self.report["verdict"], "regression")
        self.assertAlmostEqual(self.report["results"][1]["ratio_low"], 1.06)

    def test_the_threshold_and_a_rename(self):
        self.compare({"a": 100, "old": 1}, {"a": 106}, "--threshold=0.07", "--allow-missing=old", code=0)
        self.compare({"old": 1}, {"young": 1}, "--allow-missing=old", "--on-inconclusive=warn", code=3)

    def test_a_threshold_for_the_benchmarks_that_match(self):
        sides = ({"disk[n=1]": 100, "cpu": 100}, {"disk[n=1]": 115, "cpu": 104})
        self.compare(*sides, "--threshold=*[n=1]=20%", code=0)
        verdicts = self.compare(*sides, "--threshold=disk*=20%", "--threshold=3%", code=1)
        self.assertEqual(verdicts, {"disk[n=1]": "pass", "cpu": "regression"})
        self.assertEqual([result["threshold"] for result in self.report["results"]], [0.03, 0.2])
        commands = ("gate", "--baseline-cmd", printing(sides[0]), "--cmd", printing(sides[1]))
        self.assert_refused((*commands, "--threshold=disc*=20%"), "no benchmark matches 'disc*'")

    def test_a_benchmark_without_a_time_holds_up_a_pass_unless_it_is_excused(self):
        sides = ({"a": 100, "b": "nan"}, {"a": 100, "b": 500})
        self.assertEqual(self.compare(*sides, "--on-inconclusive=warn", code=3), {"a": "pass", "b": "unmeasured"})
        self.assertEqual(self.compare(*sides, "--allow-missing=b", code=0), {"a": "pass", "b": "excused"})

    def test_a_program_that_runs_for_a_set_time_is_not_timed_whole(self):
        spin = "import time\nend = time.monotonic() + 1\nwhile time.monotonic() < end: pass"
        (self.folder / "spin.py").write_text(spin)
        for command in (f"{sys.executable} -S spin.py", f"{sys.executable} -m timeit -n 1 pass"):
            self.assert_refused(("gate", "--baseline-cmd", command, "--cmd", command), "runs for a set time")
        work = f"{sys.executable} -Sc 'sum(range(3000000))'"
        verdicts = self.gate("--baseline-cmd", work, "--cmd", work, *GENEROUS[:2], code=0)
        self.assertEqual(verdicts, {"whole process": "pass"})

    def test_the_text_has_failures_first_says_a_note_once_and_fits_its_width(self):
        before = {f"same {index}": 100 for index in range(30)} | {"long/" * 30: 100, "worse": 100, "worst": 100}
        after = before | {"worse": 110, "worst": 200, "young 1": 1, "young 2": 1}
        text, _ = self.run_program("gate", "--baseline-cmd", printing(before), "--cmd", printing(after), code=1)
        rows = [line.split()[0] for line in text.splitlines() if " regression" in line and "%  " in line]
        self.assertEqual((text.splitlines()[1].split()[0], rows), ("worst", ["worst", "worse"]))
        self.assertLessEqual(max(map(len, text.splitlines())), 100)
        self.assertIn("long/" * 30, text.replace("\n", ""))
        self.assertEqual(text.count("only the candidate has it"), 1)
        self.assertIn("And 11 more", text)

    def test_help_has_examples_and_no_lists_of_exclusions(self):
        text, _ = self.run_program("help", "gate")
        self.assertEqual(text, self.run_program("gate", "--help")[0])
        self.assertIn("tftune gate --base main", text)
        self.assertNotIn("Excludes", text)
        self.assertEqual(self.run_program("help")[0], self.run_program("--help")[0])

    def test_the_whole_process_is_timed_without_a_printed_time(self):
        verdicts = self.gate("--baseline-cmd=true", "--cmd=true", *GENEROUS[:2], code=0)
        self.assertEqual(verdicts, {"whole process": "pass"})

    def test_commands_get_all_cpus_though_openmp_binds_threads(self):
        self.environment["OMP_PROC_BIND"] = "true"
        command = f"test $(nproc) = {len(os.sched_getaffinity(0))} && echo tftune-time-ns: 100"
        self.assertEqual(list(self.gate("--baseline-cmd", command, "--cmd", command, code=0).values()), ["pass"])

    def test_noise_is_inconclusive_and_may_be_a_warning(self):
        swinging = "n=$(cat n || echo 0); echo $((n + 1)) >n; echo tftune-time-ns: 1e$((n / 7 % 2 * 200 - 100))"
        arguments = ("--baseline-cmd=echo tftune-time-ns: 1", f"--cmd=sleep 0.02; {swinging}", "--budget=2s")
        self.assertEqual(self.gate(*arguments, code=3), {"own time": "inconclusive"})
        code = 0 if self.report["comparable"] else 3
        self.assertIn("inconclusive", self.run_program("gate", *arguments, "--on-inconclusive=WARN", code=code)[0])

    def test_a_failing_candidate_fails_and_a_failing_baseline_is_no_pass(self):
        self.gate("--baseline-cmd=true", "--cmd=echo bad sum >&2; exit 7", code=1)
        self.assertIn("exit code 7: bad sum", self.report["results"][0]["note"])
        self.gate("--baseline-cmd=true", "--cmd=echo tftune-time-ns: nan", code=1)
        self.gate("--baseline-cmd=false", "--cmd=true", "--on-inconclusive=warn", code=3)
        self.gate("--baseline-cmd=sleep 100", "--cmd=true", "--budget=100ms", code=3)
        self.assert_refused(("gate", "--baseline-cmd=true", "--cmd=./absent"), "the candidate cannot be run")

    def test_ctrl_c_ends_it_without_a_verdict(self):
        process = self.start("gate", "--baseline-cmd=touch started; sleep 100", "--cmd=true")
        wait_for((self.folder / "started").exists)
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.communicate(timeout=60)[0], "")
        self.assertEqual(process.returncode, 128 + signal.SIGINT)

    def test_every_format_from_one_run_keeps_names_as_text(self):
        formats = ("json", "Markdown", "junit", "csv", "gbench", "gbench-baseline", "customSmallerIsBetter")
        outputs = [f"--out={name}={name}" for name in formats]
        self.compare({AWKWARD: 100, "fine": 50, "gone": 1}, {AWKWARD: 200, "fine": 50}, *outputs, code=1)
        text = {name: (self.folder / name).read_text() for name in formats}
        shown = AWKWARD.replace("\x01", "?")
        self.assertEqual(json.loads(text["json"]), self.report)

        suite = ElementTree.fromstring(text["junit"])[0]
        self.assertEqual((suite.get("tests"), suite.get("failures")), ("3", "2"))
        self.assertEqual((suite[0].get("name"), suite[0][0].tag), (shown, "failure"))

        rows = list(csv.DictReader(text["csv"].splitlines()))
        self.assertEqual([row["name"] for row in rows], ["'" + shown, "fine", "gone"])
        self.assertEqual([row["ratio"] for row in rows], ["2.0", "1.0", ""])

        table = [line.split("|") for line in text["Markdown"].splitlines() if line.startswith("|")]
        self.assertEqual({len(row) for row in table}, {9})
        self.assertEqual(ElementTree.fromstring(table[2][1].strip()).text, shown)
        self.assertEqual([row[6].strip() for row in table[2:]], ["**regression**", "**missing**", "pass"])

        points = json.loads(text["customSmallerIsBetter"])
        self.assertEqual([(point["name"], round(point["value"])) for point in points], [(AWKWARD, 200), ("fine", 50)])

        script = ["/usr/share/benchmark/compare.py", "-d", "diff", "benchmarks", "gbench-baseline", "gbench"]
        subprocess.run([sys.executable, "-B", *script], cwd=self.folder, check=True, capture_output=True)
        self.assertAlmostEqual(json.loads((self.folder / "diff").read_text())[0]["measurements"][0]["time"], 1)

    def test_bad_usage(self):
        commands = ("gate", "--baseline-cmd=touch ran", "--cmd=true")
        for threshold in ("nan", "nan%", "inf%", "-5%", "0", "5", "5x"):
            self.assert_refused((*commands, f"--threshold={threshold}"), "--threshold must be")
        self.assert_refused((*commands, "--out=pdf=a"), "with a format among json")
        self.assert_refused((*commands, "--out=csv=absent/a"), "cannot write absent/a")
        self.assert_refused((*commands, "--out=csv=a", "--out=json=./a"), "would overwrite")
        self.assert_refused((*commands, "--op=adam"), "excludes")
        self.assert_refused((*commands, "--baseline=a"), "excludes")
        self.assert_refused(commands[:2], "requires --cmd")
        self.assert_refused(("gate", "--baseline=a", "--out=json=a"), "would overwrite")
        self.assert_refused(("gate",), "name a baseline")
        self.assertEqual(list(self.folder.iterdir()), [])


class Builds(GateTest):
    def fake(self, name, protocols=(1,), **behaviours):
        script = self.folder / name
        settings = json.dumps({"protocols": protocols, "ops": behaviours})
        script.write_text(f"#!/bin/sh\nexec {sys.executable} -BS {FAKE_BUILD} '{settings}'\n")
        script.chmod(0o755)
        return script

    def test_a_build_passes_against_itself(self):
        selectors = (*SMALL_GEMM, "--op=adam", "--shape=n=1000")
        verdicts = self.gate("--baseline-exe", BUILD / "tftune", *selectors, *GENEROUS, code=0)
        self.assertEqual(verdicts, {"gemm m=24,n=96,k=64 cpu x1": "pass", "adam n=1000 cpu x1": "pass"})

    def test_each_problem_of_either_build_gets_a_verdict(self):
        old = self.fake("old", same=100, slower=100, breaks=100, crashes=100, mended="wrong", gone=100)
        new = self.fake("new", same=100, slower=110, breaks="wrong", crashes="crash", mended=9, young=1)
        verdicts = self.gate("--baseline-exe", old, "--exe", new, code=1)
        expected = {"same": "pass", "slower": "regression", "breaks": "wrong", "crashes": "wrong"}
        expected |= {"mended": "unmeasured", "young": "new", "gone": "missing"}
        self.assertEqual({name.split()[0]: verdict for name, verdict in verdicts.items()}, expected)
        self.gate("--baseline-exe", old, "--exe", new, "--op=same,young", code=0)
        self.gate("--baseline-exe", old, "--exe", new, "--op=young", code=3)

    def test_stalled_samples_do_not_count(self):
        self.gate("--baseline-exe", self.fake("old", a=100), "--exe", self.fake("new", a="stalled"), code=0)

    def test_a_wrong_candidate_fails_even_beside_a_wrong_baseline(self):
        build = self.fake("both", broken="wrong", fine=1)
        self.gate("--baseline-exe", build, "--exe", build, code=1)

    def test_builds_that_cannot_understand_each_other_are_refused(self):
        ours, other = self.fake("ours", a=1), self.fake("other", (7,), a=1)
        for old, new in ((other, ours), (ours, other)):
            self.assert_refused(("gate", "--baseline-exe", old, "--exe", new), "other (tftune 0.0.0) and this build")

    def test_both_builds_must_read_a_named_profile(self):
        (problem,) = self.planned(*SMALL_GEMM, "--threads=1")
        self.write_profile([(problem, {"kc": 16})])
        options = ("--profile", self.profile, *SMALL_GEMM, *GENEROUS)
        self.gate("--baseline-exe", BUILD / "tftune", *options, code=0)
        self.assert_refused(("gate", "--baseline-exe", self.fake("old", gemm=1), *options), "does not confirm")

    def test_what_is_no_build_is_refused(self):
        self.assert_refused(("gate", "--baseline-exe=./absent"), "No such file")
        self.assert_refused(("gate", "--baseline-exe=true"), "does not answer as a build of tftune")
        self.assert_refused(("gate", "--baseline-exe", BUILD / "tftune", "--op=gem"), "neither build has an op 'gem'")


class Profiles(GateTest):
    def setUp(self):
        super().setUp()
        (problem,) = self.planned(*SMALL_GEMM, "--threads=1")
        self.old = self.write_profile([(problem, {"kc": 16})])
        self.old["devices"][0]["entries"][0]["evidence"]["reach"] = {"least": {"m": 24}, "most": {"m": 30}}
        self.new = json.loads(json.dumps(self.old))
        self.entry = self.new["devices"][0]["entries"][0]

    def compare(self, *arguments, code):
        self.profile.write_text(json.dumps(self.old))
        (self.folder / "new.json").write_text("\ufeff" + json.dumps(self.new, indent=1), newline="\r\n")
        profiles = ("--baseline-profile", self.profile, "--profile=new.json")
        return sorted(self.gate(*profiles, *GENEROUS, *arguments, code=code).values())

    def test_only_changed_configs_are_timed(self):
        self.entry["evidence"]["tuned_ns"] = 7
        self.assertEqual(self.compare(code=0), [])
        self.entry["config"]["kc"] = 32
        self.assertEqual(self.compare(code=0), ["pass"])
        self.assertGreaterEqual(self.report["results"][0]["blocks"], 4)
        self.assertEqual(
            self.compare("--op=gemm", "--shape=m=25,n=96,k=64", "--shape=m=1,n=1,k=1", code=0), ["pass"] * 2
        )
        self.assertEqual([result["blocks"] > 0 for result in self.report["results"]], [True, False])

    def test_a_budget_that_ends_while_the_changes_are_read_is_no_pass(self):
        self.entry["config"]["kc"] = 32
        self.compare(code=0)
        profiles = ("--baseline-profile", self.profile, "--profile=new.json", "--on-inconclusive=warn")
        self.assertEqual(self.gate(*profiles, "--budget=0.01ms", code=3), {"1 further change": "unmeasured"})

    def test_an_illegal_entry_fails(self):
        self.entry["config"]["kc"] = 0
        self.assertEqual(self.compare(code=1), ["wrong"])

    def test_changes_that_this_release_cannot_read_are_named(self):
        self.new["devices"].append({"hardware": {"kind": "npu"}, "entries": []})
        self.new["devices"][0]["entries"].append({**self.entry, "problem": {"op": "later", "shape": "any"}})
        self.assertEqual(self.compare(code=0), [])
        _, warnings = self.run_program("gate", "--baseline-profile", self.profile, "--profile=new.json")
        self.assertRegex(warnings, "a kind of device that .*\n.* entries of an op that")

    def test_changes_for_other_machines_are_listed_and_alone_never_pass(self):
        other = json.loads(json.dumps(self.new["devices"][0]))
        other["hardware"]["microarchitecture"] = "another"
        self.new["devices"].append(other)
        self.assertEqual(self.compare("--on-inconclusive=warn", code=3), ["unmeasured"])
        self.assertEqual(self.compare(*SMALL_GEMM, code=3), ["pass", "unmeasured"])
        self.new["devices"][0]["entries"] = []
        self.assertEqual(self.compare(code=0), ["pass", "unmeasured"])


class Results(GateTest):
    def setUp(self):
        super().setUp()
        self.saved = self.json_of("bench", *SMALL_GEMM, "--threads=1")
        self.result = self.saved["results"][0]

    def compare(self, *arguments, code):
        (self.folder / "saved.json").write_text(json.dumps(self.saved))
        return sorted(self.gate("--baseline=saved.json", *GENEROUS, *arguments, code=code).values())

    def test_times_count_relative_to_the_calibration(self):
        self.result["median_ns"] *= 1000
        self.assertEqual(self.compare(code=0), ["pass"])
        self.assertGreater(self.report["results"][0]["resolution"], 0.01)
        self.assertEqual(self.compare("--op=gemm", "--shape=m=1,n=2,k=3", code=1), ["missing", "new"])
        self.result["median_ns"] /= 1e6
        self.assertEqual(self.compare(code=1), ["regression"])

    def test_other_hardware_is_refused(self):
        for place, key in ((self.saved["machine"]["cpu"], "model"), (self.result["hardware"], "name")):
            original, place[key] = place[key], "Another CPU"
            self.assertEqual(self.compare("--on-inconclusive=warn", code=3), ["unmeasured"])
            self.assertIn("Another CPU", self.report["results"][0]["note"])
            place[key] = original

    def test_other_files_are_refused(self):
        self.result["calibration"]["ns"] = 0
        for content, cause in ((self.saved, '"ns" must be above zero'), ({"format": 1}, "machine"), ([], "format")):
            self.profile.write_text(json.dumps(content))
            self.assert_refused(("gate", "--baseline", self.profile), cause)
