"""What to check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Each list narrows the run; an empty one means everything."""

    ops: Sequence[str] = ()
    engines: Sequence[str] = ()
    devices: Sequence[str] = ()
    kernels: Sequence[str] = ()
    probes: Sequence[str] = ()
    cases: Sequence[str] = ()  # in place of the drawn ones
    against: str | None = None  # "module:function", in place of the reference as the oracle
    seed: int = 0
    draws: int = 16  # wholly random cases for each operator, on top of the planned ones
    timeout: float = 10  # seconds after which one call of a kernel is a hang
    jobs: int | None = None  # worker processes; by default one for each core, up to 8


def wanted(name: str, chosen: Sequence[str]) -> bool:
    return not chosen or name in chosen
