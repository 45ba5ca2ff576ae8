"""Taking one source through the steps: read, cut, filter, validate and write."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.recipe import Recipe
from rollstore.storage.catalog import META, TABLES
from rollstore.storage.digest import digests
from rollstore.storage.part import Place
from rollstore.storage.promotion import concat, meta_column
from rollstore.tasks.containers import Opener
from rollstore.tasks.cut import Cut, cut_tape
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts import read_tapes
from rollstore.tasks.validate import validate
from rollstore.tasks.write import EpisodeSink

# The catalog columns that depend on the source alone. The rest are given at commit.
_COLUMNS = ("length", "return", "ending", "digest", "source_row", "part", "position", "offset")
FOUND = pa.schema([TABLES["episodes"].field(name) for name in _COLUMNS])


def read_source(
    path: Path,
    opener: Opener,
    recipe: Recipe,
    sink: EpisodeSink,
    findings: Findings,
    on_progress: Callable[[float], None],
) -> pa.Table:
    """A row for each episode that passed, in source order. Progress is a share of the source."""
    tables = [FOUND.empty_table()]
    with opener(path) as tree:
        cuts = [cut_tape(tape, recipe, findings) for tape in read_tapes(tree, recipe, findings)]

        def advance(rows: int) -> None:
            on_progress(rows / findings.rows["read"])

        tables += [_store(cut, sink, findings, advance) for cut in cuts if cut is not None]
    findings.quarantine.sort(key=lambda entry: entry["start"])
    return tables[-1] if len(tables) <= 2 else concat(tables).sort_by("source_row")


def _store(
    cut: Cut, sink: EpisodeSink, findings: Findings, advance: Callable[[int], None]
) -> pa.Table:
    kept = np.zeros(len(cut.lengths), bool)
    hashes: list[bytes] = []
    places: list[Place] = []
    returns: list[float | None] = []
    for which, block in cut.blocks():
        kept[which] = validate(block, cut.source_rows[which], findings)
        if episodes := block.where(kept[which]):
            found, sums = digests(episodes), episodes.returns()
            hashes += found
            places += sink.add(episodes, found)
            returns += [None] * len(episodes) if sums is None else sums.tolist()
        advance(int(block.lengths.sum()))
    columns: dict[str, Any] = {
        **{name: [place[i] for place in places] for i, name in enumerate(Place._fields)},
        "return": returns,
        "ending": cut.endings.names[kept].tolist(),
        "digest": hashes,
        "source_row": cut.source_rows[kept],
    }
    table = pa.table(columns, schema=FOUND)
    for key, values in cut.meta.items():
        table = table.append_column(META + key, meta_column(values).filter(pa.array(kept)))
    return table
