"""How well the search does on whole spaces. Few seeds, so the bounds are wide; the manual has the full figures."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from harness import ROOT, CommandTest

RECORDED = sorted(Path(os.environ.get("TFTUNE_TEST_DATA", "/nonexistent"), "search-spaces").glob("*.csv"))


class SearchTest(CommandTest):
    def mean_score(self, spaces, *options):
        lines = self.run_program(*options, *spaces, program="tftune-replay")[0].splitlines()
        self.assertEqual(len(lines), len(spaces) + 3)
        return float(lines[-2].split()[1])

    def test_synthetic_spaces_with_noise(self):
        subprocess.run([sys.executable, ROOT / "benchmarks/search/synthetic.py", self.folder, "--count=1"], check=True)
        spaces = sorted(self.folder.glob("*.csv"))
        self.assertGreater(self.mean_score(spaces, "--evaluations=100", "--seeds=2", "--noise=0.03"), 0.8)

    def test_batches_and_neighbours(self):
        script = ROOT / "benchmarks/search/synthetic.py"
        subprocess.run([sys.executable, script, self.folder, "--count=1", "--neighbours"], check=True)
        spaces = [self.folder / shape.name for shape in sorted(self.folder.glob("shape/*.csv"))]
        self.assertGreater(self.mean_score(spaces, "--evaluations=48", "--seeds=2", "--batch=8"), 0.8)
        alone = self.mean_score(spaces, "--evaluations=15", "--seeds=2", "--batch=1")
        helped = self.mean_score(spaces, "--evaluations=15", "--seeds=2", f"--from={self.folder / 'shape'}")
        self.assertGreater(helped, max(0.8, alone + 0.05))

    @unittest.skipUnless(RECORDED, "TFTUNE_TEST_DATA names no folder with search-spaces")
    def test_recorded_spaces(self):
        self.assertGreater(self.mean_score(RECORDED, "--evaluations=200", "--seeds=2"), 0.93)
