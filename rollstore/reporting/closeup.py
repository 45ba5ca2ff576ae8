"""One episode up close: its numbers over time, strips of its frames, and its text."""

from dataclasses import dataclass
from math import prod

import numpy as np

from rollstore.cameras.shapes import is_image
from rollstore.episode import FLAGS, Field, Kind
from rollstore.reporting import charts
from rollstore.reporting.fields import importance
from rollstore.reporting.frames import picture, thumbnails
from rollstore.reporting.measures import drawable, real, spaced
from rollstore.reporting.sampling import LARGEST_STEP, affordable_chunks, read_rows
from rollstore.storage.parts.part import Part, Place
from rollstore.storage.parts.zarr_array import chunking

# The most that one close-up shows, which bounds the size of the page.
_PLOTS = 6
_STRIPS = 2
_TEXTS = 2
_FRAMES = 8  # In each strip.
_QUOTES = 4  # Of each text field.
_WHOLE_STEPS = 2_000_000  # A longer episode is plotted from evenly spaced steps.


@dataclass(frozen=True)
class Plot:
    name: str
    field: Field
    chart: str
    lines: list[list[int]]  # The index of each entry that is drawn.
    entries: int
    steps: int  # How many steps were read.
    gaps: bool  # Whether some values are not finite.


@dataclass(frozen=True)
class Strip:
    name: str
    frames: dict[int, str]  # By step.
    stacked: bool
    stretched: bool


@dataclass(frozen=True)
class CloseUp:
    plots: list[Plot]
    strips: list[Strip]
    texts: dict[str, dict[int, object]]  # By name and step.
    left_out: int  # How many fields are not shown, apart from the two flags.


def close_up(part: Part, place: Place) -> CloseUp:
    fields = {name: f for name, f in part.info.signature.fields.items() if name not in FLAGS}
    names = sorted((n for n in fields if 0 < fields[n].row_bytes <= LARGEST_STEP), key=importance)
    texts = [name for name in names if fields[name].kind is Kind.TEXT]
    images = [name for name in names if is_image(fields[name])]
    numbers = [
        name for name in names if fields[name].kind is Kind.NUMBERS and not is_image(fields[name])
    ]
    plots = [_plot(part, place, name, fields[name]) for name in numbers[:_PLOTS]]
    strips = [_strip(part, place, name, fields[name]) for name in images[:_STRIPS]]
    quotes = {name: _quotes(part, place, name) for name in texts[:_TEXTS]}
    return CloseUp(plots, strips, quotes, len(fields) - len(plots) - len(strips) - len(quotes))


def _plot(part: Part, place: Place, name: str, field: Field) -> Plot:
    chunks, entries = affordable_chunks(field), prod(field.shape)
    whole = place.length <= min(chunks * chunking(field)[0], _WHOLE_STEPS)
    steps, lines = spaced(place.length, place.length if whole else chunks), len(charts.COLOURS)
    read = read_rows(part, name, place.offset + steps)
    values = np.concatenate([drawable(real(e.reshape(len(e), -1)[:, :lines])) for e in read])
    indices = [list(map(int, np.unravel_index(i, field.shape))) for i in range(values.shape[1])]
    gaps = bool(np.isnan(values).any())
    return Plot(name, field, charts.series(steps, values), indices, entries, len(steps), gaps)


def _strip(part: Part, place: Place, name: str, field: Field) -> Strip:
    steps = spaced(place.length, _FRAMES)
    read = read_rows(part, name, place.offset + steps)
    pictures, stacked = zip(*(picture(step) for piece in read for step in piece), strict=True)
    urls, stretched = thumbnails(pictures, field)
    return Strip(name, dict(zip(steps.tolist(), urls, strict=True)), any(stacked), stretched)


def _quotes(part: Part, place: Place, name: str) -> dict[int, object]:
    steps = spaced(place.length, _QUOTES)
    values = np.concatenate(list(read_rows(part, name, place.offset + steps)))
    return dict(zip(steps.tolist(), values.tolist(), strict=True))
