"""Runs the built executables in a scratch folder, with no profile of the user's in reach."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ["TFTUNE_BUILD"])
ROOT = Path(__file__).resolve().parents[2]
SMALL_GEMM = ("--op", "gemm", "--shape", "m=24,n=96,k=64")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class CommandTest(unittest.TestCase):
    # It takes seconds, and tells write_profile how a profile names this machine.
    benchmark = ""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.profile = self.folder / "profile.json"
        self.environment = {**os.environ, "XDG_CONFIG_HOME": str(self.folder / "config")}
        self.environment["XDG_CACHE_HOME"] = str(self.folder / "cache")
        self.environment.pop("TFTUNE_PROFILE", None)
        # Whatever GPUs the machine has, the tests see lavapipe alone.
        self.environment["VK_ICD_FILENAMES"] = ":".join(map(str, Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")))

    def start(self, *arguments, program="tftune", prefix=()):
        command = [*prefix, BUILD / program, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.environment, cwd=self.folder, text=True, **pipes)

    def run_program(self, *arguments, code=0, **options):
        """Returns standard output and standard error."""
        process = self.start(*arguments, **options)
        output, errors = process.communicate(timeout=300)
        self.assertEqual(process.returncode, code, errors)
        return output, errors

    def shell(self, *command, **options):
        """The standard output of a command that must succeed."""
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def json_of(self, *arguments, **options):
        return json.loads(self.run_program(*arguments, "--json", **options)[0])

    def assert_refused(self, arguments, message, code=2):
        output, errors = self.run_program(*arguments, code=code)
        self.assertIn(message, errors)
        self.assertEqual(output, "")

    def write_profile(self, entries):
        """A profile for this machine from pairs of a problem, as `tune --dry-run` lists it, and some knobs."""
        if not CommandTest.benchmark:
            CommandTest.benchmark = self.run_program("bench", "--op", "adam", "--shape", "n=16", "--json")[0]
        hardware = json.loads(CommandTest.benchmark)["results"][0]["hardware"]
        evidence = {"tuned_ns": 8, "default_ns": 10, "ratio": 0.8, "ratio_low": 0.7, "ratio_high": 0.9}
        stored = [
            {"problem": problem, "config": config, "revision": 1, "evidence": evidence} for problem, config in entries
        ]
        document = {"format": 2, "devices": [{"hardware": hardware, "entries": stored}]}
        self.profile.write_text(json.dumps(document))
        return document

    def planned(self, *selectors):
        return self.json_of("tune", "--dry-run", *selectors)["problems"]
