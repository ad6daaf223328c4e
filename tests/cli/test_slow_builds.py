"""A spec's builds: side by side, kept in the cache, and remembered. Also its ranges, variables and counts."""

import json
import os

from harness import BUILD, CommandTest, wait_for
from test_spec import alive

# A build logs its start and its end. With the file `together`, it waits until four have started.
BUILD_SCRIPT = """
echo "start $1" >> log
while test -e together && test "$(grep -c start log)" -lt 4; do sleep 0.01; done
test -e "hang$1" && { echo $$ > pid; mv pid hung; exec sleep 600; }
test -e padded && head -c 300000 /dev/zero > "$2/padding"
echo "echo run $1 >> log; echo tftune-time-ns: ${1}00" > "$2/program"
echo "end $1" >> log
"""


class SlowBuilds(CommandTest):
    def setUp(self):
        super().setUp()
        (self.folder / "build.sh").write_text(BUILD_SCRIPT)
        self.write_spec()
        self.tuning = ("tune", "--spec=spec.json", "-o", self.profile, "--budget=8s")

    def write_spec(self, **keys):
        spec = {
            "name": "slow",
            "knobs": {"a": {"from": 1, "to": 8}},
            "default": {"a": 8},
            "sources": ["build.sh"],
            "build": ["sh", "build.sh", "{a}", "{dir}"],
            "run": ["sh", "{dir}/program"],
        }
        (self.folder / "spec.json").write_text(json.dumps(spec | keys))

    def tune(self, *more):
        """The result, and the log as pairs of an event and a knob's value."""
        log = self.folder / "log"
        log.write_text("")
        self.document = self.json_of(*self.tuning, *more)
        self.log = [(line.split()[0], int(line.split()[1])) for line in log.read_text().splitlines()]
        return self.document["results"][0]

    def logged(self, event):
        return sorted(value for logged, value in self.log if logged == event)

    def test_builds_run_side_by_side_and_never_beside_a_run(self):
        (self.folder / "together").touch()
        self.assertEqual(self.tune("--jobs=4")["config"], {"a": 1})
        self.assertEqual(self.logged("start"), list(range(1, 9)))
        building = most = 0
        for event, _ in self.log:
            building += {"start": 1, "end": -1, "run": 0}[event]
            most = max(most, building)
            self.assertFalse(event == "run" and building)
        self.assertEqual(most, 4)
        self.assertGreater(min(self.document["building_seconds"], self.document["measuring_seconds"]), 0)

    def test_a_second_run_builds_and_measures_only_what_is_new(self):
        self.write_spec(knobs={"a": [8, 7, 6, 5]})
        self.assertEqual(self.tune()["remembered"], 0)
        self.write_spec()
        result = self.tune()
        self.assertEqual((result["config"], result["tried"], result["remembered"]), ({"a": 1}, 8, 4))
        self.assertEqual((self.logged("start"), set(self.logged("run"))), ([1, 2, 3, 4], {1, 2, 3, 4, 5, 8}))
        self.assertRegex(self.run_program(*self.tuning)[0], r"Building took .* measuring .*\nWent on from 8 eval")

    def test_a_changed_source_or_named_file_and_fresh_build_anew_and_so_does_bench(self):
        for sources in (["build.sh"], None):
            self.write_spec(knobs={"a": [8, 7]}, sources=sources)
            self.tune()
            (self.folder / "build.sh").write_text(BUILD_SCRIPT + f"# {sources}\n")
            self.assertEqual((self.tune()["remembered"], self.logged("start")), (0, [7, 8]))
        self.assertEqual((self.tune("--fresh")["remembered"], self.logged("start")), (0, [7, 8]))
        (self.folder / "log").write_text("")
        self.run_program("bench", "--spec=spec.json")
        self.assertIn("start 8", (self.folder / "log").read_text())

    def test_the_cache_stays_within_its_limit(self):
        (self.folder / "padded").touch()
        self.environment["TFTUNE_CACHE_MIB"] = "1"
        self.assertEqual(self.tune()["config"], {"a": 1})
        self.assertEqual(len(list(self.folder.glob("cache/tftune/builds/*"))), 3)
        self.environment["TFTUNE_CACHE_MIB"] = "1G"
        self.assert_refused(self.tuning, "TFTUNE_CACHE_MIB must be a whole number")

    def test_a_build_that_outlasts_the_budget_or_the_tuner_costs_only_itself(self):
        (self.folder / "hang1").touch()
        self.assertEqual(self.tune("--jobs=8")["config"], {"a": 2})
        self.assertFalse(alive((self.folder / "hung").read_text().strip()))
        (self.folder / "hung").unlink()
        with self.start(*self.tuning[:-1], "--jobs=2") as process:
            wait_for((self.folder / "hung").exists)
            process.kill()
        wait_for(lambda: not alive((self.folder / "hung").read_text().strip()))
        (self.folder / "hang1").unlink()
        self.assertEqual((self.tune()["config"], self.logged("start")), ({"a": 1}, [1]))

    def test_what_has_no_effect_is_said(self):
        self.assert_refused(("tune", "--op=adam", "--jobs=2"), "--jobs is for the builds of a spec")
        self.write_spec(build=None, run=["true"])
        self.environment["XDG_CACHE_HOME"] = str(self.folder / "build.sh")
        notes = self.json_of(*self.tuning, "--jobs=2", "--dry-run")["notes"]
        self.assertRegex("\n".join(notes), "--jobs does nothing.*\nnothing is kept")

    def test_ranges_variables_and_constraints(self):
        self.environment |= {"KEPT": "kept", "A": "replaced"}
        self.write_spec(
            knobs={"a": {"From": 2, "to": 100, "times": 2}, "b": {"from": -3, "to": 4, "step": 3}},
            constraints=["a in [2, 2 ** 3, 16, 64] and b not in (0,)", "min(a, 99) < max(b, 9, 17)"],
            env={"A": "{a} $HOME", "B": "{b}", "C": 1.50},
            build=None,
            run=["sh", "-c", 'echo "$A $B $KEPT" >> seen; echo tftune-time-ns: 5'],
        )
        self.tune()
        expected = {f"{a} $HOME {b} kept" for a in (2, 8, 16) for b in (-3, 3)}
        self.assertEqual(set((self.folder / "seen").read_text().splitlines()), expected)

    def test_flops_and_bytes_give_a_roofline(self):
        self.write_spec(shapes=[{"n": 64}], flops="2 * N ** 3", bytes="12 * n * n")
        document = self.json_of("bench", "--spec=spec.json")
        (result,) = document["results"]
        self.assertEqual((result["flops"], result["bytes"]), (2 * 64**3, 12 * 64**2))
        self.assertGreater(
            min(result[key] for key in ("bandwidth_limit_ns", "compute_limit_ns", "fraction_of_limit")), 0
        )
        (self.folder / "bench.json").write_text(json.dumps(document))
        self.run_program("report", "bench.json")
        self.assertIn("Roofline", (self.folder / "report.html").read_text())

    def test_bad_keys_are_refused_with_their_cause(self):
        for keys, message in [
            ({"knobs": {"a": {"from": 1, "to": 10**9}}}, "past the limit of 65535"),
            ({"knobs": {"a": {"from": 0, "to": 8, "times": 2}}}, "'from'"),
            ({"knobs": {"a": {"from": 9, "to": 8}}}, "'to'"),
            ({"knobs": {"a": {"from": 1, "to": 8, "step": 0}}}, "'step'"),
            ({"knobs": {"a": {"min": 1, "max": 8}}}, "from, to, step, times"),
            ({"env": {"A=B": 1}}, "a variable's name"),
            ({"env": {"A": "{b}"}}, "{b} is no knob"),
            ({"flops": "2 * a"}, "no dimension"),
            ({"bytes": "1 / 0"}, "1 or more"),
            ({"constraints": ["a in 8"]}, "expected a list"),
            ({"constraints": ["abs(a) > 0"]}, "no function 'abs'"),
        ]:
            self.write_spec(**keys)
            self.assert_refused(self.tuning, message)

    def test_a_cuda_device_is_detected_tuned_for_checked_reported_and_gated(self):
        self.environment["LD_LIBRARY_PATH"] = os.pathsep.join(
            [str(BUILD / "fake-cuda"), os.getenv("LD_LIBRARY_PATH", "/")]
        )
        self.assertRegex(self.run_program("detect")[0], "cuda:1 +NVIDIA L4")
        self.write_spec(knobs={"a": [8, 4]}, flops=100, bytes=10)
        self.assertEqual(self.tune("--device=CUDA")["device"], "cuda:0")
        spec = ("--spec=spec.json", "--device=cuda:0")
        self.run_program("profile", "check", self.profile)
        self.run_program("profile", "check", self.profile, *spec)
        bench = self.json_of("bench", *spec, "--profile", self.profile)
        self.assertEqual((bench["results"][0]["median_ns"], bench["results"][0]["fraction_of_limit"]), (400, 0))
        (self.folder / "bench.json").write_text(json.dumps(bench))
        self.run_program("report", self.profile, "bench.json")
        self.assertIn("NVIDIA H100", (self.folder / "report.html").read_text())
        (self.folder / "worse.json").write_text(self.profile.read_text().replace('"a": 4', '"a": 8'))
        profiles = ("--baseline-profile", self.profile, "--profile=worse.json")
        self.run_program("gate", *spec, *profiles, code=1)
        reads_profile = """test $TFTUNE_AUTOTUNE = off && echo tftune-time-ns: $(grep -o '"a": .' $TFTUNE_PROFILE)"""
        self.run_program("gate", *profiles, "--cmd", reads_profile, code=1)
        self.assert_refused(("bench", "--op=adam", "--device=cuda:0"), "run on Vulkan devices")
