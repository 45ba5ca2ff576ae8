"""Padding: the rows that fill an episode up to a fixed length, and those never written.

A mask or a length says which rows they are, or else their values must show it.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from rollstore.episode import CORE_ROLES, Bools, ranges
from rollstore.errors import SourceError
from rollstore.logs.arrays import all_in_row, any_in_row, is_text
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers import evidence
from rollstore.logs.layouts.helpers.evidence import (
    following,
    is_blank,
    is_filler,
    is_repeat,
    marking,
    outcomes,
    passing,
    preceding,
    runs,
    stretching,
    stretching_back,
)
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import END_FLAGS, MASKS, VAGUE_MASKS, plain
from rollstore.recipe import Recipe

_BLANK, _FILLER = 'read.padding = "blank"', 'read.padding = "filler"'
_KEEP = 'If they are real steps, set read.padding = "none" in a recipe.'


class Padding(NamedTuple):
    """Rows that may be padding, and how that is known."""

    rows: Bools
    proven: bool
    sign: str  # In words that follow "Some rows".
    setting: str  # What a recipe says to have them dropped without proof.
    marked: bool = False  # The log itself marks them, so dropping them needs no warning.
    mask: str | None = None


def drop_padding(tape: Tape, recipe: Recipe, findings: Findings) -> Tape:
    """The tape without the rows that are proven to be padding. Doubtful ones get a warning."""
    found = list(find_padding(tape, recipe))
    proven = [padding for padding in found if padding.proven]
    rows = np.logical_or.reduce([np.zeros(tape.rows, bool), *(each.rows for each in proven)])
    for padding in found:
        if not padding.proven and (padding.rows & ~rows).any():
            findings.doubt(
                f"Some rows {padding.sign}, and were kept. If they are padding, set "
                f'{padding.setting} in a recipe; if not, read.padding = "none".',
                "padding",
            )
        elif padding.proven and not padding.marked:
            findings.warn(
                f"Some rows {padding.sign}, and were dropped as padding. {_KEEP}", "padding"
            )
    if not proven:
        return tape
    findings.rows["padding"] += int(rows.sum())
    findings.reasons.setdefault("read.padding", f"some rows {proven[0].sign}")
    # A block's mask has done its work. That of a list stays a field, like all else in an episode.
    spent = proven[0].mask if tape.layout == "stacked" else None
    tape = replace(tape, steps={key: array for key, array in tape.steps.items() if key != spent})
    if tape.ends is None and (following(rows) & ~rows).any():
        tape = replace(tape, ends=np.flatnonzero(preceding(rows) | _Rows(tape).ended) + 1)
    return tape.only(~rows)


def find_padding(tape: Tape, recipe: Recipe) -> Iterator[Padding]:
    """Each set of rows that may be padding. A mask or a length that is proven settles it."""
    choice = recipe.read.padding
    if choice == "none":
        return
    rows = _Rows(tape)
    if choice == "mask" and not rows.masks():
        raise SourceError("It has no mask of real steps. Remove read.padding from the recipe.")
    marks = [*_masked(rows, choice == "mask"), *_beyond_lengths(rows, recipe)]
    for padding in marks:
        yield padding
        if padding.proven:
            return
    if choice == "mask" or not rows.filler(rows.last | following(rows.ended)).any():
        return
    after_flags = _after_flags_in_pieces if rows.pieces else _after_flags
    for padding in (*after_flags(rows, choice), *_unmarked(rows)):
        if not padding.rows.any():
            continue
        if choice == "auto":  # Values do not overrule a mask or a length, even a doubtful one.
            agreed = all(mark.rows[padding.rows].all() for mark in marks)
            yield padding._replace(proven=padding.proven and agreed)
        elif choice == "filler" or padding.setting == _BLANK:
            yield padding._replace(proven=True, marked=True)


class _Rows:
    """What the flags and the values of a tape say of each row. Padding's flags may be anything."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.pieces = tape.ends is not None
        self.last = marking(np.array([-1]), tape.rows)
        if tape.ends is not None:
            self.last[tape.ends[tape.ends > 0] - 1] = True
        self.first = np.roll(self.last, 1)
        goes_on = tape.arrays("not_done").values()
        self.flagged = self._set(*END_FLAGS, "first", "last")  # Someone wrote to these rows.
        self.ended = self._set(*(role for role in END_FLAGS if role != "not_done"), "last")
        self.ended |= passing(goes_on, np.full(tape.rows, bool(goes_on)), evidence.is_zero)
        self._unfaked = ~self._set("fakes")  # Fake rows are absorbing, which says more.
        self._observations = outcomes(tape, "observation")

    def masks(self) -> dict[str, Bools]:
        """The rows that each mask leaves out. DAC's holds -1, and means something else."""
        found = {}
        for key, array in self.tape.steps.items():
            if plain(key) in (*MASKS, *VAGUE_MASKS) and not is_text(array):
                values = array[:]
                if np.isin(values, (0, 1)).all():
                    found[key] = ~any_in_row(values)
        return found

    def filler(self, rows: Bools) -> Bools:
        """Those of these rows in which each of the three roles is blank or repeats itself."""
        return passing(outcomes(self.tape, *CORE_ROLES), rows & self._unfaked, is_filler)

    def blank(self, rows: Bools) -> Bools:
        return passing(outcomes(self.tape, *CORE_ROLES), rows & self._unfaked, is_blank)

    def in_blank_state(self, rows: Bools) -> Bools:
        """Those of these rows whose step begins at a blank observation, wherever it leads."""
        return passing(self.tape.arrays("observation").values(), rows, is_blank)

    def repeated(self, rows: Bools, *roles: str) -> Bools:
        return passing(outcomes(self.tape, *roles), rows & ~self.first, is_repeat)

    def with_finals(self, tails: Bools, rows: Bools) -> Bools:
        """The tails, and the row before each that holds nothing but a final observation."""
        if not tails.any() or self.tape.observation_twins():
            return tails
        before = rows & ~tails & (preceding(tails & ~self.first) | self.last)
        return tails | passing(outcomes(self.tape, "action", "reward"), before, is_blank)

    def all_filler(self, rows: Bools) -> bool:
        """Whether every field is filler in these rows, but for final observations."""
        return bool(self.with_finals(self.filler(rows), rows)[rows].all()) and self.idle(rows)

    def idle(self, rows: Bools) -> bool:
        """Whether the further fields are filler. A run's first row may hold final values."""
        later = rows & following(rows)
        return bool(passing(evidence.other_fields(self.tape), later, is_filler)[later].all())

    def cannot_be_steps(self, rows: Bools, blank: bool) -> bool:
        """Whether real steps would be blank or repeated in these rows only by a wild chance."""
        states = evidence.sample(self._observations, ~rows & self._unfaked)
        others = passing(evidence.other_fields(self.tape), rows, is_filler)
        if not states or rows.all() or not others[rows].all():
            return False
        if not blank:
            return not evidence.has_few_states(states)
        starts, stops = runs(rows)
        longest = (stops - starts).max()
        width = sum(prod(array.shape[1:]) for array in self.tape.arrays("observation").values())
        if longest >= evidence.LONGEST_REST and width > 1:
            return True
        if np.logical_and.reduce([is_blank(values) for values in states]).any():
            return False  # Real steps come to the blank state.
        # An agent may reach it at last, but does not start in it and then stay.
        from_the_start = self.ended[starts - 1].all() and not self.flagged[rows].any()
        if from_the_start and longest > 1 and width > 1:
            return True
        return not all(evidence.is_grid(values) and not _one_hot(values) for values in states)

    def _set(self, *roles: str) -> Bools:
        rows = np.zeros(self.tape.rows, bool)
        for key, array in self.tape.arrays(*roles).items():
            if key not in self.tape.per_piece_flags:
                rows |= all_in_row(array[:] > 0)
        return rows


