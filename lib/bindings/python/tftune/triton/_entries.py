"""Finds a launch's entry in the profile, and says where a new one goes."""

import contextlib
import functools
import os
from os import PathLike
from pathlib import Path
from typing import Any

from .. import _native
from .._context import Context
from .._knobs import Choice
from ._configs import Knobs


@functools.lru_cache(maxsize=4)
def _context(profile: Path | None, _stamp: object) -> Context:
    return Context(profile, use_profile=profile is not None)


def _context_for(profile: Path) -> Context:
    """It reads the file again once that has changed, as when another process has tuned."""
    try:
        status = profile.stat()
    except OSError:
        return _context(None, None)
    return _context(profile, (status.st_ino, status.st_mtime_ns, status.st_size))


class Entry:
    """A kernel's first list of configs has the plain entry. Any other list's has the attribute `configs` too."""

    def __init__(self, profile: str | PathLike[str] | None, knobs: Knobs, where: dict[str, Any]) -> None:
        """`where` has the arguments of Context.lookup that name the plain entry."""
        self.profile = Path(profile or _native.usual_profile_path())
        context = _context_for(self.profile)
        own = where | {"attributes": where["attributes"] | {"configs": f"{where['revision']:08x}"}}
        options: dict[str, Any] = {"space": knobs.values, "default": knobs.defaults[0], "constraint": knobs.allows}
        choices = [context.lookup(**one, **options) for one in (own, where)]
        plain = context.lookup(**where)
        taken = plain.source == "exact" and plain.stale == "revision"
        self.where = own if taken or choices[0].source == "exact" else where
        self.choice: Choice = min(choices, key=lambda choice: ("exact", "nearest", "default").index(choice.source))
        if self.choice.source == "default":
            self.choice = choices[0 if self.where is own else 1]  # For the reason that applies.

    @property
    def reason(self) -> str:
        return self.choice.reason if self.profile.exists() else f"there is no profile at {self.profile}"

    @property
    def current(self) -> bool:
        """It was tuned for this key, these configs and this driver."""
        return self.choice.source == "exact" and self.choice.stale is None

    @property
    def checked(self) -> bool:
        return self.current and not self.choice.unchecked

    def writable(self) -> bool:
        with contextlib.suppress(OSError):
            self.profile.parent.mkdir(parents=True, exist_ok=True)
        return all(os.access(one, os.W_OK) for one in (self.profile.parent, *filter(Path.exists, [self.profile])))
