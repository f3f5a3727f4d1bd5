"""Runs code once a module has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def after_import(name: str, attach: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        attach(sys.modules[name])
    else:
        sys.meta_path.insert(0, AfterImport(name, attach))


class AfterImport:
    def __init__(self, name: str, attach: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._attach = attach
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._attach(module)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec
