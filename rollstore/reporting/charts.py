"""Figures, as `data:` URLs of SVG. They hold only numbers: names go in the captions, as HTML."""

import base64
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rollstore.episode import Floats, Ints

COLOURS = ("#3b6fd4", "#e8892b", "#1f9e89")  # One for each split.
# With this many points or more, markers would run together, so a line has none.
_CROWDED_VERSIONS = 40

_STYLE = {
    "axes.edgecolor": "#c5ccd8",
    "axes.formatter.limits": (-3, 5),
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.02,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": "#e9ecf2",
    "svg.fonttype": "none",
    "svg.hashsalt": "rollstore",
    "xtick.color": "#c5ccd8",
    "xtick.labelcolor": "#5d6878",
    "ytick.labelcolor": "#5d6878",
    "ytick.left": False,
}
_styling = threading.Lock()


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style while drawing. Matplotlib's settings are global, so restore them."""
    with _styling, matplotlib.style.context(["default", _STYLE]):
        yield


def histogram(counts: Ints, edges: Floats, colour: str = COLOURS[0], height: int = 140) -> str:
    axes = _axes(height=height)
    axes.stairs(counts, edges, fill=True, color=colour, alpha=0.85, linewidth=0, zorder=3)
    if edges[1] - edges[0] == 1:
        _whole_x(axes)
    _counts_y(axes)
    return _url(axes)


def boxes(quartiles: Floats) -> str:
    """A box plot. `quartiles` is (5, entries), from the least value to the greatest."""
    axes, (least, lower, median, upper, greatest) = _axes(), quartiles
    places, width = np.arange(len(median)), min(160 / len(median), 12)
    axes.vlines(places, least, greatest, color=COLOURS[0], alpha=0.45, linewidth=1)
    axes.vlines(places, lower, upper, color=COLOURS[0], alpha=0.85, linewidth=width)
    axes.plot(places, median, "_", color="#16213a", markersize=width, markeredgewidth=1.5)
    axes.set_xlim(-0.7, len(median) - 0.3)
    _whole_x(axes)
    return _url(axes)


def growth(versions: Ints, episodes: Ints) -> str:
    axes = _axes(width=520, height=240)
    marker = "o" if len(versions) < _CROWDED_VERSIONS else ""
    axes.fill_between(versions, episodes, step="post", color=COLOURS[0], alpha=0.12, linewidth=0)
    axes.step(versions, episodes, where="post", color=COLOURS[0], marker=marker, markersize=5)
    axes.set_ylim(0, max(episodes.max(), 1) * 1.08)
    _whole_x(axes)
    _counts_y(axes)
    return _url(axes)


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _axes(width: int = 340, height: int = 140) -> Axes:
    """New axes with fixed margins, because a layout engine would draw everything twice."""
    left, right, bottom, top = 46 / width, 12 / width, 31 / height, 14 / height
    figure = Figure(figsize=(width / 72, height / 72))
    axes = figure.add_axes((left, bottom, 1 - left - right, 1 - bottom - top))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return axes


def _whole_x(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def _counts_y(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _url(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    drawn = io.StringIO()
    unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(drawn, format="svg", transparent=True, metadata=unstamped)
    # A tenth of a point is fine enough for a path, and halves its size.
    svg = re.sub(r' d="[^"]*"', lambda d: re.sub(r"(?<=\.\d)\d+|\n", "", d[0]), drawn.getvalue())
    return data_url("svg+xml", svg.encode())
