"""The statistics behind a normaliser, of stored or relative values, without any padding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rollstore.episode import Field, Values, groups_of, ranges
from rollstore.errors import UsageError
from rollstore.loaders.fields.relative import RelativeAction
from rollstore.loaders.fields.reward_sums import computed_dtype
from rollstore.storage.selection import Selection
from rollstore.storage.statistics import Sample, Statistics, sample_statistics, stored_sample

# Relative actions are worked out for about this many steps at a time, which bounds the memory.
_BLOCK_STEPS = 1 << 16


def samples_of(selections: Sequence[Selection], field: str | RelativeAction) -> list[Sample]:
    """A field's values in each of the selections that have it."""
    if isinstance(field, str):
        return [stored_sample(each, field) for each in selections if field in each.fields]
    samples = [_relative_sample(each, field) for each in selections if field.action in each.fields]
    if not all(each.rows for each in samples):
        raise UsageError(
            f"A store has no '{field.name}' to measure, since none of its episodes is long enough "
            "to reach the chunk. Start the chunk nearer to the current step."
        )
    return samples


def _relative_sample(selection: Selection, relative: RelativeAction) -> Sample:
    """Every real action of every chunk, with each step of the episodes as the current one."""
    names, distances = (relative.action, relative.state), relative.offsets - relative.current
    action, state = (stored_sample(selection, name) for name in names)

    def blocks() -> Iterator[Values]:
        for group in groups_of(selection.lengths, _BLOCK_STEPS):
            episodes = selection.narrow(np.arange(group.start, group.stop))
            actions, states = (np.concatenate(list(episodes.blocks(name))) for name in names)
            firsts = np.cumsum(episodes.lengths) - episodes.lengths
            for distance in distances:
                counts = np.maximum(episodes.lengths - abs(distance), 0)
                if len(current := ranges(firsts + max(-distance, 0), counts)):
                    yield relative.subtract(actions[current + distance], states[current])

    return Sample(
        field=Field(computed_dtype(action.field).name, action.field.shape),
        rows=sum(int(np.maximum(selection.lengths - abs(each), 0).sum()) for each in distances),
        key=repr(relative).encode() + action.key + state.key,
        blocks=blocks,
    )


def unpadded_statistics(
    samples: Sequence[Sample], name: str, quantiles: Sequence[float], axes: Sequence[int]
) -> Statistics:
    """Measure samples together. Where they differ in width, an entry counts where it exists."""
    dtype = np.result_type(*(each.field.dtype for each in samples)).name
    shapes = sorted({each.field.shape for each in samples})

    def changed(sample: Sample, shape: tuple[int, ...], how: Callable[[Values], Values]) -> Sample:
        def blocks() -> Iterator[Values]:
            return (how(block).astype(dtype, copy=False) for block in sample.blocks())

        return sample._replace(field=Field(dtype, shape), blocks=blocks)

    if len(shapes) == 1:
        return sample_statistics(
            [changed(each, shapes[0], np.asarray) for each in samples], name, quantiles, axes
        )
    if len(axes):  # A vector has one axis, so all real entries are pooled.
        columns = [
            changed(each._replace(rows=each.rows * each.field.shape[0]), (1,), _as_column)
            for each in samples
        ]
        return sample_statistics(columns, name, quantiles, axes)

    # Each width is measured over the samples that reach it, and gives the entries that it adds.
    def up_to(width: int) -> Statistics:
        cut = [
            changed(each, (width,), lambda block: block[:, :width])
            for each in samples
            if each.field.shape[0] >= width
        ]
        return sample_statistics(cut, f"{name}[:{width}]", quantiles, axes)

    total, *wider = (up_to(width) for [width] in shapes)
    for each in wider:
        total = _extended(total, each)
    return total


def _as_column(block: Values) -> Values:
    return block.reshape(-1, 1)


def _extended(narrow: Statistics, wide: Statistics) -> Statistics:
    """The entries of `narrow`, followed by those that only `wide` has."""

    def joined(first: Values, rest: Values) -> Values:
        return np.concatenate([first, rest[len(first) :]])

    return replace(
        wide,
        mean=joined(narrow.mean, wide.mean),
        std=joined(narrow.std, wide.std),
        min=joined(narrow.min, wide.min),
        max=joined(narrow.max, wide.max),
        quantiles={q: joined(narrow.quantiles[q], each) for q, each in wide.quantiles.items()},
    )
