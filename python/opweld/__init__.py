"""Write an inference operator once, in C++, and run it in every engine."""

import importlib
from types import ModuleType

from opweld._native._core import Error, Instance
from opweld.library import Library, Operator, builtin, cmake_prefix, library_path, load

__version__ = "0.1.0"
__all__ = [
    "Error",
    "Instance",
    "Library",
    "Operator",
    "builtin",
    "cmake_prefix",
    "library_path",
    "load",
    "ops",
]

ENGINES = ("torch", "onnxruntime", "tensorrt", "paddle", "jax")

ops = builtin().ops


def __getattr__(name: str) -> ModuleType:
    """Import a module on first use, since each engine is optional and slow to load."""
    if name in (*ENGINES, "bench", "check", "timing"):
        return importlib.import_module(f"opweld.{name}")
    raise AttributeError(f"module 'opweld' has no attribute {name!r}")
