"""The look that every chart shares, and a finished figure."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.layout_engine import ConstrainedLayoutEngine

from detlab.report.sheets import one_line

INK, MUTED, RULE = "#1b2330", "#667085", "#e4e7ec"
BEST, RIVAL = "#2456d6", "#e08a1e"
COLOURS = (BEST, RIVAL, "#12936a", "#c93f5e", "#7d54c9", "#1a9fbf", "#8a6240", "#d667b8", "#7c8a1e", "#55606f")
MARKERS = "osD^vP*h"
LEAST_AP_SPAN = 2.0
"""An axis of AP spans at least this, so that differences of rounding do not look large."""
Styles = Mapping[str, dict[str, Any]]
"""Each run's colour and dashes, which it has in every chart."""
WIDTH = 5.4
DASHES = ("-", "--", ":", "-.")
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#c4cad4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,
    # Text stays text, and a `$` in a class's name starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    # The same results give the same bytes.
    "svg.hashsalt": "detlab",
}


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    """By suffix. The page shows the first."""


@contextmanager
def styled() -> Iterator[None]:
    """Draw every chart inside this. A user's matplotlibrc is left out."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        # The browser draws an SVG's text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def new(x: str, y: str, height: float = 3.5, width: float = WIDTH) -> Axes:
    return Canvas((width, height)).add_subplot(xlabel=x, ylabel=y)


def short(text: str, most: int = 24) -> str:
    return one_line(text if len(text) <= most else f"{text[: most - 1]}…")


def line_style(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place // len(COLOURS) % len(DASHES)]}


def widen(axes: Axes) -> None:
    """Makes a vertical axis of AP span at least LEAST_AP_SPAN."""
    low, high = axes.get_ylim()
    if high - low < LEAST_AP_SPAN:
        low = max((low + high - LEAST_AP_SPAN) / 2, min(low, 0))
        axes.set_ylim(low, low + LEAST_AP_SPAN)


def legend(axes: Axes, handles: Sequence[Artist | Any], labels: Sequence[str]) -> None:
    """Under the chart. Labels are given outright, since Matplotlib would skip a name that starts with `_`."""
    canvas = axes.get_figure(root=True)
    assert canvas is not None
    columns = 4 if max(map(len, labels)) <= 14 else 3 if max(map(len, labels)) <= 20 else 2
    canvas.set_figheight(canvas.get_figheight() + 0.18 * ((len(labels) - 1) // columns))
    canvas.legend(handles, [short(label, 32) for label in labels], loc="outside lower center", ncols=columns)


def bars(
    groups: list[str],
    series: Mapping[str, Sequence[tuple[float, float | None]]],
    x: str,
    width: float = WIDTH,
    styles: Styles | None = None,
) -> Axes:
    """Horizontal bars side by side in each group, from each one's length and spread."""
    axes = new(x, "", max(3.5, 1.2 + 0.24 * len(groups)), width)
    height, handles = 0.76 / len(series), []
    for place, (name, values) in enumerate(series.items()):
        rows = np.arange(len(groups)) + (place + 0.5) * height - 0.38
        lengths, spreads = np.array(values, float).T
        handles.append(
            axes.barh(rows, lengths, height * 0.92, color=styles[name]["color"] if styles else COLOURS[place])
        )
        axes.hlines(rows, lengths - spreads, lengths + spreads, INK, lw=0.9)
    axes.set_yticks(range(len(groups)), [short(group) for group in groups])
    axes.set(ylim=(len(groups) - 0.5, -0.5), xlim=(0, None))
    axes.grid(False, axis="y")
    legend(axes, handles, list(series))
    return axes


def finish(axes: Axes, name: str, title: str, caption: str) -> Figure:
    canvas = axes.get_figure(root=True)
    assert canvas is not None
    # Laid out once for both files; a figure with an engine of its own is drawn twice for each.
    ConstrainedLayoutEngine().execute(canvas)
    files = {}
    for suffix, undated in (("svg", {"Date": None, "Creator": None}), ("pdf", {"CreationDate": None})):
        canvas.savefig(stream := io.BytesIO(), format=suffix, metadata=undated, dpi=150)
        files[suffix] = stream.getvalue()
    return Figure(name, title, caption, files)
