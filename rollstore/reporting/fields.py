"""The section on fields: how the values of each are distributed."""

from collections import Counter
from dataclasses import dataclass
from math import prod

import numpy as np

from rollstore.cameras.shapes import is_image
from rollstore.episode import CORE_ROLES, FLAGS, Field, Floats, Kind, Values
from rollstore.progress import meter
from rollstore.reporting import charts
from rollstore.reporting.measures import Spread, bin_edges, binned, drawable, finite, real, spread
from rollstore.reporting.sampling import LARGEST_STEP, FieldSampler, Sample
from rollstore.storage.selection import Selection

_MEASURED = 60  # Fields that are read, which bounds the time that a report takes.
_NAMED = 500  # Further fields that are only listed.
_COMMONEST = 8  # With at most this many distinct values, a list takes the histogram's place.
_BOXES = 64  # Entries of a step that get a box in the box plot.
_PROBE_VALUES = 1000  # If so few already differ enough, sorting them all is saved.


@dataclass
class Distribution:
    name: str
    field: Field
    episodes: int  # How many have the field.
    steps: int
    read_steps: int
    entries: int
    read_entries: int
    nan: int = 0
    infinite: int = 0
    spread: Spread | None = None
    distinct: int = 0  # Counted only where the commonest values are listed.
    commonest: tuple[tuple[object, int], ...] = ()
    histogram: str | None = None
    boxes: str | None = None
    boxed_entries: int = 0


@dataclass(frozen=True)
class FieldsSection:
    count: int
    measured: list[Distribution]
    named: list[tuple[str, Field]]  # Fields that were not measured.


def fields_section(selection: Selection) -> FieldsSection:
    """Measure the most important fields. A name with several types is listed once for each."""
    found = {pair for signature in selection.signatures for pair in signature.fields.items()}
    ranked = sorted((importance(name), name, field) for name, field in found)
    every = [(name, field) for _, name, field in ranked]
    small = [(name, field) for name, field in every if 0 < field.row_bytes <= LARGEST_STEP]
    readable = small[:_MEASURED]
    sampler, measured = FieldSampler(selection), []
    meter().begin("Measuring fields", len(readable))
    for name, field in readable:
        measured.append(_distribution(name, field, sampler.sample(name, field)))
        meter().advance(1)
    return FieldsSection(
        len(every), measured, [pair for pair in every if pair not in readable][:_NAMED]
    )


def importance(name: str) -> int:
    """A sort key for fields: rewards, actions and observations first, and the two flags last."""
    order, role = CORE_ROLES[::-1], name.partition(".")[0]
    if role in order:
        return order.index(role)
    return len(order) + 1 if name in FLAGS else len(order)


def _distribution(name: str, field: Field, sample: Sample) -> Distribution:
    (steps, entries), width = sample.values.shape, prod(field.shape)
    found = Distribution(name, field, sample.episodes, sample.steps, steps, width, entries)
    if field.kind is Kind.TEXT:
        counts = Counter(sample.values.ravel().tolist())
        found.distinct, found.commonest = len(counts), tuple(counts.most_common(_COMMONEST))
        return found
    values = real(sample.values)
    kept = finite(values)
    found.nan = int(np.isnan(values).sum())
    found.infinite = values.size - len(kept) - found.nan
    found.spread = None if field.dtype == "bool" else spread(kept)
    if few := _few_values(kept):
        found.distinct, found.commonest = len(few), few
    elif len(kept):
        edges = bin_edges(kept)
        found.histogram = charts.histogram(binned(kept, edges), edges)
    varies = found.spread is not None and found.spread.min < found.spread.max
    if varies and 1 < entries == width and not is_image(field):
        found.boxed_entries = min(entries, _BOXES)
        columns = drawable(values[:, :_BOXES]).T
        found.boxes = charts.boxes(np.stack([_quartiles(each) for each in columns], axis=1))
    return found


def _few_values(values: Values) -> tuple[tuple[object, int], ...]:
    """Each value with its count, or nothing if there are many."""
    if len(np.unique(values[:_PROBE_VALUES])) > _COMMONEST:
        return ()
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _COMMONEST:
        return ()
    return tuple(zip(distinct.tolist(), counts.tolist(), strict=True))


def _quartiles(column: Floats) -> Floats:
    kept = finite(column)
    return np.quantile(kept, np.linspace(0, 1, 5)) if len(kept) else np.full(5, np.nan)
