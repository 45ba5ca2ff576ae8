"""Auditing a signal in one pass: its entries, its idle stretches, and a sketch of its course."""

from collections.abc import Iterator

import numpy as np

from rollstore.auditing.duplicates import Sketches
from rollstore.auditing.entries import EntryChecks
from rollstore.auditing.findings import Finding
from rollstore.auditing.pauses import Pauses, Rest
from rollstore.auditing.scores import RARE, all_but
from rollstore.auditing.signals import Block, Measures, Signal
from rollstore.auditing.stretches import Stretches
from rollstore.episode import Floats, under
from rollstore.progress import meter

FEWEST_STEPS = 8  # A shorter episode has no course to judge.
_SAMPLE = 1000  # Stretches that set the norms.
_FIRST_LOOK = 16  # Stretches that set the scale of each entry.


def audit_signal(
    signal: Signal, every: Stretches, sketches: Sketches, rest: Rest
) -> Iterator[Finding]:
    every = every[every.lengths >= FEWEST_STEPS]
    if not len(every):
        return
    order = np.random.default_rng(0).permutation(len(every))
    sample, others = np.sort(order[:_SAMPLE]), np.sort(order[_SAMPLE:])
    paces, extents = _scales(signal, every[np.sort(order[:_FIRST_LOOK])])
    # Whole numbers stand for choices, between which there is no near or far.
    roughness = under(signal.name, "action") and signal.field.numpy_dtype.kind == "f"
    pauses = Pauses()

    def measure(block: Block) -> Measures:
        motion = paces.astype(block.changes.dtype) @ block.changes
        if block.alive is not None:  # It is the motion of the agents that are there.
            motion /= block.alive.mean(axis=0)
        pauses.add(block.stretches, motion)
        if paces.any():
            rest.add(block.stretches, motion)
        sketches.add(signal.name, block, extents)
        meter().advance(block.values.shape[1] * signal.field.row_bytes)
        return block.measures(roughness)

    pieces = list(map(measure, signal.blocks(every[sample])))
    measures = {name: np.hstack([piece[name] for piece in pieces]) for name in pieces[0]}
    checks = EntryChecks(signal, measures)
    yield from checks.findings(every[sample], measures)
    for block in signal.blocks(every[others]):
        yield from checks.findings(block.stretches, measure(block))
    if paces.any():
        yield from pauses.findings("idle", signal.name, every[np.append(sample, others)], RARE)


def _scales(signal: Signal, some: Stretches) -> tuple[Floats, Floats]:
    """Two weights for each entry: one makes the usual motion 1, and one makes its extent 1."""
    changes, lows, highs = [], [], []
    for block in signal.blocks(some):
        changes.append(block.each(np.add, block.changes) / block.stretches.lengths)
        lows.append(block.values.min(axis=1))
        highs.append(block.values.max(axis=1))
    pace = all_but(np.hstack(changes), 1 / 2)[:, 0]
    extent = np.max(highs, axis=0) - np.min(lows, axis=0)
    return _inverse(pace * np.count_nonzero(pace)), _inverse(extent)


def _inverse(values: Floats) -> Floats:
    return np.nan_to_num(1 / values, posinf=0)
