"""The section on splits: lengths, returns and endings, over every episode."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from rollstore.episode import ENDINGS, SPLITS, Bools, Values
from rollstore.reporting import charts
from rollstore.reporting.measures import Spread, bin_edges, binned, finite, spread
from rollstore.storage.selection import Selection


@dataclass(frozen=True)
class Measure:
    spread: Spread
    histogram: str
    left_out: int  # Values that are not finite.


@dataclass(frozen=True)
class SplitRow:
    name: str
    episodes: int
    steps: int
    length: Measure | None
    returns: Measure | None
    endings: dict[str, int]


def splits_section(selection: Selection) -> list[SplitRow]:
    """A row for each split that has episodes."""
    in_split, ended = _masks(selection, "split", SPLITS), _masks(selection, "ending", ENDINGS)
    lengths = _measures(selection.lengths, in_split)
    returns = _measures(selection.column("return").to_numpy(), in_split)
    return [
        SplitRow(
            name=name,
            episodes=int(mask.sum()),
            steps=int(selection.lengths[mask].sum()),
            length=lengths.get(name),
            returns=returns.get(name),
            endings={ending: int((mask & has).sum()) for ending, has in ended.items()},
        )
        for name, mask in in_split.items()
        if mask.any()
    ]


def _masks(selection: Selection, column: str, names: tuple[str, ...]) -> dict[str, Bools]:
    values = selection.column(column)
    return {name: np.asarray(pc.equal(values, name).to_numpy(), bool) for name in names}


def _measures(values: Values, in_split: dict[str, Bools]) -> dict[str, Measure]:
    """Summarise the values in each split. The histograms share their bins, to be compared."""
    if not len(finite(values)):
        return {}
    edges, measures = bin_edges(values), {}
    for (name, mask), colour in zip(in_split.items(), charts.COLOURS, strict=False):
        if found := spread(kept := finite(values[mask])):
            histogram = charts.histogram(binned(kept, edges), edges, colour, height=115)
            measures[name] = Measure(found, histogram, int(mask.sum()) - len(kept))
    return measures
