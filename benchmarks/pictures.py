"""Draws the curves of docs/detection.md and docs/risk.md, with the verdicts that the detector gives them.

Run `python -m benchmarks.pictures` after a change to the detector, and check the pages' text against what it prints.
"""

import io
import itertools
import math
from collections.abc import Callable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from memslope.detector.window import SEGMENTS
from tests.support.pages import HOUR, first_page
from tests.support.shapes import GIB, MIB, replay, sampled

IMAGES = Path(__file__).parents[1] / "docs/images"
MINUTE = 60
LENGTH, INTERVAL, NOISE, LIMIT = 3 * HOUR, 5, MIB, 16 * GIB
COLUMNS = 3
INK, RED = "#1f2933", "#b3261e"
SHADES = {"stable": "#eef2f6", "growing": "#ffe9a8", "leaking": "#f5b0a8"}
ONSET = {"marker": "o", "color": "#1857c4", "markeredgecolor": "white", "markersize": 9, "linestyle": ""}
PAGE = {**ONSET, "marker": "D", "color": RED}

Curve = Callable[[float], float]
"""GiB above the job's first size, by the seconds since its start."""
Rows = list[tuple[float, float]]


def sawtooth(t: float) -> float:
    return t % (6 * MINUTE) / (6 * MINUTE)


def checkpoints(t: float) -> float:
    return 2.0 * (t % (25 * MINUTE) > 24 * MINUTE)


