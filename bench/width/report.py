"""The Markdown tables and the chart."""

from width.cases import SIZES

TITLES = {"small": "Small", "large": "Large", "10x": "Ten times large"}
BEHIND = 0.95  # nearer to 1 than this is within the noise


def lead(row):
    """The engine's own time over ours, if it has such an operator."""
    seconds = row["seconds"]
    return seconds["own"] / seconds["opweld"] if "own" in seconds else None


def figure(value):
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}"


def time_cell(row):
    text = figure(row["seconds"]["opweld"] * 1e6) + "†" * row["crowded"]
    if lead(row) is None:
        return text
    return (
        f"**{text} ({lead(row):.2f}x)**" if lead(row) < BEHIND else f"{text} ({figure(lead(row))}x)"
    )


def memory_cell(row):
    return " / ".join(f"{max(count, 0) / 1e6:.0f}" for count in row["bytes"].values())


def distinct(rows, key):
    return list(dict.fromkeys(row[key] for row in rows))


def table(title, rows, cell):
    interfaces = distinct(rows, "interface")
    cells = {(row["case"], row["interface"]): cell(row) for row in rows}
    yield f"| {title} | {' | '.join(interfaces)} |"
    yield "| --- |" + " --: |" * len(interfaces)
    for case in sorted(distinct(rows, "case")):
        yield f"| `{case}` | {' | '.join(cells.get((case, name), '') for name in interfaces)} |"
    yield ""


def tables(rows):
    yield "Our microseconds, and the engine's own time over ours. Bold is where we are behind.\n"
    if any(row["crowded"] for row in rows):
        yield "†: the threads kept waiting for a core. Run it again on an idle machine.\n"
    for size in SIZES:
        yield from table(TITLES[size], [row for row in rows if row["size"] == size], time_cell)
    yield "The megabytes that a call adds at its peak, with its outputs: ours / the engine's own.\n"
    yield from table(TITLES["10x"], [row for row in rows if "bytes" in row], memory_cell)


def draw_chart(rows, file):
    """A panel for each size, a line for each operator, and a mark for each interface."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = [row for row in rows if lead(row)]
    cases, interfaces = sorted(distinct(rows, "case")), distinct(rows, "interface")
    chart = Figure((10, 1.4 + 0.3 * len(cases)), layout="constrained")
    panels = chart.subplots(1, len(SIZES), sharex=True, sharey=True)
    for panel, size in zip(panels, SIZES, strict=True):
        for index, (name, marker) in enumerate(zip(interfaces, "os^Dv<", strict=False)):
            own = [row for row in rows if (row["size"], row["interface"]) == (size, name)]
            shift = (index - (len(interfaces) - 1) / 2) / 10
            lines = [cases.index(row["case"]) + shift for row in own]
            panel.plot(list(map(lead, own)), lines, marker, markersize=4, label=name)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", title=TITLES[size], ylim=(len(cases) - 0.5, -0.5))
        panel.set_yticks(range(len(cases)), cases)
        panel.grid(axis="x", alpha=0.3)
    panels[0].xaxis.set_major_formatter("{x:g}x")
    panels[0].xaxis.set_minor_formatter("")
    chart.supxlabel("The engine's own time over opweld's: right of the line, opweld is faster")
    chart.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opweld"}):
        chart.savefig(file)
