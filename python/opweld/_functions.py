"""For engines in which an operator is a plain Python function."""

from __future__ import annotations

import filecmp
import threading
from collections.abc import Callable
from typing import Any

from opweld._native._core import Error, Instance
from opweld.library import Library, Loadable, Namespace, Operator, as_library
from opweld.schema import Schema

Function = Callable[..., Any]

# An attribute that changes with every call must not fill the memory.
MOST_SPECIALIZATIONS = 256


class TracedAttributeError(Error, TypeError):
    """On a TypeError, Paddle's bytecode translator tries again with a symbolic int's value."""


class Registry:
    """An engine's operators, by the names that it knows them by."""

    def __init__(
        self, name: Callable[[Schema], str], add: Callable[[Library], Namespace[Function]]
    ) -> None:
        self._name = name
        self._add = add
        self._owners: dict[str, Library] = {}
        self._functions: dict[Library, Namespace[Function]] = {}
        self._lock = threading.Lock()

    def register(self, library: Loadable) -> Namespace[Function]:
        """A library, or a copy of its file, may come again. A clash registers nothing."""
        library = as_library(library)
        with self._lock:
            if library not in self._functions:
                self._functions[library] = self._register(library)
            return self._functions[library]

    def _register(self, library: Library) -> Namespace[Function]:
        names = [self._name(operator.schema) for operator in library.ops]
        for name in names:
            if owner := self._owners.get(name):
                if owner.path.exists() and filecmp.cmp(owner.path, library.path, shallow=False):
                    return self._functions[owner]
                raise Error(
                    f"{name} is already registered from {owner.path}, so {library.path} cannot "
                    "be; give one of them another domain, or start a new process"
                )
        functions = self._add(library)
        self._owners.update(dict.fromkeys(names, library))
        return functions


def function_of(
    operator: Operator,
    specialize: Callable[[Operator, Instance, dict[str, Any]], Function],
    traced: type,
    module: str,
) -> Function:
    """A function with the operator's name, signature and docstring.

    `specialize` runs once for each set of attributes, which have been checked by then, and returns
    a function of the inputs. `traced` is the class of the engine's placeholders.
    """
    schema = operator.schema
    input_names = {tensor.name for tensor in schema.inputs}
    input_names.update(list(operator.__signature__.parameters)[: len(schema.inputs)])
    by_state: dict[bytes, Function] = {}
    by_spelling: dict[bytes | None, Function] = {}

    def resolve(attributes: dict[str, Any], spelling: bytes | None) -> Function:
        for name, value in attributes.items():
            if name in input_names:
                raise Error(f"{schema.name}: input '{name}' is positional, got a keyword")
            if any(isinstance(item, traced) for item in _items(value)):
                raise TracedAttributeError(
                    f"{schema.name}: attribute '{name}' must be a constant, got a traced value"
                )
        instance = operator.bind(**attributes)
        state = instance.save()
        if len(by_state) + len(by_spelling) > 2 * MOST_SPECIALIZATIONS:
            by_state.clear()
            by_spelling.clear()
        call = by_state[state] = by_state.get(state) or specialize(operator, instance, attributes)
        if spelling is not None:
            by_spelling[spelling] = call
        return call

    def function(*inputs: Any, **attributes: Any) -> Any:
        spelling = operator._spell(attributes) if attributes else b""
        return (by_spelling.get(spelling) or resolve(attributes, spelling))(*inputs)

    function.__name__ = function.__qualname__ = schema.snake_name
    function.__module__ = module
    function.__doc__ = operator.__doc__
    function.__signature__ = operator.__signature__  # type: ignore[attr-defined]
    return function


def all_inputs(schema: Schema, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """One entry per input, with None for those left off."""
    if len(inputs) > len(schema.inputs):
        raise Error(
            f"{schema.name}: expected up to {len(schema.inputs)} inputs, got {len(inputs)}; "
            "attributes are keywords"
        )
    return inputs + (None,) * (len(schema.inputs) - len(inputs))


def _items(value: Any) -> Any:
    return value if type(value) in (list, tuple) else [value]