def _one_hot(values: np.ndarray) -> bool:
    return evidence.is_one_hot(values) and values.shape[1] > 2


def _masked(rows: _Rows, trusted: bool) -> Iterator[Padding]:
    """The rows that a mask leaves out. One with a vague name may be `1 - done`, or anything."""
    for key, out in rows.masks().items():
        if not out.any():
            continue
        sign, setting = f"are left out by '{key}'", 'read.padding = "mask"'
        at_edges = stretching_back(rows.last, out) | stretching(rows.first, out)
        between = not rows.pieces or bool(at_edges[out].all())
        if trusted or plain(key) in MASKS:
            yield Padding(out, trusted or between, sign, setting, marked=True, mask=key)
        elif between and not np.array_equal(out, rows.ended):
            filler = rows.all_filler(out)
            long = (out & following(out) & ~rows.first).any()  # `1 - done` leaves out single rows.
            sure = long or (rows.blank(out)[out].all() and rows.cannot_be_steps(out, blank=True))
            if filler or (long and (rows.pieces or rows.ended.any())):
                yield Padding(out, bool(filler and sure), sign, setting, rows.pieces, key)


def _beyond_lengths(rows: _Rows, recipe: Recipe) -> Iterator[Padding]:
    """The rows after the length that each episode of a list gives itself."""
    tape = rows.tape
    key = tape.roles.key.get("lengths", "")
    given = tape.per_piece.get(key, [None])
    if tape.ends is None or not all(isinstance(length, int) and length > 0 for length in given):
        return
    spare = np.diff(tape.ends, prepend=0) - given
    if spare.any() and (spare >= 0).all():
        out = marking(ranges(tape.ends - spare, spare), tape.rows)
        proven = rows.all_filler(out) or recipe.roles.lengths is not None
        yield Padding(out, proven, f"lie beyond '{key}'", f'roles.lengths = "{key}"', marked=True)


