"""The section on fields: how the values of each are distributed."""

from collections import Counter
from dataclasses import dataclass
from math import prod

import numpy as np

from rollstore.episode import CORE_ROLES, FLAGS, Field, Floats, Kind, Values
from rollstore.progress import meter
from rollstore.reporting import charts
from rollstore.reporting.frames import is_image
from rollstore.reporting.measures import Spread, bin_edges, binned, drawable, finite, real, spread
from rollstore.reporting.sampling import LARGEST_STEP, FieldSampler, Sample
from rollstore.storage.selection import Selection

_MEASURED = 60
_NAMED = 500
_COMMONEST = 8
_BOXES = 64


@dataclass
class Distribution:
    name: str
    field: Field
    episodes: int  # That have it.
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
    named: list[tuple[str, Field]]  # Of the others.


def fields_section(selection: Selection) -> FieldsSection:
    """A name that has different types in different episodes is listed once for each."""
    found = {pair for signature in selection.signatures for pair in signature.fields.items()}
    every = sorted(found, key=lambda pair: (importance(pair[0]), pair))
    readable = [pair for pair in every if 0 < pair[1].row_bytes <= LARGEST_STEP][:_MEASURED]
    sampler, measured = FieldSampler(selection), []
    meter().begin("Measuring fields", len(readable))
    for name, field in readable:
        measured.append(_distribution(name, field, sampler.sample(name, field)))
        meter().advance(1)
    return FieldsSection(
        len(every), measured, [pair for pair in every if pair not in readable][:_NAMED]
    )


def importance(name: str) -> int:
    """Rewards, actions and observations come first, and the two flags last."""
    order, role = CORE_ROLES[::-1], name.partition(".")[0]
    return order.index(role) if role in order else len(order) + (name in FLAGS)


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
    if len(np.unique(values[:1000])) > _COMMONEST:  # Which saves a sort of them all.
        return ()
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _COMMONEST:
        return ()
    return tuple(zip(distinct.tolist(), counts.tolist(), strict=True))


def _quartiles(column: Floats) -> Floats:
    kept = finite(column)
    return np.quantile(kept, np.linspace(0, 1, 5)) if len(kept) else np.full(5, np.nan)
