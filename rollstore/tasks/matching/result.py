"""Turning what the matcher found into rows of the catalog, and ids for the ledger."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Bools, Ints
from rollstore.storage.catalog.meta_columns import concat
from rollstore.storage.catalog.overrides import with_overrides
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import TABLES, TAKE_COLUMNS, tuples, with_column
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.recordings.takes import Piece, Take
from rollstore.tasks.matching.inheritance import Inheritance
from rollstore.tasks.matching.matcher import Matcher
from rollstore.tasks.matching.pool import Arrival, Pool
from rollstore.tasks.matching.renewal import Rank, Votes, renewed


class Holding(NamedTuple):
    """What a source holds once the run is over."""

    ids: Ints  # Of the episodes that serve it, in its order.
    partial: list[int]  # The first id of each take of which it has not all the values.
    kept: Bools  # For each of its found rows, whether that gave the store anything.
    is_lacking: bool  # Whether an episode that stood in for one of its own has taken other values.


class Result:
    def __init__(
        self,
        pool: Pool,
        matcher: Matcher,
        known: KnownTakes,
        arrivals: Sequence[Arrival],
        first_id: int,
        write: Callable[[Take], pa.Table],
        held_elsewhere: Ints,
    ) -> None:
        """`write` stores a stitched take, and gives its rows.

        `held_elsewhere` are the ids that the sources outside this run hold.
        """
        self._pool, self._matcher, self._succession = pool, matcher, matcher.succession
        self._rows, self._meta_rows = self._with_stitched(write)
        self.inheritance = inheritance = Inheritance(matcher, arrivals)
        self._ids = self._rows["id"].fill_null(-1).to_numpy().copy()
        self._is_new = self._ids < 0
        for take in self._succession.heirs:
            if not take.joined:
                self._is_new[take.pieces[0].row : take.pieces[-1].row + 1] = False
        for piece, same in inheritance.unchanged.items():
            self._is_new[piece.row], self._ids[piece.row] = False, same.id
        new = np.flatnonzero(self._is_new)
        self._ids[new] = first_id + np.arange(len(new))
        self._rows = with_column(self._rows, "id", pa.array(self._ids))
        self.next_id = first_id + len(new)

        self.changes: list[pa.Table] = []
        """New values for some columns of known rows, by id. Later ones win."""
        added = self._new_rows(new)
        relabelled = self._pass_labels()
        self._change_recordings(known)
        self._kept = np.zeros(len(self._rows), bool)
        self.renewed = 0
        """How many stored episodes get another ending or other values from their sources."""
        votes = self._votes(arrivals, relabelled, held_elsewhere)
        if len(votes.targets):
            voters, values = renewed(pool, self._rows, votes)
            added = updated(added, values)
            is_stored = values["id"].to_numpy() < first_id
            self.changes.append(values.filter(is_stored))
            by_sources = voters[is_stored & (voters >= pool.row_bounds[0])]
            self._kept[by_sources], self.renewed = True, len(by_sources)
        added = with_overrides(added)

        is_capped = np.zeros(len(self._rows), bool)
        is_capped[[piece.row for piece in inheritance.capped]] = True
        if len(by_digest := known.retired_by_digest()):
            is_capped |= pc.is_in(self._rows["digest"], by_digest.combine_chunks()).to_numpy()
        self._kept &= ~is_capped
        self.capped, self.added = added.filter(is_capped[new]), added.filter(~is_capped[new])
        leaving = inheritance.leaving.difference(inheritance.unchanged.values())
        self.replaced = {piece.id for piece in leaving if piece.id is not None}
        self.dropped = {
            p.id for t in inheritance.dropped for p in t.pieces if p.place and p.id is not None
        }
        self.swaps = self._count_swaps({piece for piece in leaving if piece.place})
        """How many of the added episodes take the place of one that goes."""
        self.removed_count = sum(piece.place is not None for piece in leaving)

    def holding(self, arrival: Arrival) -> Holding:
        number = self._pool.numbers[arrival]
        start, stop = self._pool.row_bounds[number : number + 2].tolist()
        runs, partial, position = [], [], start
        served: set[Take] = set()
        for take in self._matcher.found[arrival]:
            if take in self._succession.heirs:
                runs.append(self._ids[position : take.pieces[0].row])
                position = take.pieces[-1].row + 1
                ids, lacking = self.ids_serving(take, served)
                runs.append(np.array(ids, np.int64))
                partial += lacking
        ids_held = np.concatenate([*runs, self._ids[position:stop]])
        is_lacking = any(map(self._matcher.lost_values, self._matcher.found[arrival]))
        return Holding(ids_held, partial, self._kept[start:stop], is_lacking)

    def ids_given_whole(self, arrival: Arrival) -> list[int]:
        """The ids of the episodes that are just as a source gives them."""
        number = self._pool.numbers[arrival]
        own = self._ids[slice(*self._pool.row_bounds[number : number + 2])]
        servers = map(self._succession.server, self._matcher.found[arrival])
        rows = [piece.row for server in servers if server.exact for piece in server.take.pieces]
        return [*own.tolist(), *self._ids[rows].tolist()]

    def ids_serving(self, take: Take, listed: set[Take]) -> tuple[list[int], list[int]]:
        """The ids that serve a take, and the first ids of those with more than it has.

        The takes that are `listed` already are left out, and the others are added to them.
        """
        ids, partial = [], []
        for heir in self._succession.survivors(take):
            if heir.take not in listed:
                listed.add(heir.take)
                theirs = [int(self._ids[piece.row]) for piece in heir.take.pieces]
                ids += theirs
                partial += [] if heir.exact else theirs[:1]
        return ids, partial

    def _with_stitched(self, write: Callable[[Take], pa.Table]) -> tuple[pa.Table, Ints]:
        """The pool's rows and the stitched ones, and for each the row that has its `meta.*`."""
        tables = [self._pool.table.rows]
        count, like = len(tables[0]), []
        for take in self._succession.stitched:
            if take not in self._succession.heirs:
                tables.append(write(take))
                for piece in take.pieces:
                    like.append(piece.row)
                    piece.row = count + len(like) - 1
        return concat(tables), np.append(np.arange(count), np.array(like, np.int64))

    def _new_takes(self) -> list[Take]:
        takes = [t for found in self._matcher.found.values() for t in found]
        return [t for t in (*takes, *self._succession.stitched) if t not in self._succession.heirs]

    def _new_rows(self, new: Ints) -> pa.Table:
        """A take that has to do with no other is a recording of its own. The others inherit."""
        rows = self._rows.take(new)
        for name in ("take", "recording"):
            rows = with_column(rows, name, rows["id"])
        given = {name for arrival in self._pool.arrivals for name in arrival.found.column_names}
        for name in self._pool.meta_names:
            if name in given:
                rows = rows.append_column(name, self._pool.meta(name, self._meta_rows[new]))
        inherited, unchanged = [], []
        for take in self._new_takes():
            first = int(self._ids[take.pieces[0].row])
            for piece in take.pieces:
                row = {"id": int(self._ids[piece.row]), "take": first}
                if self._is_new[piece.row]:
                    inherited.append(row | self.inheritance.of_new(piece, row["id"]))
                else:
                    unchanged.append(row | {"row": piece.row})
        if unchanged:
            places = self._rows.select(TAKE_COLUMNS).take([each.pop("row") for each in unchanged])
            self.changes += [places.append_column("id", _table(unchanged)["id"]), _table(unchanged)]
        return updated(rows, _table(inherited)) if inherited else rows

    def _pass_labels(self) -> list[int]:
        """Give the stored pieces that stay the labels of their parents. Returns their rows."""
        inheritance, rows, changes = self.inheritance, [], []
        for piece in inheritance.parents:
            stored = inheritance.unchanged.get(piece, piece)
            if stored.id is not None and (labels := inheritance.labels_of(piece)) != stored.labels:
                rows.append(stored.row)
                changes.append({"id": stored.id, "labels": labels})
        if changes:
            self.changes.append(_table(changes))
            self._rows = updated(self._rows, self.changes[-1])
        return rows

    def _change_recordings(self, known: KnownTakes) -> None:
        if by_recording := self.inheritance.of_recordings():
            every = known.everything().select(["id", "recording"])
            theirs = every.filter(np.isin(every["recording"].to_numpy(), list(by_recording)))
            by_columns = defaultdict(list)
            for episode, recording in tuples(theirs, "id", "recording"):
                change = by_recording[recording]
                by_columns[tuple(change)].append({"id": episode, **change})
            self.changes += map(_table, by_columns.values())

    def _votes(self, arrivals: Sequence[Arrival], relabelled: list[int], shared: Ints) -> Votes:
        """What the found rows have to say on the rows that serve them. It also notes the kept."""
        targets, ranks = self._counterparts(arrivals)
        found = np.arange(self._pool.row_bounds[-len(arrivals) - 1], self._pool.row_bounds[-1])
        found = found[targets[found] >= 0]
        _, firsts = np.unique(targets[found], return_index=True)
        self._kept[found[firsts]] = self._is_new[targets[found[firsts]]]

        has_values = self._rows["part"].is_valid().to_numpy()
        voters = found[(targets[found] != found) & has_values[targets[found]]]
        # A source takes a value away only from an episode that no other source gives.
        decided = targets[voters[ranks[voters] < Rank.ROW]]
        decided = decided[~self._is_new[decided] & ~np.isin(self._ids[decided], shared)]
        rows = np.setdiff1d(np.append(targets[voters], np.array(relabelled, np.int64)), decided)
        return Votes(
            targets=np.append(targets[voters], rows),
            voters=np.append(voters, rows),
            ranks=np.append(ranks[voters], np.full(len(rows), Rank.ROW)),
        )

    def _counterparts(self, arrivals: Sequence[Arrival]) -> tuple[Ints, Ints]:
        """For each found row: the row of the same steps that serves it or -1, and its rank."""
        targets, ranks = np.arange(len(self._rows)), np.full(len(self._rows), Rank.OTHER)
        heirs, inheritance = self._succession.heirs, self.inheritance
        for arrival in arrivals:
            has_changed = arrival.has_changed
            for take in self._matcher.found[arrival]:
                server = self._succession.server(take).take
                alike = (server.length, len(server.pieces)) == (take.length, len(take.pieces))
                if server.joined or server in heirs or not alike:
                    rows = slice(take.pieces[0].row, take.pieces[-1].row + 1)
                    targets[rows], self._kept[rows] = -1, bool(server.joined)
                    continue
                is_own = server is take or arrival.catch_up or take in self._matcher.renewing
                for piece, theirs in zip(take.pieces, server.pieces, strict=True):
                    targets[piece.row] = inheritance.unchanged.get(theirs, theirs).row
                    if has_changed and is_own:
                        ranks[piece.row] = Rank.CHANGED
                    elif arrival.catch_up:
                        giver = inheritance.parents.get(theirs, [theirs])[0]
                        ranks[piece.row] = (
                            Rank.REREAD if giver.source == piece.source else Rank.OTHER
                        )
        return targets, ranks

    def _count_swaps(self, going: set[Piece]) -> int:
        swaps, capped = 0, self.inheritance.capped
        for piece, parents in self.inheritance.parents.items():
            if self._is_new[piece.row] and piece not in capped and not going.isdisjoint(parents):
                going.remove(next(parent for parent in parents if parent in going))
                swaps += 1
        return swaps


def _table(rows: list[dict[str, Any]]) -> pa.Table:
    """Rows that all have the same few columns of the catalog."""
    return pa.Table.from_pylist(rows, pa.schema(map(TABLES["episodes"].field, rows[0])))
