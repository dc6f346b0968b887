"""Times a library's kernels with a cold cache. docs/bench.md is the manual."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import opweld
from opweld import timing
from opweld.bench import cases as choice
from opweld.bench.tensors import TensorSets
from opweld.check import choose_devices, choose_operators, expect_known
from opweld.check.against import Against, load
from opweld.check.draw import Drawer
from opweld.check.engines import Node
from opweld.check.options import wanted
from opweld.check.sample import Oracle


@dataclass
class Timing:
    """One case on one device. Times are seconds per call."""

    operator: str
    case: str
    device: str
    bytes: int  # of its inputs and outputs
    floor: float  # those bytes at the rate of a large copy
    kernels: dict[str, float] = field(default_factory=dict)  # the one that would be chosen is first
    against: float | None = None
    note: str = ""  # why `against` is missing


def bench(
    library: opweld.Library,
    *,
    ops: Sequence[str] = (),
    devices: Sequence[str] = (),
    kernels: Sequence[str] = (),
    cases: Sequence[str] = (),
    against: str | None = None,
    seconds: float = 0.3,
) -> Iterator[Timing]:
    """Each timing as soon as it is made. `seconds` is about what one kernel gets."""
    if not 0 <= seconds <= 3600:
        raise opweld.Error(f"seconds must be from 0 to 3600, got {seconds}")
    schemas = choose_operators(library, ops, against)
    usable = choose_devices(library, devices)
    expect_known("kernel", kernels, (kernel.name for s in schemas for kernel in s.kernels))
    peer = load(against) if against else None
    for schema in schemas:
        operator = library.operator(schema.name)
        for drawn in choice.choose(Drawer(operator, usable, seed=0), cases):
            sample = Oracle(operator).sample(drawn.case)
            for device in usable:
                fitting = [k for k in drawn.kernels if schema.kernels[k].device == device]
                if chosen := [k for k in fitting if wanted(schema.kernels[k].name, kernels)]:
                    yield _time(sample.node(device), drawn.case.text(schema), chosen, peer, seconds)


def _time(
    node: Node, case: str, kernels: Sequence[int], peer: Against | None, seconds: float
) -> Timing:
    schema, sets = node.operator.schema, TensorSets(node)
    result = Timing(
        schema.name, case, node.device, sets.bytes, sets.bytes / timing.copy_rate(node.device)
    )
    calls: dict[str, Callable[..., object]] = {}
    for kernel in kernels:
        name = schema.kernels[kernel].name
        calls[f"{name} ({kernel})" if name in calls else name] = sets.caller(kernel)
    if node.device == "cuda":
        result.kernels = {n: timing.time_cuda(c, sets.count, seconds) for n, c in calls.items()}
    try:
        if peer and node.device == "cpu":
            calls[""] = _peer_caller(peer, node, sets.count)
        elif peer:
            result.against = timing.time_torch(
                _peer_caller(peer, node, sets.count), sets.count, seconds
            )
    except Exception as error:
        result.note = f"{type(error).__name__}: {error}".splitlines()[0]
    if node.device == "cpu":
        result.kernels = timing.compare_cpu(calls, sets.count, seconds)
        result.against = result.kernels.pop("", None)
    return result


def _peer_caller(peer: Against, node: Node, sets: int) -> Callable[[int], object]:
    schema = node.operator.schema
    if node.device == "cuda" and not peer.uses_torch:
        raise opweld.Error("only a PyTorch function can be timed on a GPU")
    calls = [peer.bound(schema, node.attributes, node.inputs, node.device) for _ in range(sets)]
    calls[0]()
    return lambda index: calls[index]()
