"""The gate on Criterion's benchmarks."""

import shutil
import subprocess

from harness import BUILD
from test_harnesses import HERE, SuiteTest

CRATE = BUILD / "suites/criterion"
LONG = ("g/" + "sum (a+b) of a name that is too long for the list " * 3)[:100] + "..."


class Criterion(SuiteTest):
    @classmethod
    def setUpClass(cls):
        shutil.copytree(HERE / "criterion", CRATE, dirs_exist_ok=True)
        (CRATE / ".cargo").mkdir(exist_ok=True)
        (CRATE / ".cargo/config.toml").write_text(
            '[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "/usr/share/cargo/registry"\n'
        )
        subprocess.run(["cargo", "bench", "--quiet", "--no-run"], cwd=CRATE, check=True)

    def test_every_target_is_compared_or_named_and_names_stay_the_baselines(self):
        expected = {"g/sum (a+b)": "pass", "g/sum (a+b) (gated/twin)": "new", LONG: "regression"}
        expected |= {"g/panics (gated/suite)": "wrong", "g/panics (gated/twin)": "pass", "gated/plain": "unmeasured"}
        expected |= {"g/twice": "pass", "g/twice #2": "regression", "g/young": "new", "g/old": "missing"}
        self.assertEqual(self.gate(f"cd {CRATE} && cargo bench"), expected)
        self.assertAlmostEqual(self.results["g/sum (a+b)"]["median_ns"], 2e5)
        self.assertIn("does not use Criterion", self.results["gated/plain"]["note"])
        self.assertFalse((CRATE / "target/criterion").exists())

    def test_the_users_filter_and_flags_through_cargo_make_and_an_executable(self):
        executable = next(file for file in CRATE.glob("target/release/deps/suite-*") if not file.suffix)
        (self.folder / "Makefile").write_text(f"bench:\n\tcd {CRATE} && cargo bench --lib --bench suite long\n")
        flags = "--noplot --sample-size 50 --save-baseline=mine long --warm-up-time 9"
        for command in (
            f"cd {CRATE} && cargo bench --workspace --bench suite -- {flags}",
            f"CRITERION_HOME=mine {executable} {flags}",
            "make bench",
        ):
            self.assertEqual(self.gate(command), {LONG: "regression"})
            self.assertEqual(self.report["harness"], "criterion")
        self.assertFalse((self.folder / "mine").exists() or (CRATE / "target/criterion").exists())
