"""The files that each release stored open whole, in every command that reads their kind."""

import hashlib
import json
import re
import shutil
import unittest
from collections import Counter

import jsonschema
from harness import ROOT, SMALL_GEMM, CommandTest

RELEASED = ROOT / "tests/released"
SCHEMA = json.loads((ROOT / "profiles/profile.schema.json").read_text())


def load(file):
    return json.loads(file.read_text())


def problem_today(problem):
    one_bit = {"op": "matmul", "attributes": {"weights": "q1_0"}}
    return problem | one_bit if problem["op"] == "gemm_q1" else problem


def entry_today(entry):
    if entry["problem"]["op"] != "gemm_q1":
        return entry
    return entry | {
        "problem": problem_today(entry["problem"]),
        "config": entry["config"] | {"k_parts": 1},
        "evidence": entry["evidence"] | {"without": "amx_tile"},
    }


def entries_of(profile):
    return [entry for device in profile["devices"] for entry in device["entries"]]


def identity(problem):
    return json.dumps([problem[key] for key in ("op", "dtype", "shape", "attributes", "cache")], sort_keys=True)


class Frozen(unittest.TestCase):
    def test_every_file_has_its_recorded_sum(self):
        """A file that changed would prove nothing about its release."""
        lists = list(RELEASED.glob("*/SHA256SUMS"))
        self.assertIn(RELEASED / "0.1.0/SHA256SUMS", lists)
        recorded = {}
        for sums in lists:
            for line in sums.read_text().splitlines():
                digest, name = line.split(maxsplit=1)
                recorded[f"{sums.parent.name}/{name}"] = digest
        present = {
            file.relative_to(RELEASED).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in RELEASED.rglob("*")
            if file.is_file() and file not in lists
        }
        differing = sorted(name for name in recorded | present if recorded.get(name) != present.get(name))
        self.assertEqual(differing, [], "These files under tests/released were changed, added or removed.")


class Released(CommandTest):
    def each(self, name):
        """That file of every release."""
        files = sorted(RELEASED.glob(f"*/{name}"))
        self.assertGreaterEqual(len(files), 2)
        return files

    def report_of(self, file):
        self.run_program("report", file, "-o", "report.html")
        return (self.folder / "report.html").read_text()

    def test_a_profile_is_rewritten_with_every_entry(self):
        for file in self.each("profile.json"):
            expected = [entry_today(entry) for entry in entries_of(load(file))]
            for command in (("merge",), ("extract", "--machine", file.with_name("machine.json"))):
                self.profile.write_text(self.run_program("profile", *command, file)[0])
                jsonschema.validate(load(self.profile), SCHEMA)
                self.assertEqual(load(self.profile)["format"], 2)
                self.assertCountEqual(entries_of(load(self.profile)), expected)
                self.run_program("profile", "diff", "--exit-code", file, self.profile)
                self.assertEqual(
                    self.json_of("gate", "--baseline-profile", file, "--profile", self.profile)["results"], []
                )

    def test_tuning_into_a_profile_keeps_every_entry(self):
        for file in self.each("profile.json"):
            shutil.copyfile(file, self.profile)
            self.run_program("tune", *SMALL_GEMM, "--threads=1", "--budget=1s", "-o", self.profile)
            tuned = load(self.profile)
            self.assertEqual(tuned["format"], 2)
            self.assertEqual(len(entries_of(tuned)), len(entries_of(load(file))) + 1)
            for entry in entries_of(load(file)):
                self.assertIn(entry_today(entry), entries_of(tuned))
            self.assertEqual(self.run_program("profile", "merge", self.profile)[0], self.profile.read_text())

    def test_every_entry_of_a_profile_is_shown_and_serves_its_machine(self):
        for file in self.each("profile.json"):
            expected = [entry_today(entry) for entry in entries_of(load(file))]
            shown = entries_of(self.json_of("profile", "show", file)["profiles"][0])
            self.assertEqual([entry["config"] for entry in shown], [entry["config"] for entry in expected])
            self.assertEqual({entry["fault"] for entry in shown}, {""})
            machine = ("--machine", file.with_name("machine.json"))
            self.run_program("profile", "check", file, *machine)
            served = self.json_of("profile", "explain", file, *machine)["results"]
            self.assertEqual([one["source"] for one in served], ["exact"] * len(expected))
            self.assertEqual([one["evidence"] for one in served], [entry["evidence"] for entry in expected])
            page = self.report_of(file)
            self.assertIn("q1_0", page)
            self.assertNotIn("gemm_q1", page)

    def test_every_recorded_call_is_planned(self):
        for file in self.each("calls.jsonl"):
            recorded, planned = Counter(), Counter()
            for line in map(json.loads, file.read_text().splitlines()):
                recorded[identity(problem_today(line["problem"]))] += line["count"]
            for problem in self.planned("--workload", file):
                planned[identity(problem)] += problem["count"]
            self.assertEqual(planned, recorded)

    def test_every_result_is_reported_and_gated(self):
        for file in self.each("bench.json"):
            results = load(file)["results"]
            page = self.report_of(file)
            for result in results:
                self.assertIn(result["op"], page)
            # The verdicts depend on whether this is the machine of the file.
            output, errors = self.start("gate", "--baseline", file, "--budget=1s", "--json").communicate(timeout=300)
            self.assertTrue(output, errors)
            self.assertEqual(
                [row["name"].split()[0] for row in json.loads(output)["results"]], [one["op"] for one in results]
            )
        for file in self.each("gate.json"):
            page = self.report_of(file)
            for result in load(file)["results"]:
                self.assertRegex(page, rf">{re.escape(result['name'])}<")

    def test_each_kind_of_results_file_names_its_machine(self):
        for name in ("machine.json", "bench.json", "gate.json"):
            for file in self.each(name):
                self.assertIn(load(file).get("machine", load(file))["cpu"]["model"], self.report_of(file))
                self.run_program("profile", "explain", file.with_name("profile.json"), "--machine", file)

    def test_a_saved_result_of_gemm_q1_gates_matmul_beside_its_own(self):
        selectors = ("--op=matmul", "--attr=weights=q1_0", "--shape=m=2,n=16,k=128", "--threads=1", "--cache=hot")
        saved = self.json_of("bench", *selectors)
        own = saved["results"][0]
        own["median_ns"] *= 1000
        saved.update(format=1, results=[own | {"op": "gemm_q1", "attributes": {}}, own])
        self.profile.write_text(json.dumps(saved))
        report = self.json_of("gate", "--baseline", self.profile, "--budget=5m", *selectors)
        self.assertEqual([row["verdict"] for row in report["results"]], ["pass", "pass"])

    def test_a_later_format_is_refused_with_its_remedy(self):
        released = RELEASED / "0.2.0"
        for name, commands in {
            "profile.json": [("profile", "show"), ("report",), ("tune", *SMALL_GEMM, "-o")],
            "bench.json": [("gate", "--baseline"), ("report",)],
            "gate.json": [("report",)],
            "machine.json": [("profile", "check", released / "profile.json", "--machine"), ("report",)],
        }.items():
            self.profile.write_text(json.dumps(load(released / name) | {"format": 3}))
            for command in commands:
                self.assert_refused((*command, self.profile), "has format 3, and this release reads up to 2: upgrade")

    def test_what_is_written_has_the_present_format(self):
        for command in (("detect",), ("bench", *SMALL_GEMM), ("tune", *SMALL_GEMM, "--budget=1s", "-o", self.profile)):
            self.assertEqual(self.json_of(*command)["format"], 2)
