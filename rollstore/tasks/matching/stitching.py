"""Making one take of two that overlap, as when a ring has lost an episode's start and it grew."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import FLAGS, Edge, Episodes
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.tables import TABLES, place_columns, with_column
from rollstore.storage.catalog.take_hashes import TakeHasher
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Piece, Take
from rollstore.tasks.matching.succession import Heir, Succession
from rollstore.tasks.read import Sink

_OF_START = Edge.MAY_LACK_START | Edge.LACKS_START
_FIRST_RECORDING = -(1 << 62)  # Far from the numbers of the found recordings.


def stitch(
    succession: Succession, take: Take, other: Take, shift: int, max_length: int | None
) -> None:
    """Let a new, still unwritten take serve both. `take` begins at step `shift` of `other`."""
    starts = {take: max(shift, 0), other: max(-shift, 0)}
    early, late = sorted(starts, key=starts.__getitem__)
    length = starts[late] + late.length
    rest = late.spans(early.length - starts[late], late.length)
    spans = [*early.spans(0, early.length)]
    spans += [span._replace(start=span.start + starts[late]) for span in rest]
    edges = early.edges & _OF_START | late.edges & ~_OF_START
    if late.edges & Edge.UNBOUNDED:
        edges |= early.edges & Edge.BY_PIECES

    # It is cut where the other is, so that the stored pieces stay as they are.
    size = max_length or length
    first_cut = (starts[other] + other.pieces[-1].start) % size if max_length else 0
    bounds = sorted({0, *range(first_cut, length, size), length})
    first_recording = _FIRST_RECORDING + sum(len(each.pieces) for each in succession.stitched)
    pieces = []
    for number, (start, stop) in enumerate(pairwise(bounds)):
        step = min(max(start - starts[take], 0), take.length - 1)
        [like] = take.pieces_in(step, step + 1)
        pieces.append(
            replace(
                like,
                start=start,
                length=stop - start,
                place=None,
                id=None,
                digest=None,
                ending=late.ending if stop == length else "truncated",
                recording=first_recording + (number if edges & Edge.BY_PIECES else 0),
                labels=None,
            )
        )
    whole = Take(pieces, hash=0, edges=edges, joined=spans)
    succession.stitched.append(whole)
    for each in (other, take):
        succession.heirs[each] = [Heir(whole, starts[each], exact=False)]
        succession.link(whole, each, -starts[each])


def written_rows(take: Take, pool_rows: pa.Table, reader: StepReader, sink: Sink) -> pa.Table:
    """Write a stitched take, and give its rows. They are like the found rows that it came from."""
    hasher, found = TakeHasher(), list[dict[str, list[Any]]]()
    for piece, episode in _episodes(take, reader):
        hashes = digests(episode)
        [piece.digest] = hashes
        hasher.add(episode, np.array([piece.start > 0]))
        found.append(place_columns(sink(episode, hashes)) | content_columns(episode, hashes))
    count = len(take.pieces)
    columns = {name: [each[name][0] for each in found] for name in found[0]} | hasher.columns()
    columns |= {name: [None] * count for name in ("id", "labels", "derived")}
    columns |= {
        "ending": [piece.ending for piece in take.pieces],
        "take_offset": [piece.start for piece in take.pieces],
        "take_edges": [take.edges] * count,
    }
    rows = pool_rows.take([piece.row for piece in take.pieces])
    for name, values in columns.items():
        rows = with_column(rows, name, pa.array(values, TABLES["episodes"].field(name).type))
    return rows


def _episodes(take: Take, reader: StepReader) -> Iterator[tuple[Piece, Episodes]]:
    fields = reader.signature(take).fields
    finals = [name for name in fields if reader.value_after(take, name, take.length) is not None]
    for piece in take.pieces:
        data = {name: reader.values(take, name, piece.start, piece.stop) for name in fields}
        for flag in FLAGS:  # Those of the pieces that it is made of end nothing now.
            data[flag][:-1] = False
            if piece.stop < take.length:
                data[flag][-1] = flag == "truncated"
        after = {name: reader.value_after(take, name, piece.stop) for name in finals}
        final = {name: value for name, value in after.items() if value is not None}
        yield piece, Episodes(np.array([piece.length]), data, final, fields)
