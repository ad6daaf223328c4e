"""Counts how each kernel got its config, once for each key."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Literal

Outcome = Literal["tuned", "looked up", "left to Triton", "left to Inductor", "untuned"]


def _log(text: str, level: int) -> None:
    logging.getLogger("tftune").log(level, "%s", text)


class Account:
    """Of this process. As text, it is one line with the counts and the time."""

    def __init__(self) -> None:
        self.counts: Counter[Outcome] = Counter()
        self.seconds = 0.0
        self._seen: set[Hashable] = set()
        self.tell: Callable[[str, int], None] = _log  # It gets a line about one kernel, and a level of logging.

    def clear(self) -> None:
        self.counts.clear()
        self._seen.clear()
        self.seconds = 0

    def note(self, outcome: Outcome, seconds: float, name: str, key: Hashable, detail: str) -> None:
        self.seconds += seconds
        if (outcome, name, key) not in self._seen:  # PyTorch traces a kernel once for each layer that has it.
            self.counts[outcome] += 1
            self.tell(f"{name}: {outcome}, in {seconds:.2f} s: {detail}", logging.INFO)
            self._seen.add((outcome, name, key))

    def warn(self, text: str) -> None:
        """Once, and not through Python's warnings, which a program may have turned into errors."""
        if text not in self._seen:
            self._seen.add(text)
            self.tell(text, logging.WARNING)

    def __str__(self) -> str:
        always: tuple[Outcome, ...] = ("tuned", "looked up", "left to Triton")
        parts = (f"{self.counts[outcome]} {outcome}" for outcome in dict.fromkeys([*always, *self.counts]))
        return f"Triton kernels: {', '.join(parts)}, in {self.seconds:.1f} s"


account = Account()
os.register_at_fork(after_in_child=account.clear)
