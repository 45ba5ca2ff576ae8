"""Rows of the catalog, grouped into takes: as arrays for searching, and as objects on request."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import Edge, Ints, ranges
from rollstore.storage.catalog.tables import listed
from rollstore.storage.parts.part import Place

_START = attrgetter("start")


class SplitRule(NamedTuple):
    """An episode's split key, and the split that it has if the key is None."""

    key: int | None
    split: str | None


@dataclass(eq=False, slots=True)
class Piece:
    """One row of the catalog, or an episode that may become one."""

    row: int  # In the table that it was taken from.
    start: int  # The steps of its take that come before it.
    length: int
    place: Place | None  # None if its values are not stored.
    id: int | None
    digest: bytes | None
    ending: str
    total_reward: float | None  # As logged. None if that is not known.
    source: str
    source_row: int
    recording: int
    rule: SplitRule
    excluded: str | None
    labels: str | None
    capped: bool  # A writer's cap has retired it, so it is known and must not come back.

    @property
    def stop(self) -> int:
        return self.start + self.length


class Span(NamedTuple):
    """Some consecutive steps of the episode at a place."""

    start: int  # In their take.
    place: Place
    skipped: int  # The episode's steps before them.
    length: int


@dataclass(eq=False, slots=True)
class Take:
    """One version of a recording."""

    pieces: list[Piece]
    hash: int
    edges: int  # `Edge` bits.
    joined: list[Span] = field(default_factory=list)  # Its steps, if they lie in other takes.

    @property
    def length(self) -> int:
        return self.pieces[-1].stop

    @property
    def ending(self) -> str:
        return self.pieces[-1].ending

    @property
    def digests(self) -> tuple[bytes | None, ...]:
        return tuple([piece.digest for piece in self.pieces])

    @property
    def is_stored(self) -> bool:
        """Whether the catalog lists it, if only as retired."""
        return self.pieces[0].id is not None

    @property
    def is_open(self) -> bool:
        """Whether its log says that steps are missing at its start or its end."""
        return bool(self.edges & (Edge.LACKS_START | Edge.LACKS_END))

    @property
    def is_removed(self) -> bool:
        """Whether it has left the store, and may come back."""
        return self.is_stored and any(p.place is None and not p.capped for p in self.pieces)

    @property
    def is_readable(self) -> bool:
        return bool(self.joined) or all(piece.place for piece in self.pieces)

    def readable_runs(self) -> list[range]:
        """The runs of steps whose values are in the store. A writer's cap may have taken some."""
        if self.joined:
            return [range(self.length)]
        runs = [list(run) for stored, run in groupby(self.pieces, _has_values) if stored]
        return [range(run[0].start, run[-1].stop) for run in runs]

    @property
    def is_undivided_log(self) -> bool:
        """Whether it is a whole log in one piece, which tells nothing of the episodes in it."""
        return bool(self.edges & Edge.UNBOUNDED) and len(self.pieces) == 1

    def pieces_in(self, start: int, stop: int) -> list[Piece]:
        """The pieces that have any of these steps."""
        return self.pieces[_covering(self.pieces, start, stop)] if start < self.length else []

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        """Where these steps lie, as far as their values are in the store."""
        if self.joined:
            whole = self.joined[_covering(self.joined, start, stop)]
        else:
            pieces = self.pieces_in(start, stop)
            whole = [Span(each.start, each.place, 0, each.length) for each in pieces if each.place]
        for span in whole:
            low, high = max(start, span.start), min(stop, span.start + span.length)
            if low < high:
                yield Span(low, span.place, span.skipped + low - span.start, high - low)


def _has_values(piece: Piece) -> bool:
    return piece.place is not None


def _covering(runs: list[Piece] | list[Span], start: int, stop: int) -> slice:
    return slice(
        max(bisect_right(runs, start, key=_START) - 1, 0), bisect_left(runs, stop, key=_START)
    )


class TakeTable:
    """The takes in a table of the catalog's columns, in which the pieces of each are adjacent."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        numbers = rows["take"].to_numpy()
        self.first_rows: Ints = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
        self.counts: Ints = np.diff(self.first_rows, append=len(rows))
        self.piece_stops: Ints = np.cumsum(rows["length"].to_numpy())
        """The steps of all the takes are numbered through."""
        stops = self.piece_stops[self.first_rows + self.counts - 1]
        self.lengths: Ints = np.diff(stops, prepend=0)
        self.starts: Ints = stops - self.lengths
        self.hashes = rows["take_hash"].to_numpy()[self.first_rows]
        self.firsts = rows["take_first"].to_numpy()[self.first_rows]
        self.lasts = rows["take_last"].to_numpy()[self.first_rows]
        self.recordings: Ints = rows["recording"].to_numpy()[self.first_rows]
        self.edges: Ints = rows["take_edges"].to_numpy()[self.first_rows]

    def __len__(self) -> int:
        return len(self.first_rows)

    @cached_property
    def readable(self) -> np.ndarray:
        stored = self.rows["part"].is_valid().to_numpy()
        return np.asarray(np.logical_and.reduceat(stored, self.first_rows))

    def takes_of(self, rows: Ints) -> Ints:
        return self.first_rows.searchsorted(rows, "right") - 1

    def objects(self, which: Ints) -> list[Take]:
        counts = self.counts[which]
        pieces = self._pieces(ranges(self.first_rows[which], counts))
        columns = counts.tolist(), self.hashes[which].tolist(), self.edges[which].tolist()
        return [
            Take(list(islice(pieces, count)), steps_hash, edges)
            for count, steps_hash, edges in zip(*columns, strict=True)
        ]

    def _pieces(self, rows: Ints) -> Iterator[Piece]:
        picked = self.rows.select(_PIECE_COLUMNS).take(rows)
        column = {name: listed(picked[name]) for name in _PIECE_COLUMNS}
        starts = self.piece_stops[rows] - picked["length"].to_numpy()
        starts -= self.starts[self.takes_of(rows)]
        every_place = map(Place, *(column[name] for name in Place._fields))
        places = [place if place.part else None for place in every_place]
        returns = zip(column["return"], column["derived"], strict=True)
        return map(
            Piece,
            rows.tolist(),
            starts.tolist(),
            column["length"],
            places,
            column["id"],
            column["digest"],
            column["ending"],
            [None if derived else total for total, derived in returns],
            column["source"],
            column["source_row"],
            column["recording"],
            map(SplitRule, column["split_key"], column["split"]),
            column["excluded"],
            column["labels"],
            [bool(d and not place) for d, place in zip(column["digest"], places, strict=True)],
        )


_PIECE_COLUMNS = [
    *Place._fields,
    *("id", "digest", "ending", "return", "source", "source_row"),
    *("recording", "split_key", "split", "excluded", "labels", "derived"),
]
