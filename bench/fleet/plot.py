"""Draws memory over time. Each contender's phases are stretched to common widths."""

from pathlib import Path

import numpy as np

from bench.fleet.monitor import Trace

# The mark that ends a phase, its caption and its width.
PHASES = (
    ("loaded", "load", 2.0),
    ("usual", "usual requests", 3.0),
    ("large", "a large request to each model", 5.0),
    ("trimmed", "trim", 1.0),
)
COLOURS = ("#0b7a53", "#d98a1f", "#b2403b")
POINTS = 400


def _curve(trace: Trace, measure: str, edges: list[float]) -> tuple[list[float], list[float]]:
    """The highest reading in each of POINTS columns, in GiB."""
    ends = [0.0] + [trace.marks[mark].seconds for mark, _, _ in PHASES]
    # The last phase is brief, and what it leaves is the point: show that for most of its width.
    places = np.interp([s.seconds for s in trace.samples], ends, [*edges[:-1], edges[-2] + 0.2])
    highest: dict[float, float] = {}
    for place, sample in zip(places, trace.samples, strict=True):
        column = round(place / edges[-1] * POINTS) * edges[-1] / POINTS
        highest[column] = max(highest.get(column, 0.0), getattr(sample, measure) / 1024)
    left = getattr(trace.marks["trimmed"], measure) / 1024
    return [*highest, edges[-2] + 0.25, edges[-1]], [*highest.values(), left, left]


def draw(traces: dict[str, Trace], measure: str, title: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    edges = [0.0, *np.cumsum([width for _, _, width in PHASES]).tolist()]
    lowest = min(getattr(trace.marks["loaded"], measure) for trace in traces.values())
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, trace), colour in zip(traces.items(), COLOURS, strict=False):
        axes.plot(*_curve(trace, measure, edges), label=name, color=colour, linewidth=1.6)
    for edge in edges[1:-1]:
        axes.axvline(edge, color="#cccccc", linewidth=0.8, zorder=0)
    centres = [(start + end) / 2 for start, end in zip(edges, edges[1:], strict=False)]
    axes.set_xticks(centres, [caption for _, caption, _ in PHASES])
    axes.tick_params(axis="x", length=0)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlim=(0, edges[-1]), ylim=(lowest / 2048, None), title=title)
    axes.set_ylabel("GiB held by the process (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
