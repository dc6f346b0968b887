"""Library files, and the operators in them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from opweld._native import PREFIX, _core
from opweld._native._core import Error, Instance
from opweld.schema import Schema

Function = TypeVar("Function")


class Operator(_core.Operator):
    """Call it on NumPy arrays or DLPack tensors; it returns the kind that it was given."""

    def __init__(self, library: Library, index: int) -> None:
        super().__init__(library.native, index)
        self.library = library
        self.schema = Schema.from_dict(self._describe())
        self.__name__ = self.schema.snake_name
        self.__doc__ = self.schema.docstring()
        self.__signature__ = self.schema.signature()

    def bind(self, device: str | None = None, /, **keywords: Any) -> Instance:
        """Fix the attributes, and copy and pack the weights that are given, by name.

        The instance is called with the other inputs. It runs on `device`, by default the weights'.
        """
        return self._bind(keywords, device)

    def load(self, state: bytes | bytearray | memoryview, device: str = "cpu") -> Instance:
        """The instance that `Instance.save` gave these bytes for."""
        if not isinstance(state, bytes | bytearray | memoryview):
            kind = type(state).__name__
            raise Error(f"{self.schema.name}: expected the bytes of a saved state, got {kind}")
        return self._load(bytes(state), device)

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def __repr__(self) -> str:
        return f"<opweld operator {self.schema.domain}.{self.__name__}{self.__signature__}>"


class Namespace(Generic[Function]):
    """Functions by their snake_case names."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        vars(self).update(functions)

    def __getattr__(self, name: str) -> Function:
        raise AttributeError(f"there is no operator {name!r}; there are {', '.join(vars(self))}")

    def __iter__(self) -> Iterator[Function]:
        return iter(vars(self).values())

    def __repr__(self) -> str:
        return f"<opweld operators {', '.join(vars(self))}>"


class Library:
    """One library file. `load` gives it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.native = _core.Library(str(path))
        self.domain = self.native.domain
        operators = [Operator(self, index) for index in range(self.native.op_count)]
        self.ops = Namespace({operator.schema.snake_name: operator for operator in operators})

    def operator(self, name: str) -> Operator:
        """Find an operator by any of its names."""
        for operator in self.ops:
            schema = operator.schema
            if name in (schema.name, schema.snake_name, schema.model_name):
                return operator
        known = ", ".join(operator.schema.name for operator in self.ops)
        raise Error(f"the library '{self.domain}' has no operator {name!r}; it has {known}")

    def __deepcopy__(self, memo: object) -> Library:
        return self

    def __repr__(self) -> str:
        return f"<opweld library {self.domain!r} from {self.path}>"


def library_path() -> str:
    """The file of the built-in library."""
    return str(PREFIX / "lib" / "libopweld.so")


def cmake_prefix() -> str:
    """What CMAKE_PREFIX_PATH needs for find_package(opweld)."""
    return str(PREFIX)


@functools.cache
def builtin() -> Library:
    """The library of the built-in operators."""
    return _open(Path(library_path()))


def load(path: str | os.PathLike[str], *, flags: Sequence[str] = ()) -> Library:
    """Load a built library, or build and load a source file or a folder of them.

    `flags` go to the compilers. A build is cached by the content of everything it reads.
    """
    given = Path(path).expanduser().resolve()
    if is_built(given):
        return _open(given)
    from opweld.build import build  # most programs never build

    return _open(build(given, flags=flags))


def is_built(path: Path) -> bool:
    """Whether it is meant as a library file, by its name or by its content."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return ".so" in path.suffixes or file.read(4) == b"\x7fELF"


Loadable = Library | str | os.PathLike[str]


def as_library(given: Loadable) -> Library:
    """Every engine's `register` takes a library, or a path for `load`."""
    if not isinstance(given, Library | str | os.PathLike):
        raise Error(f"expected a library from opweld.load, or a path; got {type(given).__name__}")
    return given if isinstance(given, Library) else load(given)


_opened: dict[Path, tuple[tuple[int, int], Library]] = {}


def _open(path: Path) -> Library:
    # The dynamic loader would answer with the old code, since it knows files by their paths.
    status = path.stat()
    identity = (status.st_ino, status.st_mtime_ns)
    loaded, library = _opened.get(path) or _opened.setdefault(path, (identity, Library(path)))
    if loaded != identity:
        raise Error(
            f"{path} has changed since this process loaded it; load its sources, or a copy under "
            "another name, or start a new process"
        )
    return library
