"""The episodes of the version being made: which are new, which are known, and which go."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.storage.digest import split_key
from rollstore.storage.ledger import SourceState
from rollstore.storage.part import Part, PartInfo, Place
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.overlap import Stored, begins_with, ends_with


class _Copy(NamedTuple):
    id: int
    ending: str
    split_key: int


@dataclass(frozen=True)
class Admission:
    """The ids of one source's episodes."""

    ids: list[int]
    partial: list[int]  # The source holds only the end of these.
    superseded: set[int]  # These are to go, unless another source holds them.


class Roster:
    def __init__(
        self, head: Snapshot, parts: Mapping[str, PartInfo], digests: Sequence[bytes]
    ) -> None:
        self.first_new_id = self.next_id = head.manifest.next_episode_id
        self.additions: list[pa.Table] = []
        self._head, self._parts = head, parts
        self._head_ids = head.table("episodes")["id"].to_numpy()
        self._copies: dict[bytes, list[_Copy]] = defaultdict(list)
        for digest, *copy in head.with_digests(digests, "digest", *_Copy._fields):
            self._copies[digest].append(_Copy(*copy))

    def admit(
        self,
        found: pa.Table,
        source: str,
        previous: SourceState | None,
        *,
        reread: bool,
        only: set[int] | None,
    ) -> Admission:
        """Give each episode `found` in a source the id of a stored copy, or a new one.

        `reread` says that `previous` is the same file under another recipe. If `only` is given,
        no other episodes count as copies.
        """
        digests, endings = found["digest"].to_pylist(), found["ending"].to_pylist()
        before = previous.ids if previous else []
        if reread:
            self._forget_other_endings(digests, endings, set(before))
        ids = self._match(digests, only)

        partial: list[int] = []
        if before and ids and ids[0] is None:
            ids[0] = self._whole_of_first(found, ids, before)
            partial = [] if ids[0] is None else [ids[0]]
        if previous and reread:
            grown, superseded = None, set(before).difference(ids, previous.partial)
        else:
            grown = self._grown_last(found, ids, before)
            superseded = set() if grown is None else {before[-1]}
        inherited = {} if grown is None else {grown: self._entry(before[-1])[1].split_key}
        return Admission(
            self._add(found, source, digests, endings, ids, inherited), partial, superseded
        )

    def _forget_other_endings(
        self, digests: list[bytes], endings: list[str], held: set[int]
    ) -> None:
        """A recipe can change an ending and no value, as from `done` to `terminated`."""
        wanted = set(zip(digests, endings, strict=True))
        for digest in set(digests):
            copies = self._copies[digest]
            copies[:] = [c for c in copies if c.id not in held or (digest, c.ending) in wanted]

    def _match(self, digests: list[bytes], only: set[int] | None) -> list[int | None]:
        """The nth repeat in a source is the nth copy in the store, if there are that many."""
        pools = {digest: self._copies[digest] for digest in self._copies.keys() & digests}
        if only is not None:
            pools = {digest: [c for c in pool if c.id in only] for digest, pool in pools.items()}
        seen: Counter[bytes] = Counter()
        ids: list[int | None] = [None] * len(digests)
        for i, digest in enumerate(digests):
            if digest in pools and seen[digest] < len(pools[digest]):
                ids[i] = pools[digest][seen[digest]].id
                seen[digest] += 1
        return ids

    def _whole_of_first(
        self, found: pa.Table, ids: list[int | None], before: list[int]
    ) -> int | None:
        """The stored episode whose start a ring has overwritten, leaving the source's first."""
        second = ids[1] if len(ids) > 1 else None
        places = [i - 1 for i, episode in enumerate(before) if episode == second and i]
        piece = self._stored(_place(found, 0))
        for whole in dict.fromkeys([*(before[i] for i in places), *before[-2:]]):
            if self._exists(whole) and ends_with(self._stored(self._entry(whole)[0]), piece):
                return whole
        return None

    def _grown_last(self, found: pa.Table, ids: list[int | None], before: list[int]) -> int | None:
        """The position of the episode that continues the source's previous last one."""
        if not before or before[-1] in ids or not self._exists(before[-1]):
            return None
        place, last = self._entry(before[-1])
        known = set(before)
        i = next((i for i, episode in enumerate(ids) if episode not in known), None)
        if i is None or last.ending == "terminated":
            return None
        return i if begins_with(self._stored(_place(found, i)), self._stored(place)) else None

    def _add(
        self,
        found: pa.Table,
        source: str,
        digests: list[bytes],
        endings: list[str],
        ids: list[int | None],
        inherited: Mapping[int, int],
    ) -> list[int]:
        complete, rows, keys = [], [], []
        for i, episode in enumerate(ids):
            if episode is None:
                episode, copies = self.next_id, self._copies[digests[i]]
                key = copies[0].split_key if copies else split_key(digests[i])
                copies.append(_Copy(episode, endings[i], inherited.get(i, key)))
                rows.append(i)
                keys.append(copies[-1].split_key)
                self.next_id += 1
            complete.append(episode)
        if rows:
            new = found if len(rows) == len(found) else found.take(rows)
            new = new.append_column(
                "id", pa.array(np.arange(self.next_id - len(rows), self.next_id))
            )
            new = new.append_column("source", pa.repeat(source, len(rows)))
            self.additions.append(new.append_column("split_key", pa.array(keys, pa.uint64())))
        return complete

    def _exists(self, episode: int) -> bool:
        return episode >= self.first_new_id or episode in self._head_ids

    def _entry(self, episode: int) -> tuple[Place, _Copy]:
        if episode < self.first_new_id:
            table, row = self._head.table("episodes"), int(self._head_ids.searchsorted(episode))
        else:
            table = next(t for t in reversed(self.additions) if t["id"][0].as_py() <= episode)
            row = episode - table["id"][0].as_py()
        return _place(table, row), _Copy(*(table[name][row].as_py() for name in _Copy._fields))

    def _stored(self, place: Place) -> Stored:
        return Part(self._head.backend, self._parts[place.part]), place


def _place(table: pa.Table, row: int) -> Place:
    return Place(*(table[name][row].as_py() for name in Place._fields))