def _after_flags_in_pieces(rows: _Rows, choice: str) -> Iterator[Padding]:
    """The filler from an end flag up to the last row of its episode."""
    tails = stretching_back(rows.last, rows.filler(~rows.first))
    out = stretching(following(rows.ended), rows.with_finals(tails, ~rows.first))
    if not (out & tails).any():
        return
    blank, flagged = bool(rows.blank(out & tails)[out & tails].all()), rows.ended[out].all()
    if choice == "auto" and (_is_dummy_row(rows, out) or (flagged and not blank)):
        return  # The rules for dummy rows and for absorbing rows take these.
    # A flag that stays set may mark success, with the agent at rest in a blank state.
    proven = rows.idle(out) and (not flagged or rows.cannot_be_steps(out, blank=True))
    sign = f"after an end flag {'are blank' if blank else 'repeat the row before them'}"
    yield Padding(out, proven, sign, _BLANK if blank else _FILLER, marked=blank)


def _after_flags(rows: _Rows, choice: str) -> Iterator[Padding]:
    """The filler from an end flag up to the next real step."""
    after = following(rows.ended) & ~rows.first
    same = rows.repeated(rows.filler(np.ones_like(after)), *CORE_ROLES)
    blank = rows.blank(after)
    repeats = rows.repeated(rows.filler(after), "observation", "action") & ~blank
    if choice == "auto":
        repeats &= ~rows.ended  # Flagged repeats are absorbing.
    kinds = ((blank, "are blank", _BLANK), (repeats, "repeat the row before them", _FILLER))
    for seeds, sign, setting in kinds:
        out = stretching(seeds, seeds | same)
        even = _fills_to_one_length(rows, out)
        # The rows that end the log may never have been written, which says nothing of the others.
        tail = stretching_back(rows.last, out & (rows.flagged == rows.flagged[-1]))
        for run in (out,) if even else (out & ~tail, tail):
            proven = bool(run.any()) and rows.cannot_be_steps(run, blank=seeds is blank)
            may_rest = False
            if seeds is repeats:  # Episodes may begin alike, so repeating a first row is no proof.
                proven &= even and bool((preceding(seeds) & ~(rows.first | after)).any())
            elif run is not tail and not even:
                proven &= not rows.blank(rows.first).any()
                # Where episodes start in the blank state, these rows may be an opening rest.
                may_rest = bool(rows.in_blank_state(following(run) & ~run).any())
            # Other blank rows may open an episode, so even the recipe's "blank" spares them.
            if even or run is tail or choice == "filler" or (proven and choice == "auto"):
                yield Padding(run, proven and not may_rest, f"after an end flag {sign}", setting)


def _is_dummy_row(rows: _Rows, out: Bools) -> bool:
    """Whether just one row follows each flag, as the row of a final observation does."""
    single = not (out & ~rows.last).any() and not (rows.ended & rows.last).any()
    return single and not rows.tape.observation_twins()


def _fills_to_one_length(rows: _Rows, out: Bools) -> bool:
    """Whether these rows make all the episodes of a flat log equally long, as in a block."""
    after = following(out) & ~out
    stops = np.flatnonzero(rows.ended & ~out & ~preceding(out) | preceding(after)) + 1
    lengths = np.diff(np.append(stops, len(out)) if out[-1] else stops, prepend=0)
    return len(stops) > 0 and len(set(lengths.tolist())) == 1


def _unmarked(rows: _Rows) -> Iterator[Padding]:
    """The blank or repeated rows at the end of an episode or a log, which no flag says are real."""
    tape = rows.tape
    unflagged = rows.last & ~rows.flagged
    if not rows.filler(unflagged).any():
        return
    filler = rows.filler(~rows.flagged)
    same = rows.repeated(filler, *CORE_ROLES)
    blank = rows.blank(unflagged)
    out = stretching_back(blank, blank | (preceding(same) & filler))
    # Padding gives all episodes one length.
    even = tape.ends is None or len(set(np.diff(tape.ends, prepend=0).tolist())) == 1
    if out.any() and not out.all():
        proven = _is_beyond_index(rows, out) or (even and rows.cannot_be_steps(out, blank=True))
        yield Padding(out, proven, "at the end are blank", _BLANK)
    repeats = rows.repeated(filler, "observation", "action")
    out = stretching_back(unflagged & ~blank, repeats)
    if even:
        yield Padding(out, False, "at the end repeat the row before them", _FILLER)


def _is_beyond_index(rows: _Rows, out: Bools) -> bool:
    """Whether these are just the rows after the last episode that an index lists."""
    ends = rows.tape.ends
    return ends is not None and ends[-1] < len(out) and int(out.argmax()) == ends[-1]
