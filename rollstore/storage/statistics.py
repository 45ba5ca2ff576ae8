"""Statistics of a field over exactly the selected episodes, kept in the cache."""

import numbers
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.lib.array_utils import normalize_axis_tuple

from rollstore.episode import Field, Floats, Values
from rollstore.errors import StoreError, UsageError, listing, suggestion
from rollstore.progress import meter
from rollstore.storage.cache.folder import Cache, mark_used
from rollstore.storage.catalog.digest_index import digest_bytes
from rollstore.storage.quantiles import Blocks, exact_quantiles
from rollstore.storage.selection import Selection

# Up to this size, the rows are decoded once and kept for all passes.
_KEPT_BYTES = 256 << 20
_MOMENT_VALUES = 1 << 20  # Values converted to float64 at a time, which bounds memory.


@dataclass(frozen=True, eq=False)
class Statistics:
    """The mean, spread, extremes and quantiles of a field.

    Arrays are float64, in the shape of one step, with 1 for each axis that was pooled.
    """

    count: int  # The values behind each entry.
    mean: Floats
    std: Floats  # Of the population.
    min: Floats
    max: Floats
    quantiles: dict[float, Floats]


class Sample(NamedTuple):
    """Rows to measure, which are read only if their statistics are not in the cache."""

    field: Field
    rows: int
    key: bytes  # It changes whenever the values do.
    blocks: Callable[[], Iterator[Values]]


def stored_sample(selection: Selection, name: str) -> Sample:
    selection.require_derived(name)
    key = bytes(digest_bytes(selection.column("digest"))) + selection.revisions(name).tobytes()
    field, steps = _numeric_field([selection], name), int(selection.lengths.sum())
    if name in selection.sizes:
        key += str(field).encode()
    return Sample(field, steps, key, lambda: selection.blocks(name))


def field_statistics(
    selections: Sequence[Selection], name: str, quantiles: Iterable[float], axes: Iterable[int]
) -> Statistics:
    """Measure a field over the selections together."""
    for selection in selections:
        selection.require_derived(str(name))
    _numeric_field(selections, name)
    samples = [stored_sample(selection, name) for selection in selections]
    return sample_statistics(samples, name, quantiles, axes)


def sample_statistics(
    samples: Sequence[Sample], name: str, quantiles: Iterable[float], axes: Iterable[int]
) -> Statistics:
    """Measure samples of one type together, or take the result from the cache."""
    field = samples[0].field
    levels, pooled = _levels(quantiles), _axes(axes, name, field)
    shape = tuple(1 if axis in pooled else size for axis, size in enumerate(field.shape))
    steps = sum(sample.rows for sample in samples)
    count = steps * prod(field.shape) // prod(shape)

    key = xxhash.xxh3_128(repr((name, levels, pooled)).encode())
    for sample in samples:
        key.update(sample.key)
    cache = Cache()
    path = cache.folder / f"{key.hexdigest()}.npz"
    try:
        with path.open("rb") as file, np.load(file) as saved:
            table = saved["table"]
        mark_used(path)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        meter().begin(f"Measuring '{name}'")
        blocks = _blocks(samples, pooled, keep=steps * field.row_bytes <= _KEPT_BYTES)
        table = _measure(blocks, field.numpy_dtype, count, prod(shape), levels)
        with suppress(StoreError), cache, cache.writing():  # The result is as good without it.
            cache.make_room(table.nbytes, "Statistics")
            np.savez(path, table=table)
    mean, std, low, high, *rest = (row.reshape(shape) for row in table)
    return Statistics(count, mean, std, low, high, dict(zip(levels, rest, strict=True)))


def _blocks(samples: Sequence[Sample], pooled: tuple[int, ...], keep: bool) -> Blocks:
    """A field's values as 2-D blocks, with the pooled axes folded into the rows.

    With `keep`, they are decoded once and held in memory for every pass.
    """

    def read() -> Iterator[Values]:
        for sample in samples:
            for block in sample.blocks():
                moved = np.moveaxis(block, [axis + 1 for axis in pooled], range(len(pooled)))
                yield moved.reshape(prod(moved.shape[: len(pooled) + 1]), -1)

    if not keep:
        return read
    kept = list(read())
    return lambda: iter(kept)


def _measure(
    blocks: Blocks, dtype: np.dtype, rows: int, columns: int, levels: list[float]
) -> Floats:
    """A table with a row each for the mean, std, min, max and each quantile.

    A NaN in a column makes all of that column's statistics NaN.
    """
    seen, mean, squares = 0, np.zeros(columns), np.zeros(columns)
    low, high = np.full(columns, np.inf), np.full(columns, -np.inf)
    size = max(_MOMENT_VALUES // columns, 1)
    with np.errstate(invalid="ignore"):
        for block in blocks():
            for start in range(0, len(block), size):
                values = np.ascontiguousarray(block[start : start + size].T, np.float64)
                low, high = np.minimum(low, values.min(1)), np.maximum(high, values.max(1))
                # Chan's update sums squared deviations, so a large mean costs no precision.
                added = values.shape[1]
                shift = values.mean(1) - mean
                squares += added * (values.var(1) + shift**2 * seen / (seen + added))
                seen += added
                mean += shift * added / seen
        std = np.where(low == high, 0, np.sqrt(squares / rows))
        table = np.stack([np.where(low == high, low, mean), std, low, high])
        if levels:
            table = np.vstack([table, exact_quantiles(blocks, dtype, rows, columns, levels)])
    return np.where(np.isnan(low), np.nan, table)


def _numeric_field(selections: Sequence[Selection], name: str) -> Field:
    if not all(len(selection.ids) for selection in selections):
        raise UsageError("There are no episodes to measure. Select others, or ingest more.")
    first, *others = (selection.fields for selection in selections)
    usable = [
        name
        for name, field in first.items()
        if field.numpy_dtype.kind in "biuf" and all(other.get(name) == field for other in others)
    ]
    if name not in usable:
        raise UsageError(
            f"{name!r} is not a field of real numbers that all these episodes have."
            f"{suggestion(str(name), usable)} Those are {listing(usable, 40)}."
        )
    return first[name]


def _levels(quantiles: Iterable[float]) -> list[float]:
    levels = list(quantiles) if isinstance(quantiles, Iterable) else [None]
    if not all(isinstance(level, numbers.Real) and 0 <= float(level) <= 1 for level in levels):
        raise UsageError(f"quantiles must be a list of numbers from 0 to 1, not {quantiles!r}.")
    return sorted(set(np.array(levels, float).tolist()))


def _axes(axes: Iterable[int], name: str, field: Field) -> tuple[int, ...]:
    try:
        return tuple(sorted(normalize_axis_tuple(tuple(axes), len(field.shape))))
    except (ValueError, TypeError):
        raise UsageError(
            f"axes must be a list of axes of one step of '{name}', whose shape is {field.shape}. "
            f"It is {axes!r}."
        ) from None
