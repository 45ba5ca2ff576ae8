"""Fetching the stored and retired takes that some new ones may be versions of."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from rollstore.episode import Ints
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.tables import TABLES, TAKE_COLUMNS
from rollstore.storage.catalog.take_index import TakeKeys
from rollstore.storage.manifest import CatalogFile
from rollstore.storage.recordings.upgrade import CutShort, upgraded
from rollstore.storage.snapshot import Snapshot


class KnownTakes:
    """The takes of one version. Those that release 0.1.0 wrote are hashed on the way."""

    def __init__(self, snapshot: Snapshot, cut_short: CutShort) -> None:
        self._snapshot, self._cut_short = snapshot, cut_short

    @cached_property
    def needs_upgrade(self) -> bool:
        return any(rows["take_hash"].null_count for rows in self._unindexed("episodes"))

    @cached_property
    def episodes(self) -> pa.Table:
        return upgraded(self._snapshot, self._cut_short)

    def upgrades(self) -> pa.Table:
        """The id and the new columns of each row that release 0.1.0 wrote."""
        old = self._snapshot.table("episodes")["take_hash"].is_null()
        return self.episodes.select(["id", "recording", *TAKE_COLUMNS]).filter(old)

    def everything(self) -> pa.Table:
        return _hashed(concat([self.episodes, self._snapshot.table("retired")]))

    def related(self, rows: pa.Table) -> pa.Table:
        """The pieces of every take that may have steps in common with these."""
        if not self.needs_upgrade:
            return related_rows(self._snapshot, rows)
        return (everything := self.everything()).filter(TakeKeys.of(rows).related(everything))

    def with_ids(self, ids: Ints) -> pa.Table:
        """The rows that have these ids. Only the files that may have one are read."""
        if self.needs_upgrade:
            tables = [self.everything()]
        else:
            tables = [TABLES["episodes"].empty_table()]
            for table, file in _files(self._snapshot):
                index = self._snapshot.take_index(file)
                if index is None or ((index.lowest_id <= ids) & (ids <= index.highest_id)).any():
                    tables.append(_hashed(self._snapshot.file_rows(table, file)))
        return concat([each.filter(np.isin(each["id"].to_numpy(), ids)) for each in tables])

    def retired_by_digest(self) -> pa.ChunkedArray:
        """The digests of what release 0.1.0 retired for a cap, which is all that it kept of it."""
        rows = concat([TABLES["retired"].empty_table(), *self._unindexed("retired")])
        return rows["digest"].filter(rows["take_hash"].is_null())

    def _unindexed(self, table: str) -> Iterator[pa.Table]:
        for file in self._snapshot.manifest.catalog.get(table, []):
            if self._snapshot.take_index(file) is None:
                yield self._snapshot.file_rows(table, file)


def related_rows(snapshot: Snapshot, rows: pa.Table) -> pa.Table:
    """The same as `KnownTakes.related`, but it passes over the rows of release 0.1.0."""
    keys, short_keys = TakeKeys.of(rows), TakeKeys.of(rows, short=True)
    found = [TABLES["episodes"].empty_table()]
    for table, file in _files(snapshot):
        index = snapshot.take_index(file)
        if index is None or short_keys.meets(index.keys):
            stored = _hashed(snapshot.file_rows(table, file))
            found.append(stored.filter(keys.related(stored)))
    return concat(found)


def _files(snapshot: Snapshot) -> list[tuple[str, CatalogFile]]:
    catalog = snapshot.manifest.catalog
    return [(table, file) for table in ("episodes", "retired") for file in catalog.get(table, [])]


def _hashed(rows: pa.Table) -> pa.Table:
    return rows.filter(rows["take_hash"].is_valid()) if rows["take_hash"].null_count else rows
