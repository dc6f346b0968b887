"""Timings as text, and as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opweld.bench import Timing
from opweld.check.render import table


def duration(seconds: float) -> str:
    unit, scale = next(
        (u, s)
        for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
        if seconds >= 0.9995 * s or u == "ns"
    )
    return f"{seconds / scale:#.3g}".rstrip(".") + f" {unit}"


def describe(timing: Timing, peer: str) -> str:
    def row(name: str, seconds: float) -> list[str]:
        cells = [f"  {name}", duration(seconds), f"{timing.bytes / seconds / 1e9:,.1f}"]
        cells.append(f"{timing.floor / seconds:.0%}")
        return cells + ([f"{timing.against / seconds:,.2f}x"] if timing.against else [])

    rows = [["  kernel", "time", "GB/s", "of floor"] + ["speed-up"] * bool(timing.against)]
    rows += [row(name, seconds) for name, seconds in _contenders(timing, peer)]
    title = f"{timing.operator} on {timing.device}: {timing.case}"
    floor = f"{_size(timing.bytes)}, floor {duration(timing.floor)}"
    note = f"\n  {peer} was skipped: {timing.note}" if timing.note else ""
    return f"{title} ({floor})\n{table(rows, right=range(1, 5))}{note}"


def draw_chart(timings: Sequence[Timing], peer: str, file: Path) -> None:
    """A panel of bars for each timing, with the floor as a dashed line."""
    from matplotlib.figure import Figure

    heights = [len(_contenders(timing, peer)) + 1 for timing in timings]
    figure = Figure((9, 0.3 * sum(heights) + 0.3 * len(heights)), layout="constrained")
    panels = figure.subplots(len(timings), squeeze=False, height_ratios=heights)[:, 0]
    for panel, timing in zip(panels, timings, strict=True):
        names, times = zip(*_contenders(timing, peer), strict=True)
        colours = ["#2a6fbb" if name in timing.kernels else "#9aa0a6" for name in names]
        bars = panel.barh(range(len(names)), times, color=colours)
        panel.bar_label(bars, [duration(seconds) for seconds in times], padding=4, fontsize=9)
        panel.axvline(timing.floor, color="#c0392b", linestyle="--", linewidth=1)
        # A dollar sign in a user's text would start a formula.
        title = f"{timing.operator} on {timing.device}: {timing.case}"
        panel.set_title(
            f"{title}  (dashed: the floor, {duration(timing.floor)})",
            loc="left",
            fontsize=9,
            parse_math=False,
        )
        panel.set_yticks(range(len(names)), names, fontsize=9, parse_math=False)
        panel.set(xticks=[], xlim=(0, 1.15 * max(*times, timing.floor)))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=150)


def _contenders(timing: Timing, peer: str) -> list[tuple[str, float]]:
    return [*timing.kernels.items(), *([(peer, timing.against)] if timing.against else [])]


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
