"""Chooses the config for a key that the process has not met: from the profile, else by a search, else the default."""

import math
import os
import threading
import time
from typing import Any

import torch
import triton
from triton.runtime import driver

from .._context import ProfileWarning
from .._knobs import Config
from .._native import DeviceError
from .._tuning import TuneResult
from ._account import Outcome, account
from ._entries import Entry
from ._kernel import Launch
from ._memory import wait_for_gpu
from ._problem import describe
from ._reference import UncheckableError
from ._search import Search
from ._trial import OUT_OF_MEMORY, Trial, with_trial
from ._turns import turn

# Two searches at once would disturb each other's times.
one_at_a_time = threading.RLock()


def mode() -> str:
    given = os.environ.get("TFTUNE_AUTOTUNE", "").strip().lower() or "new"
    if given not in ("off", "0", "new", "all"):
        raise ValueError(f"TFTUNE_AUTOTUNE must be off, new or all; got {given!r}")
    return "off" if given == "0" else given


def active_gpu() -> Any:
    """Triton's driver, or None in the interpreter."""
    return None if triton.knobs.runtime.interpret else driver.active


def may_wait(kwargs: dict[str, Any]) -> bool:
    """Nothing may wait for the GPU while a graph is captured, and a warm-up has no data."""
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()) and not kwargs.get("warmup")


def why_unchecked(error: Exception) -> str:
    if isinstance(error, DeviceError):
        raise error
    if isinstance(error, OUT_OF_MEMORY):
        return "there is no room for copies of its tensors"
    return str(error) if isinstance(error, UncheckableError) else f"{type(error).__name__}: {error}"


class Chooser:
    """For one launch. Whatever keeps a config from being checked leaves the default."""

    def __init__(self, launch: Launch, gpu: Any) -> None:
        """`gpu` is as active_gpu gives it."""
        self._launch, self._kernel, self._knobs = launch, launch.kernel, launch.knobs
        self._backend = None if gpu is None else gpu.get_current_target().backend
        self._started = time.monotonic()
        self.result: TuneResult | None = None
        self.outcome: Outcome = "looked up"
        self.detail = ""
        self.seconds = 0.0
        self.final = True  # False if a later launch's data may allow a check that this one's did not.
        tuner = self._kernel.tuner
        shape, attributes = describe(tuner.base_fn, launch.named, tuner.keys)
        self._where: dict[str, Any] = {
            "name": self._kernel.name,
            "shape": shape,
            "attributes": attributes | {"source": self._kernel.source},
            "device": "cpu" if gpu is None else f"cuda:{gpu.get_current_device()}",
            "revision": launch.revision,
        }

    def choose(self, waits: bool) -> Config:
        """Unless it `waits` for the GPU, it launches nothing."""
        entry = self._entry()
        searches = waits and (mode() == "all" or (mode() == "new" and not self._serves(entry)))
        return self._search_in_turn(entry) if searches else self._look_up(entry, waits)

    def for_inductor(self) -> Config | None:
        """The profile's config, if it may run without a check."""
        if (entry := self._entry()) is not None and self._trusts(entry):
            return self._look_up(entry, waits=False)
        self.outcome, self.detail = "left to Inductor", "it has no entry. For one, run with TORCH_COMPILE_DISABLE=1"
        return None

    def close(self) -> None:
        """Enters the outcome in the account."""
        self.seconds = time.monotonic() - self._started
        sizes = [f"{name}={'x'.join(map(str, extents))}" for name, extents in self._where["shape"].items()]
        modes = [f"{name}={value}" for name, value in self._where["attributes"].items() if name != "source"]
        label = " ".join([self._kernel.name, *sizes, *modes])
        account.note(self.outcome, self.seconds, label, repr(self._where), self.detail)

    def timings(self) -> dict[triton.Config, list[float]]:
        """Of the search, as Triton has them: three quantiles, in milliseconds."""
        return {
            self._knobs.config_of(one.config): [math.inf if one.cost is None else one.cost / 1e6] * 3
            for one in (self.result.history if self.result else ())
            if self._knobs.allows(one.config)
        }

    def _entry(self) -> Entry | None:
        reason = "it holds only NVIDIA's GPUs"
        try:
            if self._backend in (None, "cuda"):
                return Entry(self._kernel.profile, self._knobs, self._where)
        except DeviceError as error:
            reason = str(error)
        self._kernel.warn(f"the profile is not used, since {reason}", ProfileWarning)
        return None

    def _serves(self, entry: Entry | None) -> bool:
        return entry is not None and entry.current

    def _trusts(self, entry: Entry) -> bool:
        return entry.choice.source == "exact" if self._kernel.vouched else entry.checked

    def _default(self, reason: str) -> Config:
        self.outcome, self.detail = "untuned", reason
        self._kernel.warn(f"the default config runs, untuned: {reason}", ProfileWarning)
        return self._knobs.defaults[0]

    def _give_up(self, error: Exception) -> Config:
        advice = ""
        if isinstance(error, UncheckableError) and not self._kernel.vouched:
            self.final, advice = not error.for_now, ". A tolerance of math.inf exempts an output from the check"
        return self._default(f"no other could be checked: {why_unchecked(error)}{advice}")

    def _look_up(self, entry: Entry | None, waits: bool) -> Config:
        if entry is None:
            self.outcome, self.detail = "untuned", "the profile is not used"
            return self._knobs.defaults[0]
        if entry.choice.source == "default":
            return self._default(entry.reason)
        self.detail = f"{entry.choice}, from {entry.reason}"
        if self._trusts(entry) or entry.choice == self._knobs.defaults[0]:
            return entry.choice
        return self._compared(entry.choice) if waits else self._default("the profile's config cannot be checked now")

    def _compared(self, row: Config) -> Config:
        """A config that was right for another size, or other configs, may be wrong here."""

        def wrong_outputs(trial: Trial) -> list[str]:
            reference = trial.learn(map(self._knobs.config_of, self._knobs.defaults), self._kernel.limits.tolerance)
            return trial.wrong_outputs(self._knobs.config_of(row)) if reference.checks else []

        try:
            wrong = with_trial(self._launch, wrong_outputs)
        except Exception as error:
            return self._give_up(error)
        return self._default(f"the nearest entry's config gives another `{wrong[0]}` here") if wrong else row

    def _search_in_turn(self, entry: Entry | None) -> Config:
        if entry is None or not entry.writable():
            return self._search_without_profile(entry)
        wait_for_gpu()  # Not with the lock: the GPU may be waiting for a rank that waits for the lock.
        with turn(repr([entry.profile.resolve(), self._where | {"device": None}])) as waited:
            entry = Entry(self._kernel.profile, self._knobs, self._where)
            if (waited or mode() == "new") and self._serves(entry):
                return self._look_up(entry, waits=True)
            return self._search(entry.where | {"output": entry.profile})

    def _search_without_profile(self, entry: Entry | None) -> Config:
        if entry is not None:
            self._kernel.warn(f"the results will be lost, since {entry.profile} cannot be written", ProfileWarning)
        return self._search(entry.where if entry else self._where | {"device": "cpu"})

    def _search(self, where: dict[str, Any]) -> Config:
        code = f"{self._kernel.source} {triton.__version__}"
        search = Search(self._launch, where | {"source_hash": code}, self._backend)
        try:
            self.result = search.run()
        except Exception as error:
            return self._search_failed(search, error)
        self.outcome, self.detail = "tuned", self.result.summary()
        for note in search.notes(self.result):
            self._kernel.warn(note, UserWarning)
        return self.result.best

    def _search_failed(self, search: Search, error: Exception) -> Config:
        self._give_up(error)
        return search.default
