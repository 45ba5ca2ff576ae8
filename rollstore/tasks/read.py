"""Taking one source through the steps: read, cut, filter, validate and write."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import Episodes
from rollstore.logs.checks import validate
from rollstore.logs.checks.base import CheckInput
from rollstore.logs.checks.constant import ConstantFields
from rollstore.logs.containers import Container
from rollstore.logs.cutting.cut import cut_tape
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import read_tapes
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.recipe import Recipe
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.meta_columns import concat, meta_column
from rollstore.storage.catalog.splits import split_keys
from rollstore.storage.catalog.tables import META, TABLES, place_columns
from rollstore.storage.parts.part import Place

# Takes episodes and their digests, and says where they lie.
Sink = Callable[[Episodes, Sequence[bytes]], list[Place]]

# The catalog's columns but those that are given at commit. `split` is null unless it is fixed.
# `opens` marks the first episode of a stream of steps, whose start a ring may have overwritten.
FOUND = pa.schema(
    [
        *(
            f
            for f in TABLES["episodes"]
            if f.name not in ("id", "source", "excluded", "labels", "derived")
        ),
        ("opens", pa.bool_()),
    ]
)


def read_source(
    path: Path,
    container: Container,
    recipe: Recipe,
    sink: Sink,
    findings: Findings,
    on_progress: Callable[[float], None],
) -> pa.Table:
    """A row for each episode that passed, in source order. Progress is a share of the source."""
    tables, constants = [], ConstantFields()
    with container.open(path, recipe.limits, findings.warn) as tree:
        for tape in read_tapes(tree, recipe, findings):
            for cut in cut_tape(tape, recipe, findings):
                table = _Table(
                    cut, int(tape.source_rows(np.zeros(1, np.int64))[0]), recipe, findings
                )
                for which, episodes in cut.blocks():
                    constants.watch(episodes)
                    table.add(which, episodes, sink)
                    on_progress(episodes.lengths.sum() / findings.rows["read"])
                tables.append(table.finish())
    constants.report(findings)
    for pattern in recipe.fields.drop:
        if not any(matches_any(key, [pattern]) for key in findings.dropped):
            findings.warn(f"The recipe's fields.drop names no key with '{pattern}'.")
    findings.quarantine.sort(key=lambda entry: entry["start"])
    if len(tables) == 1:
        return tables[0]
    return concat([FOUND.empty_table(), *tables]).sort_by("source_row")


class _Table:
    """Collects the catalog rows of one cut."""

    def __init__(self, cut: Cut, first_row: int, recipe: Recipe, findings: Findings) -> None:
        self._cut, self._first_row, self._recipe, self._findings = cut, first_row, recipe, findings
        self._kept = np.zeros(len(cut.lengths), bool)
        self._columns: dict[str, list[Any]] = {name: [] for name in FOUND.names}

    def add(self, which: slice, episodes: Episodes, sink: Sink) -> None:
        cut, columns = self._cut, self._columns
        block = CheckInput(episodes, cut.endings.names[which], cut.clock, self._recipe)
        self._kept[which] = passed = validate(block, cut.source_rows[which], self._findings)
        if not (episodes := episodes.where(passed)):
            return
        hashes = digests(episodes)
        found = place_columns(sink(episodes, hashes)) | content_columns(episodes, hashes)
        for name, values in found.items():
            columns[name] += values
        rule, kept = self._recipe.split, which.start + np.flatnonzero(passed)
        key = (rule.group or "").removeprefix(META)
        meta = {k: [values[i] for i in kept] if k == key else [] for k, values in cut.meta.items()}
        columns["split_key"] += split_keys(episodes, hashes, rule, self._findings.source, meta)

    def finish(self) -> pa.Table:
        rows, count = self._cut.source_rows[self._kept], int(self._kept.sum())
        rest = {
            "ending": self._cut.endings.names[self._kept].tolist(),
            "split": pa.repeat(pa.scalar(self._recipe.split.fixed, pa.string()), count),
            "source_row": rows,
            "opens": rows == self._first_row,
        }
        table = pa.table(self._columns | rest, schema=FOUND)
        for key, values in self._cut.meta.items():
            table = table.append_column(
                META + key, meta_column(values).filter(pa.array(self._kept))
            )
        return table
