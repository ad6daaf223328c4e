"""Acts on a module once the program has imported it, without the cost of importing it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name, self._act, self._finding = name, act, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        module.__loader__.exec_module(module)
        self._act(module)


def when_imported(name: str, act: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        act(importlib.import_module(name))  # It waits if another thread is still importing it.
    else:
        sys.meta_path.insert(0, _Watcher(name, act))
