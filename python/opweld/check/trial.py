"""What the runner asks of a worker process, and what it hears back."""

from __future__ import annotations

from dataclasses import dataclass

from opweld.check.case import Case
from opweld.check.engines import ANY_KERNEL
from opweld.schema import Schema

AUTO = "auto"  # in place of a kernel's name: whichever the library chooses

# In the order they are tried, each with the words that end a failure's headline.
SHAPE_PROBES = {
    "values": "on round sizes",
    "attributes": "with other attributes or optional inputs",
    "odd": "on odd sizes",
    "ones": "on a dimension of size 1",
    "empty": "on an empty tensor",
    "long": "on a long dimension",
    "cases": "on a written case",
    "random": "on a random case",
}
PROBES = SHAPE_PROBES | {
    "nonfinite": "with NaN or infinity in an input",
    "workspace": "with a dirty workspace",
    "repeat": "when called twice",
    "misaligned": "on misaligned tensors",
    "page-end": "on an input at the edge of mapped memory",
    "strided": "on non-contiguous inputs",
    "independence": "when the batch changes",
    "clone": "in a clone, beside another instance",
    "resize": "when shapes grow and shrink",
    "threads": "when threads call it at once",
    "stream": "on a side stream",
    "graph": "in a CUDA graph",
    "reload": "after saving, and loading in a new process",
}


@dataclass(frozen=True)
class Target:
    operator: str
    engine: str
    device: str
    kernel: int = ANY_KERNEL

    def kernel_name(self, schema: Schema) -> str:
        return AUTO if self.kernel == ANY_KERNEL else schema.kernels[self.kernel].name


@dataclass(frozen=True)
class Trial:
    target: Target
    probe: str
    case: Case
    saved: bytes | None = None  # for the second half of "reload"


@dataclass(frozen=True)
class Abilities:
    """What an engine can do on this machine."""

    devices: tuple[str, ...]
    takes_views: bool
    takes_threads: bool
    saves: bool


@dataclass(frozen=True)
class Stage:
    """What a worker is about to do, so that a crash or a hang is blamed on the right thing."""

    probe: str = "values"
    detail: str = ""
    inputs: str = ""  # as a failure shows them
    in_oracle: bool = False
    patience: float = 1  # in timeouts


@dataclass(frozen=True)
class Finding:
    cause: str
    message: str
    stage: Stage
