"""The programs and files that stand for a release must never change, or they would prove nothing about it."""

import hashlib
import unittest
from pathlib import Path

RELEASED = Path(__file__).resolve().parents[1] / "released"


class Frozen(unittest.TestCase):
    def test_every_file_has_its_recorded_sum(self):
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
            if file.is_file() and file not in lists and "__pycache__" not in file.relative_to(RELEASED).parts
        }
        differing = sorted(name for name in recorded | present if recorded.get(name) != present.get(name))
        self.assertEqual(differing, [], "These files under tests/released were changed, added or removed.")
