"""The episodes of the version being made: which are new, which are known, and which go."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.storage.catalog.ledger import SourceState
from rollstore.storage.catalog.tables import tuples
from rollstore.storage.parts.part import Part, PartInfo, Place, downwards
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.committing.lineage import Lineage, Row
from rollstore.tasks.committing.overlap import Stored

_COMPARED = ["ending", "first_step", "last_step", *Place._fields]


class _Copy(NamedTuple):
    id: int
    ending: str


class Admission(NamedTuple):
    """The ids of one source's episodes."""

    ids: list[int]
    partial: list[int]  # The source holds only a piece of these.
    superseded: set[int]  # To go, unless another source holds them.
    heirs: dict[int, int]  # An id -> the one whose split it keeps.


class Matcher:
    def __init__(
        self, head: Snapshot, parts: Mapping[str, PartInfo], found: Sequence[pa.Table]
    ) -> None:
        """`found` are the episodes of all the sources that will be admitted."""
        self.first_new_id = self.next_id = head.manifest.next_episode_id
        self.additions: list[pa.Table] = []
        self._head, self._parts, self._found = head, parts, found
        self._open_parts: dict[str, Part] = {}
        self._known: dict[bytes, list[_Copy]] = defaultdict(list)
        self._listed = 0  # How many of the additions are in it.
        digests = [digest for table in found for digest in table["digest"].to_pylist()]
        # What a writer's cap has retired still counts as known, or its log would bring it back.
        retired = head.table("retired")
        retired = retired.filter(
            pc.is_in(retired["digest"], pa.array(digests, retired["digest"].type))
        )
        known = (tuples(t, "digest", *_Copy._fields) for t in (retired, head.with_digests(digests)))
        for digest, *copy in chain(*known):
            self._known[digest].append(_Copy(*copy))

    def admit(
        self, found: pa.Table, source: str, previous: SourceState | None, only: set[int] | None
    ) -> Admission:
        """Give each episode of a new or changed source the id of a stored copy, or a new one.

        If `only` is given, no other episodes count as copies.
        """
        ids = self._match(found, only)
        before = previous.ids if previous else []
        grown, partial = self._relate(found, ids, before, set(before).difference(ids))
        complete = self._add(found, source, ids)
        heirs = {complete[i]: old for i, old in grown.items()}
        return Admission(complete, partial, set(grown.values()).difference(complete), heirs)

    def readmit(
        self,
        found: pa.Table,
        source: str,
        previous: SourceState,
        only: set[int] | None,
        afresh: bool,
    ) -> Admission:
        """The same for a known file under a new recipe. `afresh` renews equal episodes too."""
        before = previous.ids
        self._forget(found, set(before).difference(previous.partial), afresh)
        ids = self._match(found, only)
        _, partial = self._relate(found, ids, before, set(previous.partial))
        complete = self._add(found, source, ids)
        heirs = dict(zip(complete, before, strict=True)) if len(ids) == len(before) else {}
        return Admission(
            complete, partial, set(before).difference(complete, previous.partial), heirs
        )

    def _relate(
        self, found: pa.Table, ids: list[int | None], before: list[int], lost: set[int]
    ) -> tuple[dict[int, int], list[int]]:
        """The positions that continue `lost` episodes, and the lost ones of which a piece is left.

        A piece takes its whole's id in `ids`.
        """
        grown: dict[int, int] = {}
        partial: list[int] = []
        if not lost:
            return grown, partial
        lineage, known = Lineage(self._rows(lost), before[-1], self._stored), set(before)
        fresh = [i for i, episode in enumerate(ids) if episode not in known]
        rows = found.select([*_COMPARED, "opens"]).take(pa.array(fresh, pa.int64())).to_pylist()
        for i, row in zip(fresh, rows, strict=True):
            if (old := lineage.shorter_self(row)) is not None:
                grown[i] = old["id"]
            elif ids[i] is None and (whole := next(lineage.wholes(row), None)) is not None:
                ids[i] = whole["id"]
                partial.append(whole["id"])
        return grown, partial

    def _copies(self) -> dict[bytes, list[_Copy]]:
        """By digest. A source's episodes enter only once another source needs them."""
        for table in self.additions[self._listed :]:
            for digest, *copy in tuples(table, "digest", *_Copy._fields):
                self._known[digest].append(_Copy(*copy))
        self._listed = len(self.additions)
        return self._known

    @cached_property
    def _endings(self) -> set[tuple[bytes, str]]:
        """Each digest with the endings that this run's sources give it."""
        columns = ((t["digest"].to_pylist(), t["ending"].to_pylist()) for t in self._found)
        return {pair for both in columns for pair in zip(*both, strict=True)}

    def _forget(self, found: pa.Table, held: set[int], afresh: bool) -> None:
        """A recipe can change an ending and no value, as from `done` to `terminated`."""
        copies = self._copies()
        for digest in set(found["digest"].to_pylist()):
            copies[digest] = [
                copy
                for copy in copies[digest]
                if copy.id not in held or (not afresh and (digest, copy.ending) in self._endings)
            ]

    def _match(self, found: pa.Table, only: set[int] | None) -> list[int | None]:
        """The nth repeat in a source is the nth copy in the store, if there are that many."""
        copies, digests = self._copies(), found["digest"].to_pylist()
        pools = {digest: copies[digest] for digest in digests if digest in copies}
        if only is not None:
            pools = {digest: [c for c in pool if c.id in only] for digest, pool in pools.items()}
        seen: Counter[bytes] = Counter()
        ids: list[int | None] = [None] * len(digests)
        for i, digest in enumerate(digests):
            if digest in pools and seen[digest] < len(pools[digest]):
                ids[i] = pools[digest][seen[digest]].id
                seen[digest] += 1
        return ids

    def _add(self, found: pa.Table, source: str, ids: list[int | None]) -> list[int]:
        rows = [i for i, episode in enumerate(ids) if episode is None]
        given = range(self.next_id, self.next_id + len(rows))
        if rows:
            new = found if len(rows) == len(found) else found.take(rows)
            new = new.append_column("id", pa.array(np.arange(given.start, given.stop)))
            self.additions.append(new.append_column("source", pa.repeat(source, len(rows))))
            self.next_id = given.stop
        unused = iter(given)
        return [next(unused) if episode is None else episode for episode in ids]

    def _rows(self, ids: set[int]) -> list[Row]:
        wanted = pa.array(ids, pa.int64())
        tables = [
            self._head.table("episodes"),
            *(self.additions if max(ids) >= self.first_new_id else ()),
        ]
        picked = (t.select(["id", *_COMPARED]).filter(pc.is_in(t["id"], wanted)) for t in tables)
        return [row for table in picked for row in table.to_pylist()]

    def _stored(self, place: Place) -> Stored:
        if place.part not in self._open_parts:
            *_, logged = downwards(self._parts, place.part)
            self._open_parts[place.part] = Part(self._head.backend, logged)
        return Stored(self._open_parts[place.part], place)
