"""Taking one source through the steps: read, cut, filter, validate and write."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import Bools, Edge, Episodes, Ints, Values
from rollstore.errors import SourceError
from rollstore.garbage_collector import collector_paused
from rollstore.logs.checks import validate
from rollstore.logs.checks.base import CheckInput
from rollstore.logs.checks.constant import ConstantFields
from rollstore.logs.containers import Container
from rollstore.logs.cutting.cut import cut_tapes
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import read_tapes
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.logs.layouts.helpers.stamped_cameras import with_stamped_cameras
from rollstore.logs.sidecars.files import Sidecars
from rollstore.recipe import Recipe
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.meta_columns import concat, meta_column
from rollstore.storage.catalog.splits import OWN_SPLIT, fixed_splits, own_splits, split_keys
from rollstore.storage.catalog.tables import META, TABLES, as_rows, place_columns
from rollstore.storage.catalog.take_hashes import TakeHasher
from rollstore.storage.parts.part import Place

# Takes episodes and their digests, and says where they lie.
Sink = Callable[[Episodes, Sequence[bytes]], list[Place]]
# `read_source` or its like, once it has been given the source.
Reader = Callable[[Recipe, Sink, Findings, Callable[[float], None]], pa.Table]

# The catalog's columns, before a commit has given them their values. `id` and `source` are null,
# and so is `split` unless it is fixed. `recording` and `take` number only those of one source.
FOUND = TABLES["episodes"]


def read_source(
    path: Path,
    container: Container,
    files: Sidecars,
    recipe: Recipe,
    sink: Sink,
    findings: Findings,
    on_progress: Callable[[float], None],
) -> pa.Table:
    """A row for each episode that passed, in source order. Progress is a share of the source."""

    def read(careful: bool) -> pa.Table:
        wanted = recipe.cameras.read is not False
        findings.pictures = partial(files.named_by, warn=findings.warn, read=wanted)
        files.used.clear()
        with container.open(path, recipe.limits, findings.warn, careful, wanted) as tree:
            try:
                with collector_paused():  # A list of single steps is millions of objects.
                    tapes = read_tapes(with_stamped_cameras(tree, files, recipe), recipe, findings)
                cuts = cut_tapes(tapes, files, recipe, findings)
                table = read_cuts(cuts, recipe, sink, findings, on_progress)
            except SourceError as error:  # A reading that was passed over may be the cause.
                doubts = (doubt for doubt in findings.doubts if doubt not in str(error))
                error.args = (" ".join([str(error), *doubts]),)
                raise
            finally:
                findings.pictures = None  # Findings travel between processes.
        if findings.unused_rows:
            findings.rows.update(read=findings.unused_rows, trimmed=findings.unused_rows)
        _check_alignment_settings(recipe, findings)
        return table

    try:
        return read(careful=False)
    except SourceError:
        if not container.may_recover:
            raise
    findings.clear()
    return read(careful=True)


def _check_alignment_settings(recipe: Recipe, findings: Findings) -> None:
    aligned = findings.settings.get("align", {})
    if recipe.align.clock and "clock" not in aligned:
        raise SourceError("Its layout has no streams to align. Remove align.clock from the recipe.")
    if recipe.align.tolerance is not None and not aligned:
        findings.warn("The recipe's align.tolerance has no effect: nothing is matched by time.")


def read_cuts(
    cuts: Iterable[Cut],
    recipe: Recipe,
    sink: Sink,
    findings: Findings,
    on_progress: Callable[[float], None],
) -> pa.Table:
    """Validate and write the episodes of all a source's cuts, and give their rows."""
    tables, constants, splits = [], ConstantFields(), set[str | None]()
    for cut in cuts:
        table = _Table(cut, recipe, findings)
        for which, episodes in cut.blocks():
            constants.watch(episodes)
            table.add(which, episodes, sink)
            on_progress(episodes.lengths.sum() / findings.rows["read"])
        tables.append(table.finish())
        splits.update(own_splits(cut.meta))
    constants.report(findings)
    _check_own_splits(splits - {None}, recipe, findings)
    for pattern in recipe.fields.drop:
        if not any(matches_any(key, [pattern]) for key in findings.dropped):
            findings.warn(f"The recipe's fields.drop names no key with '{pattern}'.")
    findings.quarantine.sort(key=lambda entry: entry["start"])
    if len(tables) == 1:
        return tables[0]
    return concat([FOUND.empty_table(), *tables]).sort_by("source_row")


def _check_own_splits(splits: set[str | None], recipe: Recipe, findings: Findings) -> None:
    if recipe.split.fixed == "own" and not splits:
        findings.warn(
            f'The recipe\'s split.fixed = "own" has no effect: no episode of it has a '
            f"{META}{OWN_SPLIT} such as 'train'. They are split by the fractions."
        )
    elif splits - {"train"} and not (recipe.split.fixed or recipe.split.group):
        findings.warn(
            f"It has splits of its own, which are stored as {META}{OWN_SPLIT} but were not used. "
            'To keep them, set split.fixed = "own" in a recipe.',
            "own_splits",
        )


class _Table:
    """Collects the catalog rows of one cut."""

    def __init__(self, cut: Cut, recipe: Recipe, findings: Findings) -> None:
        self._cut, self._recipe, self._findings = cut, recipe, findings
        self._kept = np.zeros(len(cut.lengths), bool)
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._hasher = TakeHasher()
        # For each piece: the row at which its episode starts, and whether that has the next one.
        self._episode_rows = cut.source_rows - cut.skipped
        self._goes_on = np.append(self._episode_rows[1:] == self._episode_rows[:-1], False)
        self._has_pieces = bool(self._goes_on.any())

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
        needed = (rule.group or "").removeprefix(META), OWN_SPLIT
        meta = {k: [each[i] for i in kept] if k in needed else [] for k, each in cut.meta.items()}
        columns["split"] += fixed_splits(rule, meta, len(kept))
        columns["split_key"] += split_keys(episodes, hashes, rule, self._findings.source, meta)
        self._hasher.add(episodes, self._continues(kept) if self._has_pieces else None)

    def finish(self) -> pa.Table:
        cut, kept = self._cut, np.flatnonzero(self._kept)
        rest = {
            "ending": cut.endings.names[kept].tolist(),
            "source_row": cut.source_rows[kept],
        }
        table = as_rows(self._columns | rest | self._take_columns(kept), "episodes")
        for key, values in cut.meta.items():
            table = table.append_column(META + key, meta_column(values).take(kept))
        return table

    def _continues(self, pieces: Ints) -> Bools:
        """Which of these pieces go on from one that was kept."""
        return np.asarray(self._goes_on[pieces - 1] & self._kept[pieces - 1])

    def _take_columns(self, kept: Ints) -> dict[str, Values]:
        """A take is a run of kept pieces. It is open where a piece beside it was set aside."""
        cut, opens = self._cut, ~self._continues(kept)
        take = np.cumsum(opens) - 1
        first, last = kept[opens][take], kept[np.roll(opens, -1)][take]
        edges = cut.edges[kept]
        edges[cut.skipped[first] > 0] |= Edge.MAY_LACK_START
        edges[self._goes_on[last]] |= Edge.MAY_LACK_END
        rows = cut.source_rows
        return {
            "recording": np.where(edges & Edge.BY_PIECES, rows[kept], self._episode_rows[kept]),
            "take": rows[first],
            "take_offset": rows[kept] - rows[first],
            "take_edges": edges,
            **self._hasher.columns(),
        }
