"""The binding of the C ABI. Types are NumPy's names; devices are "cpu", "cuda" or "cuda:N"."""

from collections.abc import Callable, Sequence
from typing import Any

_Shape = tuple[int, ...]
_Shapes = Sequence[Sequence[int] | None]
_Layout = tuple[str, Sequence[int], Sequence[int] | None]

class Error(ValueError): ...

def thread_count() -> int: ...
def torch_call(
    facts: Any,
    operator: Operator,
    dispatch: Callable[..., Any],
    explain: Callable[[BaseException, dict[str, Any]], None],
    /,
) -> Callable[..., Any]:
    """Runs the kernel itself where PyTorch's `dispatch` would do no more.

    If `dispatch` fails, `explain` gets its error and the keywords, and may raise another.
    """

class Cuda:
    """The CUDA runtime inside a library. Memory and streams are addresses."""

    def device_count(self) -> int: ...
    def allocate(self, size: int, /) -> int: ...
    def release(self, address: int, /) -> None: ...
    def copy(self, to: int, source: int, size: int, stream: int = 0) -> None: ...
    def synchronize(self, stream: int = 0) -> None: ...

class Plan:
    """A kernel and output shapes for one set of input shapes. Counts are among the outputs."""

    variant: int
    kernel: int
    workspace_bytes: int
    shapes: list[_Shape]
    strides: list[list[int]]  # of the outputs, in elements

    def run(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int = 0,
        stream: int = 0,
        threads: bool = True,
    ) -> None:
        """Run on raw addresses, which nothing checks. Absent inputs and constants are 0."""

    def make_valid(self, inputs: Sequence[int], /) -> None:
        """Let the definition repair random, dense CPU inputs in place."""

class Instance:
    """An operator with its attributes and constants.

    Except in a call, each list has one entry per input, with None for an absent one or a constant.
    """

    def __call__(self, *inputs: Any, kernel: int = -1) -> Any:
        """Run on arrays, leaving out the constants. `kernel` is an index into the schema's."""

    def save(self) -> bytes: ...
    def is_constant(self, index: int, /) -> bool: ...
    def plan(
        self,
        inputs: Sequence[_Layout | None],
        device: str = "cpu",
        kernel: int = -1,
        row_major: bool = False,
    ) -> Plan:
        """Each input is (type, shape, strides in elements). Only the reference takes oracles.

        With `row_major`, no output follows an input's order of dimensions.
        """

    def variant(self, types: Sequence[str | None], /) -> int: ...
    def trace(self, ranks: Sequence[int], /) -> dict[str, Any]:
        """The fields of a Tape. An absent input has rank -1."""

    def bound(
        self, low: _Shapes, high: _Shapes, device: str = "cpu"
    ) -> tuple[list[_Shape], list[_Shape], int | None]:
        """The least and greatest output shapes, and the workspace. -1 is an unknown extent."""

    def propose(self, choose: Callable[[str], int], /) -> list[_Shape]:
        """Input shapes from `choose`: an extent for "n" or "...[0]", a rank for "..."."""

class Library:
    domain: str
    tensorrt_namespace: str
    op_count: int
    address: int
    cuda: Cuda | None

    def __init__(self, path: str, /) -> None: ...

class Operator:
    def __init__(self, library: Library, index: int, /) -> None: ...
    def __call__(self, *inputs: Any, **attributes: Any) -> Any: ...
    def _spell(self, attributes: dict[str, Any], /) -> bytes | None:
        """Bytes that tell any two sets of attributes apart. None unless all are plain values."""

    def _describe(self) -> dict[str, Any]: ...
    def _bind(self, keywords: dict[str, Any], device: str | None) -> Instance: ...
    def _load(self, state: bytes, device: str, /) -> Instance: ...
