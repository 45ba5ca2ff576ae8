"""One episode up close: a plot of each entry, the frames of each camera, and its text."""

from dataclasses import dataclass
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from rollstore.auditing.findings import Finding
from rollstore.cameras.shapes import is_image
from rollstore.episode import FLAGS, Field, Ints, Kind
from rollstore.reporting.fields import importance
from rollstore.reporting.frames import SIDE, picture, thumbnails
from rollstore.reporting.lines import Line, line
from rollstore.reporting.measures import real, spaced
from rollstore.reporting.sampling import LARGEST_STEP, affordable_chunks, read_rows
from rollstore.storage.parts.part import Part, Place
from rollstore.storage.parts.zarr_array import chunking

# The most that one close-up shows, which bounds the size of the page.
FINDINGS = 6
_NUMBER_FIELDS = 12
_CAMERAS = 8
_TEXTS = 2
_QUOTES = 4  # Of each text field.
_PLOTS = 96  # Wide fields are cut short to fit this, but none to fewer than _FEWEST_ENTRIES.
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 48
_FEWEST_FRAMES, _MOST_FRAMES = 8, 40  # Of each camera.
_WHOLE_STEPS = 2_000_000  # A longer episode is plotted from some of its steps.


class Plot(NamedTuple):
    entry: int  # Its index in a flattened step.
    indices: list[int]
    line: Line


@dataclass(frozen=True)
class Numbers:
    name: str
    field: Field
    plots: list[Plot]
    entries: int
    steps: int  # How many steps were read.


@dataclass(frozen=True)
class Film:
    name: str
    frames: dict[int, str]  # By step.
    stacked: bool
    stretched: bool


@dataclass(frozen=True)
class CloseUp:
    numbers: list[Numbers]
    films: list[Film]
    texts: dict[str, dict[int, object]]  # By name and step.
    left_out: int  # How many fields are not shown, apart from the two flags.


def close_up(part: Part, place: Place, findings: list[Finding], frames: int) -> CloseUp:
    """Draw an episode, with what the findings are about first. Its cameras share `frames`."""
    fields = {name: f for name, f in part.info.signature.fields.items() if name not in FLAGS}
    findings = findings[:FINDINGS]
    flagged = [each["field"] for each in findings]
    names = [name for name in fields if 0 < fields[name].row_bytes <= LARGEST_STEP]
    names.sort(
        key=lambda name: (flagged.index(name) if name in flagged else FINDINGS, importance(name))
    )
    texts = [name for name in names if fields[name].kind is Kind.TEXT][:_TEXTS]
    images = [name for name in names if is_image(fields[name])][:_CAMERAS]
    plain = [n for n in names if fields[n].kind is Kind.NUMBERS and not is_image(fields[n])]
    plain = plain[:_NUMBER_FIELDS]

    most = _entries_each([prod(fields[name].shape) for name in plain])
    numbers = [_numbers(part, place, name, findings, most) for name in plain]
    films = [_film(part, place, name, findings, frames / len(images)) for name in images]
    quotes = {name: _quotes(part, place, name) for name in texts}
    return CloseUp(numbers, films, quotes, len(fields) - len(numbers) - len(films) - len(quotes))


def _entries_each(widths: list[int]) -> int:
    """The most entries that each of these fields may show."""
    limits = range(_FEWEST_ENTRIES, _MOST_ENTRIES + 1)
    fitting = (most for most in limits if np.minimum(widths, most).sum() <= _PLOTS)
    return max(fitting, default=_FEWEST_ENTRIES)


def _steps(length: int, count: int, findings: list[Finding]) -> Ints:
    """About `count` steps: those on both sides of each finding's edges, and evenly spaced ones."""
    if length <= count:
        return np.arange(length)
    starts, stops = np.array([each["steps"] for each in findings], np.int64).reshape(-1, 2).T
    edges = np.concatenate([starts, stops - 1, starts - 1, stops, (starts + stops) // 2])
    flagged = list(dict.fromkeys(edges.clip(0, length - 1).tolist()))[: max(count // 2, FINDINGS)]
    return np.union1d(np.array(flagged, np.int64), spaced(length, count - len(flagged)))


def _numbers(part: Part, place: Place, name: str, findings: list[Finding], most: int) -> Numbers:
    field = part.info.signature.fields[name]
    chunks, width = affordable_chunks(field), prod(field.shape)
    whole = place.length <= min(chunks * chunking(field)[0], _WHOLE_STEPS)
    steps = _steps(place.length, place.length if whole else chunks, findings)
    own = [each["entries"] for each in findings if each["field"] == name and each["entries"]]
    # Each finding's worst entry comes first, so that one with many cannot crowd out another.
    flagged = [*(each[0] for each in own), *(entry for each in own for entry in each)]
    entries = list(dict.fromkeys([*flagged, *range(min(width, most))]))[:most]
    read = read_rows(part, name, place.offset + steps)
    values = np.concatenate([real(each.reshape(len(each), -1)[:, entries]) for each in read])
    plots = [
        Plot(i, list(map(int, np.unravel_index(i, field.shape))), line(steps, column, place.length))
        for i, column in zip(entries, values.T, strict=True)
    ]
    return Numbers(name, field, plots, width, len(steps))


def _film(part: Part, place: Place, name: str, findings: list[Finding], share: float) -> Film:
    """`share` is how many frames of full size it may have. If that is too few, they shrink."""
    count = int(np.clip(share, _FEWEST_FRAMES, _MOST_FRAMES))
    steps, side = _steps(place.length, count, findings), int(SIDE * sqrt(min(share / count, 1)))
    read = read_rows(part, name, place.offset + steps)
    pictures, stacked = zip(*(picture(step, side) for piece in read for step in piece), strict=True)
    is_blank = any(each["check"] == "blank" and each["field"] == name for each in findings)
    urls, stretched = thumbnails(pictures, part.info.signature.fields[name], is_blank)
    return Film(name, dict(zip(steps.tolist(), urls, strict=True)), any(stacked), stretched)


def _quotes(part: Part, place: Place, name: str) -> dict[int, object]:
    steps = spaced(place.length, _QUOTES)
    values = np.concatenate(list(read_rows(part, name, place.offset + steps)))
    return dict(zip(steps.tolist(), values.tolist(), strict=True))
