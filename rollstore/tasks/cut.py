"""Cutting a tape into episodes, without its absorbing rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollstore.episode import Episodes, Ints, Values
from rollstore.recipe import Recipe
from rollstore.tasks.absorbing import find_filler
from rollstore.tasks.absorbing.filler import rows_before
from rollstore.tasks.arrays import Array, Spliced, allocate, row_bytes
from rollstore.tasks.boundaries import flags_end_episodes, unflagged_ends
from rollstore.tasks.endings import Endings, decide_endings
from rollstore.tasks.fields import choose_fields, choose_finals, observation_breaks
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts.flags import read_flags
from rollstore.tasks.layouts.meta import fits_catalog
from rollstore.tasks.layouts.tape import Tape

BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class Cut:
    """The episodes of a tape. Their values are still in the source."""

    starts: Ints
    lengths: Ints
    source_rows: Ints
    endings: Endings
    meta: Mapping[str, list[Any]]
    fields: Mapping[str, Array]  # A row for each of the tape's.
    following: Mapping[str, Array]  # The same, one step later.

    def blocks(self) -> Iterator[tuple[slice, Episodes]]:
        """Read the episodes, a few megabytes' worth at a time, or one long episode alone."""
        size = sum(map(row_bytes, self.fields.values()))
        opens = np.diff(self.starts * size // BLOCK_BYTES, prepend=-1) > 0
        firsts = np.flatnonzero(opens | (self.lengths * size > BLOCK_BYTES)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(self.starts)], strict=True):
            yield slice(first, stop), self._read(slice(first, stop))

    def _read(self, which: slice) -> Episodes:
        starts, lengths = self.starts[which], self.lengths[which]
        data = {
            name: _contiguous(Spliced(array, starts, lengths)[:], array.dtype.newbyteorder("="))
            for name, array in self.fields.items()
        }
        for name, flags in (
            ("terminated", self.endings.terminated),
            ("truncated", self.endings.truncated),
        ):
            data[name] = np.zeros(lengths.sum(), bool)
            data[name][np.cumsum(lengths) - 1] = flags[which]
        last, one = starts + lengths - 1, np.ones_like(lengths)
        final = {
            name: _contiguous(Spliced(array, last, one)[:], data[name].dtype)
            for name, array in self.following.items()
        }
        return Episodes(lengths, data, final)


def cut_tape(tape: Tape, recipe: Recipe, findings: Findings) -> Cut | None:
    """None if the tape is all filler."""
    flags = read_flags(tape, recipe)
    filler = find_filler(tape, flags, recipe, findings)
    findings.rows["absorbing"] += int(filler.rows.sum())
    real = ~filler.rows
    if not real.any():
        findings.warn("All the rows of some episodes are absorbing.")
        return None

    is_last = (flags.edges | rows_before(filler.rows)) & real
    is_last[-1] = real[-1]
    if filler.terminal is not None:
        is_last |= filler.terminal
    breaks = observation_breaks(tape, recipe)
    inner = flags.ended & real & ~is_last
    flags_cut = flags_end_episodes(tape, flags, inner, is_last, breaks, recipe)
    if flags_cut:
        is_last |= inner
    # Ends that were found by a break say nothing on whether the writer recorded resets.
    joins = is_last & np.append(real[1:], False)
    if breaks is not None:
        is_last |= unflagged_ends(real & ~is_last, breaks, recipe, findings)

    last = np.flatnonzero(is_last)
    starts = np.flatnonzero(real & np.append(True, (is_last | filler.rows)[:-1]))
    lengths = last + 1 - starts
    if len(last) == 1 and not (flags.recorded or flags.edges.any() or filler.rows.any()):
        findings.warn(
            "Nothing in it marks where episodes end, so it was read as one episode. If a key does, "
            "name it in a recipe with roles.done or roles.first."
        )
    endings = decide_endings(last, lengths, flags, filler, recipe, findings)
    following, derived = choose_finals(tape, real & ~is_last, joins, breaks, findings)
    fields = choose_fields(tape, flags, not flags_cut, findings, derived)
    following = {
        name: array if array.ndim == fields[name].ndim else array[:][..., 0]
        for name, array in following.items()
        if name in fields
    }
    meta = _meta(tape, starts, endings.names[-1] == "unfinished", findings)
    return Cut(starts, lengths, tape.source_rows(starts), endings, meta, fields, following)


def _meta(tape: Tape, starts: Ints, unfinished: bool, findings: Findings) -> dict[str, list[Any]]:
    count = len(starts)
    pieces = tape.piece_of(starts).tolist()
    meta = {key: [value] * count for key, value in tape.constants.items()}
    meta |= {key: [values[i] for i in pieces] for key, values in tape.per_piece.items()}
    for key, array in tape.spare.items():
        owners: list[int] | range = range(count)
        if tape.ends is not None and len(array) == len(tape.ends):
            owners = pieces
        elif count == 1 and len(array) > 1:  # Such as the initial state of a file's one episode.
            if fits_catalog(key, array, findings):
                meta[key] = [array[:].tolist()]
            continue
        elif len(array) not in (count, count - unfinished):
            findings.left_out(key, "it has neither a row per step nor a row per episode")
            continue
        if fits_catalog(key, array, findings, skip_axes=1):
            values = [*array[:].tolist(), None]
            meta[key] = [values[i] for i in owners]
    return meta


def _contiguous(values: Values, dtype: np.dtype[Any]) -> Values:
    if values.flags.c_contiguous and values.dtype == dtype:
        return values
    copy = allocate(values.shape, dtype)
    with np.errstate(over="ignore"):  # The check for infinities reports it.
        copy[...] = values
    return copy
