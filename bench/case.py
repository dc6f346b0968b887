"""One row of a benchmark, and how it is timed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from opweld import timing


@dataclass
class Case:
    """Ours and every peer are called as `function(*inputs)`."""

    name: str
    inputs: Callable[[], Sequence[torch.Tensor]]
    ours: Callable
    peers: Mapping[str, Callable]
    # Peers that cannot be installed beside us, in microseconds on an H100 SXM.
    recorded: Mapping[str, float] = field(default_factory=dict)


def with_compile(function):
    """The usual two peers. As for any user, a second shape is compiled once more, as dynamic."""
    return {"eager": function, "compile": torch.compile(function)}


def measure(case, device, peers=None):
    """Seconds for ours, for each peer and for the byte floor."""
    first = case.inputs()
    results = case.ours(*first)
    results = results if isinstance(results, tuple) else (results,)
    size = sum(tensor.nbytes for tensor in (*first, *results))
    del results
    sets = [first] + [
        [tensor.clone() for tensor in first] for _ in range(timing.set_count(size, device) - 1)
    ]
    functions = {"opweld": case.ours} | {
        name: peer for name, peer in case.peers.items() if peers is None or name in peers
    }
    calls = {name: lambda i, f=function: f(*sets[i]) for name, function in functions.items()}
    if device == "cpu":
        for call in calls.values():
            call(0)
        seconds = timing.compare_cpu(calls, len(sets))
    else:
        seconds = {name: timing.time_torch(call, len(sets), 0.01) for name, call in calls.items()}
        if "H100 80GB HBM3" in torch.cuda.get_device_name():
            seconds |= {f"{name} (recorded)": time * 1e-6 for name, time in case.recorded.items()}
    ours = seconds.pop("opweld")
    floor = size / timing.copy_rate(device)
    return {"case": case.name, "device": device, "opweld": ours, "floor": floor, "peers": seconds}
