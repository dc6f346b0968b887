"""How a trial can end, other than by passing."""

from __future__ import annotations

# Each cause's headline, and what most often lies behind it.
CAUSES = {
    "values": ("wrong values", ""),
    "precision": (
        "too little precision",
        "Accumulate in opweld::Acc<T>, without TF32. If the loss is meant, set the output's .rtol.",
    ),
    "shape": ("a wrong shape or type", ""),
    "unwritten": ("an output is left unwritten", "Outputs arrive dirty: write every element."),
    "overrun": ("a write outside an output", "Look at the last, partial vector or block."),
    "workspace-overrun": (
        "a write outside the workspace",
        "The Workspace's shape or opweld::scratch must cover every shape. scratch counts bytes.",
    ),
    "overread": ("a read outside an input", "Look at the last, partial vector or block."),
    "input-modified": ("an input is modified", "Engines share inputs. Use a Workspace."),
    "dirty-workspace": ("the workspace is read before it is written", "It arrives dirty."),
    "not-repeatable": (
        "two equal calls give different bits",
        "Floating-point atomics, and sums in the order that threads finish, do this.",
    ),
    "dependent-rows": (
        "a row depends on the rest of the batch",
        "Make the rows independent, or take the claim out of the definition's About.",
    ),
    "wrong-stream": (
        "work on the wrong stream",
        "Every launch, copy and memset must go to gpu.stream().",
    ),
    "not-capturable": (
        "it cannot be captured",
        "A kernel must not wait, allocate, copy from ordinary host memory or use another stream.",
    ),
    "history": (
        "a call depends on earlier calls",
        "Look for static or global state, for a race, and for writes far outside a tensor.",
    ),
    "crash": ("a crash", ""),
    "hang": ("a hang", "If it is only slow, raise --timeout."),
    "error": ("an error", ""),
    "no-case": (
        "no valid case was found",
        'Give one in the definition: About{.cases = "n=64 size=3"}.',
    ),
    "no-oracle": (
        "the oracle gives no result to compare with",
        "If only some values are valid, give the input .low and .high, or write make_valid.",
    ),
}


class Fault(Exception):
    """The operator is wrong. `cause` is a key of CAUSES."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Skipped(Exception):
    """This cannot be tried here. The message says why."""


class Unanswered(Skipped):
    """The oracle refuses these values."""


class Unfit(Skipped):
    """The definition, or the chosen kernel, does not take these shapes."""
