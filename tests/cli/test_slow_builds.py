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

    def test_a_second_run_builds_and_measures_only_what_is_new_the_default_and_the_winner(self):
        self.write_spec(knobs={"a": [8, 7, 6, 5]})
        self.assertEqual(self.tune()["remembered"], 0)
        self.write_spec()
        result = self.tune()
        self.assertEqual((result["config"], result["tried"], result["remembered"]), ({"a": 1}, 8, 4))
        self.assertEqual((self.logged("start"), set(self.logged("run"))), ([1, 2, 3, 4, 5, 8], {1, 2, 3, 4, 5, 8}))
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

    def test_a_new_shape_takes_the_kept_builds_but_for_those_that_it_checks(self):
        self.write_spec(knobs={"a": [1, 7, 8]}, default={"a": 1}, shapes=[{"n": 1}])
        self.tune()
        self.tune("--shape=n=2")
        self.assertEqual((self.logged("start"), set(self.logged("run"))), ([1], {1, 7, 8}))

    def test_variables_that_only_the_program_reads_cost_no_build(self):
        run = ["sh", "-c", 'echo "$OMP_NUM_THREADS $CHUNK" >> seen; . "$0"', "{dir}/program"]
        knobs = {"a": [8, 7], "t": [1, 2], "c": [3, 4]}
        self.write_spec(knobs=knobs, env={"OMP_NUM_THREADS": "{t}"}, run_env={"CHUNK": "{c}"}, run=run)
        self.assertEqual((self.tune()["tried"], self.logged("start")), (8, [7, 8]))
        self.assertEqual(set((self.folder / "seen").read_text().splitlines()), {"1 3", "1 4", "2 3", "2 4"})
        for name, word in (("A", "sh make.sh"), ("OMP_A", "sh build.sh $OMP_A")):
            (self.folder / "make.sh").write_text('sh build.sh "$A" "$1"')
            self.write_spec(knobs={"a": [8, 7]}, env={name: "{a}"}, build=["sh", "-c", f'{word} "$0"', "{dir}"])
            self.assertEqual((self.tune()["config"], self.logged("start")), ({"a": 7}, [7, 8]))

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
        self.assertEqual((self.tune()["config"], self.logged("start")), ({"a": 1}, [1, 2, 8]))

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


class UsualJobs(CommandTest):
    """A build passes its config's time through a file, slowly enough for another build to spoil a shared one."""

    def jobs(self, script, prefix=()):
        build = ["sh", "-c", script.replace("MAKE", 'echo "tftune-time-ns: $0"'), "{a}", "{dir}"]
        spec = {"name": "k", "knobs": {"a": [4, 3, 2, 1]}, "build": build, "run": ["cat", "{dir}/time"]}
        (self.folder / "spec.json").write_text(json.dumps(spec))
        tuning = ("tune", "--spec=spec.json", "--fresh", "-o", self.profile, "--budget=60s")
        document = self.json_of(*tuning, prefix=prefix)
        (result,) = document["results"]
        self.assertEqual((result["config"], result["failures"], document["notes"]), ({"a": 1}, [], []))
        return document["jobs"]

    def test_builds_that_keep_to_their_own_folders_use_the_cpus(self):
        script = 'MAKE > "$TMPDIR/t"; sleep 0.3; mv "$TMPDIR/t" "$1/time"; echo done > /dev/null'
        cpus = sorted(os.sched_getaffinity(0))[:2]
        self.assertEqual(self.jobs(script, prefix=("taskset", "-c", str(cpus[0]))), 1)
        both = ("taskset", "-c", ",".join(map(str, cpus)))
        if self.json_of("tune", "--op=adam", "--dry-run", prefix=both)["problems"][0]["threads"] < 2:
            self.skipTest("needs two CPUs")
        self.assertEqual(self.jobs(script, prefix=both), 2)

    def test_builds_that_share_a_file_take_turns(self):
        self.assertEqual(self.jobs('MAKE > t; sleep 0.2; mv t "$1/time"'), 1)
        self.assertEqual(self.jobs('MAKE > "$1/t"; ln -sf "$1/t" link; sleep 0.2; cat link > "$1/time"'), 1)

    def test_a_build_that_fails_when_it_is_watched_costs_no_config(self):
        self.assertEqual(self.jobs('test -e second || { touch second; exit 1; }; MAKE > "$1/time"'), 1)


