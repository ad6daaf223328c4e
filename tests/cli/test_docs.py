"""Every link in the README, the changelog and the manual leads to a file, and to a heading that exists."""

import re
import unittest
from collections import Counter

from harness import ROOT


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them: a heading that repeats gets a number."""
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()) for title in re.findall(r"(?m)^#+ (.*)", prose(page)))
    names = (name + (f"-{index}" if index else "") for name, count in counts.items() for index in range(count))
    return {name.replace(" ", "-") for name in names}


class Links(unittest.TestCase):
    def test_no_link_is_broken(self):
        pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
        links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https:)([^) ]+)\)", prose(page))]
        self.assertGreater(len(links), 100)
        for page, link in links:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            self.assertTrue(target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}")
