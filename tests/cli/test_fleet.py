"""Many machines: shards, merging, comparing, coverage and extracts."""

import copy
import json
import subprocess
import textwrap

import jsonschema
from harness import BUILD, ROOT, SMALL_GEMM, CommandTest

SCHEMA = json.loads((ROOT / "profiles/profile.schema.json").read_text())
THREE_SIZES = ("--op=adam", "--shape=n=100", "--shape=n=200", "--shape=n=300", "--threads=1")
FIXTURE = ROOT / "tests/fixtures/format-1.json"


class Fleet(CommandTest):
    def write(self, name, document):
        (self.folder / name).write_text(json.dumps(document))

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def write_two_machines(self):
        """This one, in profile.json, and one with far more cores, in big.json with its big.machine."""
        own = self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 24})])
        machine = self.json_of("detect")
        changes = {"microarchitecture": "Big-1", "physical_cores": 512, "logical_cpus": 512}
        machine["cpu"].update(changes, model="Big", usable_threads=512)
        self.write("big.machine", machine)
        big = copy.deepcopy(own)
        big["devices"][0]["hardware"].update(changes, name="Big")
        big["devices"][0]["entries"][0]["problem"]["threads"] = 512
        big["devices"][0]["entries"][0]["config"] = {"kc": 32, "threads": 300}
        self.write("big.json", big)
        self.run_program("profile", "merge", "big.json", self.profile, "-o", "fleet.json")

    def test_shards_divide_a_workload(self):
        shards = [self.planned("--shard", f"{number}/3") for number in (1, 2, 3)]
        names = [[json.dumps({**one, "budget_seconds": 0}) for one in shard] for shard in shards]
        whole = [(json.dumps({**one, "budget_seconds": 0}), one["budget_seconds"]) for one in self.planned()]
        self.assertCountEqual([name for shard in names for name in shard], [name for name, _ in whole])
        loads = [sum(seconds for name, seconds in whole if name in shard) for shard in names]
        self.assertLess(max(loads), 1.1 * min(loads))
        for shard, message in (("0/3", "at least 1"), ("4/3", "from 1 to N"), ("3", "takes I/N"), ("1/x", "whole")):
            self.assert_refused(("tune", "--dry-run", "--shard", shard), message)

    def test_an_empty_shard_leaves_a_profile_that_merges(self):
        self.assertEqual(self.json_of("tune", *THREE_SIZES, "--shard=4/4", "-o", self.profile)["results"], [])
        self.assertEqual(json.loads(self.run_program("profile", "merge", self.profile)[0])["devices"], [])

    def test_merge_gives_the_same_bytes_in_any_order_and_loses_nothing(self):
        self.write_two_machines()
        forward, _ = self.run_program("profile", "merge", self.profile, "big.json", FIXTURE)
        self.assertEqual(self.run_program("profile", "merge", FIXTURE, "fleet.json", "big.json")[0], forward)
        jsonschema.validate(json.loads(forward), SCHEMA)
        _, errors = self.run_program("profile", "merge", FIXTURE, "-o", "fleet.json")
        self.assertIn("kept from fleet.json that no input file has: 2", errors)
        self.assertEqual((self.folder / "fleet.json").read_text(), forward)
        (self.folder / "torn.json").write_text(forward[:500])
        self.assert_refused(("profile", "merge", "torn.json", "-o", "fleet.json"), "torn.json: not valid JSON")
        self.assert_refused(("profile", "merge", "fleet.json", "-o", "torn.json"), "left as it is")
        self.assertEqual((self.folder / "fleet.json").read_text(), forward)

    def test_diff_names_the_knob_and_the_device(self):
        self.write_two_machines()
        self.assertIn("the same", self.run_program("profile", "diff", "big.json", "big.json", "--exit-code")[0])
        earlier = self.read("profile.json")
        earlier["devices"][0]["entries"][0]["config"]["kc"] = 16
        self.write("old.json", earlier)
        output, _ = self.run_program("profile", "diff", "old.json", "fleet.json", "--exit-code", code=1)
        self.assertRegex(output, r"changed +gemm m=24,n=96,k=64 .*kc 16 -> 24")
        self.assertRegex(output, r"Big .*: added")
        changes = [device["change"] for device in self.json_of("profile", "diff", "fleet.json", "old.json")["devices"]]
        self.assertCountEqual(changes, ["changed", "removed"])

    def test_check_covers_a_workload_here_and_on_another_machine(self):
        self.write_two_machines()
        near, far = ("--op=gemm", "--shape=m=30,n=96,k=64"), ("--op=gemm", "--shape=m=2048,n=96,k=64")
        self.run_program("profile", "check", "fleet.json", *near)
        self.assertIn(
            "no entry of its own", self.run_program("profile", "check", "fleet.json", *near, "--exact", code=1)[0]
        )
        self.assertIn("is not covered", self.run_program("profile", "check", "fleet.json", *far, code=1)[0])
        self.run_program("profile", "check", "fleet.json", "--covers", code=1)
        self.run_program("profile", "check", self.profile, "--machine=big.machine", code=1)
        (report,) = self.json_of("profile", "check", "fleet.json", "--machine=big.machine", "--exact", *SMALL_GEMM)[
            "profiles"
        ]
        config = report["coverage"][0]["config"]
        self.assertEqual((config["kc"], config["threads"]), (32, 300))
        self.assert_refused(("profile", "check", "fleet.json", "--machine=big.json"), "describes no machine")

    def test_extract_keeps_what_serves_the_chosen_machines(self):
        self.write_two_machines()
        for choice, same_as in (
            ((), "profile.json"),
            (("--machine=big.machine",), "big.json"),
            (("--name=bIG",), "big.json"),
        ):
            self.run_program("profile", "extract", "fleet.json", *choice, "-o", "part.json")
            self.assertEqual(self.read("part.json"), self.read(same_as))
        self.assertEqual(len((self.folder / "part.json").read_text().splitlines()), 3)
        self.assert_refused(("profile", "extract", "fleet.json", "--name=Big", "--name=Vax"), "a device named 'Vax'")
        self.assert_refused(("profile", "extract", "fleet.json", "-o", "./fleet.json"), "would lose")

    def test_what_the_evidence_lacks_is_shown(self):
        document = self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 24})])
        entry = document["devices"][0]["entries"][0]
        entry["evidence"].update(kernels="oneDNN 2.6", unchecked=True)
        for op in ("gemm", "my_kernel"):
            entry["problem"]["op"] = op
            self.write("profile.json", document)
            for command in ("show", "explain"):
                output, _ = self.run_program("profile", command, self.profile)
                self.assertIn("kernels of oneDNN 2.6; output unchecked", output)

    def test_a_spec_is_covered_as_a_built_in_op_is(self):
        spec = {"name": "own", "knobs": {"tile": [1, 2]}, "shapes": [{"n": 8}], "run": ["echo", "tftune-time-ns: 5"]}
        self.write("spec.json", spec)
        (problem,) = self.planned("--spec=spec.json")
        self.write_profile([(problem, {"tile": 2})])
        (report,) = self.json_of("profile", "check", self.profile, "--spec=spec.json", "--exact")["profiles"]
        self.assertEqual(report["coverage"][0]["config"], {"tile": 2})
        self.write("spec.json", spec | {"knobs": {"tile": [1, 4]}})
        self.assertIn("not usable", self.run_program("profile", "check", self.profile, "--spec=spec.json", code=1)[0])