class Edits(CommandTest):
    """The build copies a config's time and verdict from the files `time.A` and `wrong.A`, which no hash covers."""

    BUILD = 'cat time.$0 > "$1/time"; if test -e wrong.$0; then touch "$1/wrong"; fi'

    def setUp(self):
        super().setUp()
        (self.folder / "listed").touch()
        self.edit(a=900, b=500, c=300, d=700)
        # A run ends when it has tried every config. The budget only leaves room for a busy machine.
        self.tuning = ("tune", "--spec=spec.json", "-o", self.profile, "--budget=20s")

    def edit(self, **times):
        for value, time in times.items():
            (self.folder / f"time.{value}").write_text(f"tftune-time-ns: {time}\n")

    def write_spec(self, **keys):
        spec = {
            "name": "edited",
            "knobs": {"k": list("abcd")},
            "sources": ["listed"],
            "build": ["sh", "-c", self.BUILD, "{k}", "{dir}"],
            "run": ["cat", "{dir}/time"],
            "check": ["test", "!", "-e", "{dir}/wrong"],
        }
        (self.folder / "spec.json").write_text(json.dumps(spec | keys))

    def winners(self, *more):
        return "".join(result["config"]["k"] for result in self.json_of(*self.tuning, *more)["results"])

    def test_a_winner_that_an_edit_broke_is_not_stored_and_wins_again_once_it_is_mended(self):
        self.write_spec()
        self.assertEqual(self.winners(), "c")
        (self.folder / "wrong.c").touch()
        self.assertEqual(self.winners(), "b")
        (self.folder / "wrong.c").unlink()
        self.assertEqual(self.winners(), "c")

    def test_a_kept_build_that_would_win_is_made_again_before_its_check(self):
        self.write_spec(knobs={"k": list("cd")}, shapes=[{"n": 1}])
        self.winners()
        (self.folder / "wrong.d").touch()
        self.write_spec(knobs={"k": list("ad")}, shapes=[{"n": 1000}])
        self.assertEqual(self.winners(), "a")

    def test_one_build_that_differs_makes_the_others_stale_for_every_shape(self):
        self.write_spec(knobs={"k": list("cd")}, shapes=[{"n": 1}, {"n": 1000}])
        self.assertEqual(self.winners(), "cc")
        self.edit(c="300 ", d=100)
        self.assertEqual(self.winners("--shape=n=1") + self.winners("--shape=n=1000"), "dd")

    def test_without_sources_spare_budget_builds_and_measures_the_losers_again(self):
        self.write_spec(sources=None)
        self.assertEqual(self.winners(), "c")
        self.edit(d=100)
        self.assertEqual(self.winners(), "d")

    def test_a_killed_run_is_not_resumed_past_an_edit(self):
        run = ["sh", "-c", "test {n} = 2 -a -e stall && touch hung && sleep 60; cat {dir}/time"]
        self.write_spec(shapes=[{"n": 1}, {"n": 2}], run=run)
        (self.folder / "stall").touch()
        with self.start(*self.tuning[:-1], "--budget=60s") as process:
            wait_for((self.folder / "hung").exists)
            process.kill()
        (self.folder / "stall").unlink()
        (self.folder / "wrong.c").touch()
        self.assertEqual(self.winners(), "bb")

    def test_runs_at_the_same_time_have_their_own_folders_or_the_second_is_refused(self):
        run = ["sh", "-c", "echo {dir} >> dirs.{n}; test {n} = 1 && sleep 60; echo tftune-time-ns: 5"]
        for build in (["touch", "{dir}/program"], ["touch", "program"]):
            self.write_spec(build=build, run=run, shapes=[{"n": 1}])
            with self.start(*self.tuning[:-1]) as process:
                try:
                    wait_for(lambda: (self.folder / "dirs.1").exists() and (self.folder / "dirs.1").read_text())
                    if "program" in build:
                        self.assertIn("another run is tuning", self.run_program(*self.tuning, "--shape=n=2", code=2)[1])
                    else:
                        self.winners("--shape=n=2")
                        first, second = (set((self.folder / f"dirs.{n}").read_text().split("\n")[:-1]) for n in (1, 2))
                        self.assertEqual(first & second, set())
                finally:
                    process.kill()
            (self.folder / "dirs.1").unlink()

    def test_a_merge_keeps_the_entry_of_the_later_sources(self):
        self.write_spec(knobs={"k": list("ac")})
        for first, second in ("xy", "yx"):
            for name, text, time in (("old", first, 100), ("new", second, 800)):
                (self.folder / "listed").write_text(text)
                self.edit(c=time)
                self.winners()
                self.profile.rename(self.folder / name)
            merged = json.loads(self.run_program("profile", "merge", "new", "old")[0])
            self.assertEqual(merged, json.loads((self.folder / "new").read_text()))
