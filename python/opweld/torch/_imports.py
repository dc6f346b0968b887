"""Defers work until a module is imported. The ONNX exporter and DTensor each take seconds."""

from __future__ import annotations

import importlib.abc
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[], None]]] = {}


def when_imported(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        _run(name, action)
    else:
        _waiting.setdefault(name, []).append(action)


def _run(name: str, action: Callable[[], None]) -> None:
    try:
        action()
    except (ImportError, AttributeError, TypeError) as error:
        # These parts of PyTorch are not stable, and the program may not need opweld in them.
        warnings.warn(f"opweld could not add its operators to {name}: {error!r}", stacklevel=1)


class _Watcher(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader) -> None:
        self.loader = loader

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for action in _waiting.pop(module.__name__, []):
            _run(module.__name__, action)


sys.meta_path.insert(0, _Watcher())