LEAKS: dict[str, Curve] = {
    "Steady leak": lambda t: t / HOUR,
    "Leak that begins late": lambda t: 1.5 * max(0, t / HOUR - 1),
    "Staircase": lambda t: 0.2 * (t // (10 * MINUTE)),
    "Leak under a sawtooth": lambda t: t / HOUR + sawtooth(t),
    "Leak under checkpoint spikes": lambda t: 0.7 * t / HOUR + checkpoints(t),
    "Leak that pauses": lambda t: (t - min(max(0, t - 1.5 * HOUR), 15 * MINUTE)) / HOUR,
}
HEALTHY: dict[str, Curve] = {
    "Warm-up": lambda t: 3 * (1 - math.exp(-t / (8 * MINUTE))),
    "Sawtooth": sawtooth,
    "Checkpoint spikes": checkpoints,
    "One step": lambda t: 2.0 * (t > 1.3 * HOUR),
    "Allocator's ratchet": lambda t: 0.5 * sum(t > 2 * MINUTE * 2.2**step for step in range(6)),
    "Harmless creep": lambda t: 0.004 * t / HOUR,
}
LOOK_ALIKES: dict[str, Curve] = {
    "Filling cache": lambda t: 3 * min(t / HOUR, 1),
    "A ramp in each epoch": lambda t: 2.5 * (t % (40 * MINUTE)) / (40 * MINUTE),
    "Two large steps": lambda t: 1.75 * min(2, t // (65 * MINUTE)),
}
UNDER_A_LIMIT: dict[str, Curve] = {
    "Leak that meets the limit": lambda t: 4 * t / HOUR,
    "Cache that stops at 65%": lambda t: min(6.4, 5 * t / HOUR),
    "Cache that stops at 90%": lambda t: min(10.4, 5 * t / HOUR),
}


def rows_of(curve: Curve, length: int = LENGTH) -> Rows:
    return sampled(lambda t: GIB * curve(t), length, INTERVAL, NOISE)


def plot(axes: Axes, rows: Rows, time_unit: int) -> None:
    axes.plot([time / time_unit for time, _ in rows], [size / GIB for _, size in rows], color=INK, linewidth=1.2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0)


def mark(axes: Axes, rows: Rows, moment: float, style: dict[str, object]) -> None:
    _, size = min(rows, key=lambda row: abs(row[0] - moment))
    axes.plot(moment / HOUR, size / GIB, clip_on=False, **style)


def draw_verdicts(axes: Axes, title: str, rows: Rows) -> None:
    """One curve over the verdict at each moment, with the onset if it ends as a leak."""
    plot(axes, rows, HOUR)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xticks(range(LENGTH // HOUR + 1), [f"{hour} h" for hour in range(LENGTH // HOUR + 1)])
    assessments, changes = replay(rows), []
    timeline = [(found.verdict, time) for found, (time, _) in zip(assessments, rows, strict=True)]
    for verdict, stretch in itertools.groupby(timeline, key=lambda moment: moment[0]):
        times = [time for _, time in stretch]
        if verdict in SHADES:
            axes.axvspan(times[0] / HOUR, (times[-1] + INTERVAL) / HOUR, color=SHADES[verdict], linewidth=0)
            changes.append(f"{verdict} at {times[0] / MINUTE:.1f}")
    last = assessments[-1]
    if last.verdict == "leaking":
        mark(axes, rows, last.onset, ONSET)
        changes.append(f"onset {last.onset / MINUTE:.1f}")
    print(f"{title}, in minutes: {', '.join(changes)}")


def draw_curves(curves: dict[str, Curve], limit: int | None = None) -> Figure:
    lines = len(curves) // COLUMNS
    figure = Figure((9.6, 0.4 + 2.1 * lines), layout="constrained")
    for axes, (title, curve) in zip(figure.subplots(lines, COLUMNS, sharey=True).flat, curves.items(), strict=True):
        rows = rows_of(curve)
        draw_verdicts(axes, title, rows)
        axes.yaxis.set_major_formatter("{x:g} GiB")
        if limit:
            axes.axhline(limit / GIB, color=RED, linestyle="--", linewidth=1)
            if (paged := first_page(rows, limit)) is not None:
                mark(axes, rows, paged, PAGE)
    legend = [Patch(facecolor=shade, edgecolor="grey", label=verdict) for verdict, shade in SHADES.items()]
    if any(line.get_marker() == ONSET["marker"] for axes in figure.axes for line in axes.lines):
        legend.append(Line2D([], [], label="onset of the leak", **ONSET))
    if limit:
        legend += [Line2D([], [], label="first page", **PAGE), Line2D([], [], color=RED, linestyle="--", label="limit")]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def draw_window() -> Figure:
    """A window of a leak under a sawtooth, with the names of its parts."""
    segment = 12 * MINUTE
    rows = rows_of(lambda t: 2 * t / HOUR + 0.7 * sawtooth(t), SEGMENTS * segment)
    figure = Figure((9.6, 2.8), layout="constrained")
    axes = figure.subplots()
    plot(axes, rows, MINUTE)
    floors, peaks = [], []
    for start in range(0, SEGMENTS * segment, segment):
        sizes = [size / GIB for time, size in rows if start <= time < start + segment]
        floors.append(min(sizes))
        peaks.append(max(sizes))
    edges = [index * segment / MINUTE for index in range(SEGMENTS + 1)]
    axes.hlines(floors, edges[:-1], edges[1:], color=ONSET["color"], linewidth=2, label="a segment's floor")
    axes.hlines(peaks, edges[:-1], edges[1:], color=RED, linewidth=2, label="a segment's peak")
    minute, arrow = edges[3] - 1, {"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (minute, floors[2]), (minute, floors[3]), arrowprops=arrow)
    axes.annotate("gain", (minute, floors[2]), (-4, 5), textcoords="offset points", ha="right", fontsize=11)
    axes.set_xticks(edges, [f"{edge:g} min" for edge in edges])
    axes.yaxis.set_major_formatter("{x:g} GiB")
    axes.grid(axis="x")
    axes.set_title("One window of six segments", loc="left", fontsize=11)
    axes.legend(loc="upper left", reverse=True, framealpha=1)
    return figure


def save(figure: Figure, name: str) -> None:
    """With a palette, which keeps the file small."""
    full_colour = io.BytesIO()
    figure.savefig(full_colour, dpi=120)
    Image.open(full_colour).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(IMAGES / name, optimize=True)


def main() -> None:
    save(draw_curves(LEAKS), "leaks.png")
    save(draw_curves(HEALTHY), "healthy.png")
    save(draw_curves(LOOK_ALIKES), "look-alikes.png")
    save(draw_curves(UNDER_A_LIMIT, LIMIT), "risk.png")
    save(draw_window(), "window.png")


if __name__ == "__main__":
    main()
