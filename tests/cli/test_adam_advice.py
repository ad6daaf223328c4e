"""The advice that `bench --op adam` prints."""

import re

from harness import CommandTest


class Advice(CommandTest):
    def test_the_command_that_it_names_turns_it_into_a_measurement(self):
        problem = ("--op=adam", "--shape=n=512,tensors=4")
        (advice,) = self.json_of("bench", *problem)["results"][0]["advice"]
        self.assertIn("the working set of 8 KiB fits L1", advice)
        self.json_of(*re.search("`tftune (.*)`", advice)[1].split(), "--budget=2s")
        self.assertRegex(self.json_of("bench", *problem)["results"][0]["advice"][0], r"was measured at \d+ GB/s")