class SlurmScript(CommandTest):
    """With an sbatch that runs each task at once. scripts/test-slurm uses a real Slurm."""

    SBATCH = """\
        #!/usr/bin/env bash
        tasks=0
        while [[ $1 == -* ]]; do
          case $1 in --array=*) tasks=${1#*=} ;; --output=*) log=${1#*=} ;; esac
          shift
        done
        for task in ${tasks//,/ }; do
          [[ $task == "${LOST_TASK:-}" ]] || SLURM_ARRAY_TASK_ID=$task "$@" &>"${log//%a/$task}"
        done
        code=$?
        echo "17;cluster"
        [[ $tasks != 0 ]] || exit $code
        """

    def submit(self, *selectors, **environment):
        (self.folder / "sbatch").write_text(textwrap.dedent(self.SBATCH))
        (self.folder / "sbatch").chmod(0o755)
        environment.update(TFTUNE=str(BUILD / "tftune"), PATH=f"{self.folder}:{self.environment['PATH']}")
        options = ("--kind=--constraint=a", "--shards", "2", "--budget=1m", "-o", "the $(fleet).json", "--wait", "--")
        command = (ROOT / "scripts/slurm-tune", *options, *selectors)
        return subprocess.run(
            command, env=self.environment | environment, cwd=self.folder, text=True, capture_output=True, check=False
        )

    def test_a_lost_shard_fails_the_merge_and_is_all_that_a_rerun_submits(self):
        first = self.submit(*THREE_SIZES, LOST_TASK="2")
        self.assertEqual(first.returncode, 1, first)
        self.assertIn("shard 2 did not finish", first.stdout)
        second = self.submit(*THREE_SIZES)
        self.assertEqual(second.returncode, 0, second)
        self.assertIn("job 17: shards 2 of 2", second.stdout)
        self.run_program("profile", "check", "the $(fleet).json", "--exact", *THREE_SIZES)

    def test_a_mistake_in_the_selectors_submits_nothing(self):
        refused = self.submit("--op=gemmm")
        self.assertEqual((refused.returncode, refused.stdout), (2, ""))
        self.assertIn("gemmm", refused.stderr)
