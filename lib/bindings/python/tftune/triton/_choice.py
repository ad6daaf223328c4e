"""Chooses the config for a key that the process has not met: from the profile, else by a search, else the default."""

import dataclasses
import logging
import os
import time
from typing import Any

import triton

from .._context import ProfileWarning
from .._knobs import Config
from .._native import DeviceError
from .._tuning import TuneResult
from ._configs import Knobs
from ._entries import Entry
from ._problem import describe, kernel_name, named_arguments
from ._reference import UncheckableError
from ._search import Limits, Search
from ._trial import OUT_OF_MEMORY, Trial, with_trial


def _mode() -> str:
    mode = os.environ.get("TFTUNE_AUTOTUNE", "").strip().lower() or "new"
    if mode not in ("off", "0", "new", "all"):
        raise ValueError(f"TFTUNE_AUTOTUNE must be off, new or all; got {mode!r}")
    return "off" if mode == "0" else mode


@dataclasses.dataclass
class Chooser:
    """For one launch of a Tuner. Whatever keeps a config from being checked leaves the default."""

    tuner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    knobs: Knobs
    limits: Limits
    backend: str | None  # None in the interpreter.
    result: TuneResult | None = None
    seconds: float = 0
    final: bool = True  # False if a later launch's data may allow a check that this one's did not.

    def choose(self, device: str, may_wait: bool) -> Config:
        """Unless it `may_wait` for the GPU, it launches nothing."""
        function, default, mode = self.tuner.base_fn, self.knobs.defaults[0], _mode()
        shape, attributes = describe(function, named_arguments(function, self.args, self.kwargs), self.tuner.keys)
        where: dict[str, Any] = {
            "name": kernel_name(function),
            "shape": shape,
            "attributes": attributes | {"source": self.tuner.source},
            "device": device,
            "revision": self.tuner.revision(),
        }
        entry = self._entry(where)
        if may_wait and (mode == "all" or (mode == "new" and not (entry and entry.current))):
            return self._search(entry.where if entry else where | {"device": "cpu"}, entry)
        if entry is None:
            return default
        if entry.choice.source == "default":
            self.tuner.warn(f"the default config runs, untuned: {entry.choice.reason}", ProfileWarning)
        elif entry.checked or entry.choice == default:
            return entry.choice
        elif may_wait:
            return self._compared(entry.choice)
        else:
            self.tuner.warn("the default config runs, since the profile's cannot be checked now", ProfileWarning)
        return default

    def _entry(self, where: dict[str, Any]) -> Entry | None:
        reason = "it holds only NVIDIA's GPUs"
        try:
            if self.backend in (None, "cuda"):
                return Entry(self.tuner.profile, self.knobs, where)
        except DeviceError as error:
            reason = str(error)
        self.tuner.warn(f"the profile is not used, since {reason}", ProfileWarning)
        return None

    def _give_up(self, error: Exception) -> None:
        if isinstance(error, DeviceError):
            raise error
        if isinstance(error, UncheckableError):
            self.final = not error.for_now
            reason = f"{error}. A tolerance of math.inf exempts an output from the check"
        elif isinstance(error, OUT_OF_MEMORY):
            reason = "there is no room for copies of its tensors"
        else:
            reason = f"{type(error).__name__}: {error}"
        self.tuner.warn(f"the default config runs, since no other could be checked: {reason}", ProfileWarning)

    def _compared(self, row: Config) -> Config:
        """A config that was right for another size, or other configs, may be wrong here."""

        def wrong_outputs(trial: Trial) -> list[str]:
            reference = trial.learn(map(self.knobs.config_of, self.knobs.defaults), self.limits.tolerance)
            return trial.wrong_outputs(self.knobs.config_of(row)) if reference.checks else []

        try:
            wrong = with_trial(self.tuner, self.args, self.kwargs, wrong_outputs)
        except Exception as error:
            self._give_up(error)
            return self.knobs.defaults[0]
        if wrong:
            self.tuner.warn(f"the default config runs, since the profile's gives another `{wrong[0]}`", ProfileWarning)
        return self.knobs.defaults[0] if wrong else row

    def _search(self, where: dict[str, Any], entry: Entry | None) -> Config:
        output = entry.profile if entry and entry.writable() else None
        if entry and output is None:
            self.tuner.warn(f"the results will be lost, since {entry.profile} cannot be written", ProfileWarning)
        code = f"{where['attributes']['source']} {triton.__version__}"
        started = time.monotonic()
        search = Search(
            self.tuner, self.knobs, self.limits, where | {"output": output, "source_hash": code}, self.backend
        )
        try:
            self.result = with_trial(self.tuner, self.args, self.kwargs, search.run)
        except Exception as error:
            self._give_up(error)
            return search.default
        self.seconds = time.monotonic() - started
        logging.getLogger("tftune").info("%s %s: %s", where["name"], where["shape"], self.result.summary())
        for note in search.notes(self.result):
            self.tuner.warn(note)
        return self.result.best
