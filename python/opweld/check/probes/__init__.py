"""What breaks plugins in production. A probe returns if all is well, and raises a Fault if not."""

from collections.abc import Callable

from opweld.check.probes import batch, cuda, life, memory, numbers
from opweld.check.rig import Rig

# Each runs after a plain call on the same case has passed.
SPECIAL: dict[str, Callable[[Rig], object]] = {
    "nonfinite": numbers.nonfinite,
    "repeat": numbers.repeat,
    "workspace": memory.dirty_workspace,
    "misaligned": memory.misaligned,
    "page-end": memory.page_end,
    "strided": memory.strided,
    "independence": batch.independence,
    "resize": life.resize,
    "clone": life.clone,
    "threads": life.threads,
    "reload": life.save,
    "stream": cuda.side_stream,
    "graph": cuda.graph,
}
