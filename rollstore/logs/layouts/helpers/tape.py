"""What a layout yields: steps end to end, before flags and absorbing rows are considered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from rollstore.episode import CORE_ROLES, Bools, Ints, camera_of
from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS, Array, Spliced, is_text
from rollstore.logs.compare import mismatches
from rollstore.logs.layouts.helpers.columns import EMPTY, LogValue
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.tree import Opaque
from rollstore.logs.vocabulary import SIGNALS


@dataclass(frozen=True)
class Tape:
    """Steps end to end, under the log's own keys. A piece is an episode as the layout sees it."""

    rows: int
    roles: Roles
    steps: Mapping[str, Array]  # `rows` rows each.
    # For keys that had T+1 rows in each piece: the rows from the second on.
    later: Mapping[str, Array] = field(default_factory=dict)
    ends: Ints | None = None  # Where the pieces end, if the layout says. Rows may follow the last.
    row_numbers: Ints | None = None  # Each row's place in the source, if some were left out.
    first_row: int = 0  # Otherwise, where the tape begins in the source.
    layout: str = "flat"
    whole_pieces: bool = False  # Each piece is one episode, whatever flags lie inside it.
    wrapped: bool = False  # It is a full ring, which has overwritten any older steps.
    per_piece: Mapping[str, list[Any]] = field(default_factory=dict)
    # The flags that the log gives once for each piece. In `steps` they are on its last row.
    per_piece_flags: frozenset[str] = frozenset()
    # Arrays of some other length, which may turn out to have one row per episode.
    spare: Mapping[str, Array] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)

    def piece_of(self, rows: Ints) -> Ints:
        """The piece that each of these rows lies in."""
        return np.zeros_like(rows) if self.ends is None else self.ends.searchsorted(rows, "right")

    def source_rows(self, rows: Ints) -> Ints:
        """Where each of these rows lies in the source."""
        return rows + self.first_row if self.row_numbers is None else self.row_numbers[rows]

    def only(self, rows: Bools) -> "Tape":
        """The tape with just these rows, and without the pieces that have none of them."""
        changes = np.flatnonzero(np.diff(rows, prepend=False, append=False))
        starts, lengths = changes[0::2], changes[1::2] - changes[0::2]
        tape = replace(
            self,
            rows=int(lengths.sum()),
            steps={key: Spliced(array, starts, lengths) for key, array in self.steps.items()},
            later={key: Spliced(array, starts, lengths) for key, array in self.later.items()},
            row_numbers=self.source_rows(np.flatnonzero(rows)),
        )
        if self.ends is None:
            return tape
        ends = np.append(0, np.cumsum(rows))[self.ends]
        left = np.flatnonzero(np.diff(ends, prepend=0))
        steps = dict(tape.steps)
        for key in self.per_piece_flags:
            steps[key] = flag = np.array(tape.steps[key][:])
            flag[ends[left] - 1] = self.steps[key][:][self.ends[left] - 1]
        return replace(tape, steps=steps, ends=ends[left] if len(left) else None).of_pieces(
            left, len(ends)
        )

    def of_pieces(self, pieces: Ints, count: int) -> "Tape":
        """The tape with the per-piece values of these pieces, out of the `count` that it had."""
        spare = {
            key: array[:][pieces] if len(array) == count != len(pieces) else array
            for key, array in self.spare.items()
        }
        per_piece = {key: [values[i] for i in pieces] for key, values in self.per_piece.items()}
        return replace(self, spare=spare, per_piece=per_piece)

    def arrays(self, *roles: str) -> dict[str, Array]:
        """The per-step arrays that have these roles, by key."""
        return {key: self.steps[key] for key in self.roles.keys_of(*roles) if key in self.steps}

    def observation_twins(self) -> list[tuple[Array, Array]]:
        """The next values of each observation that has them, and the observation."""
        found = self.arrays("observation").items()
        return [(then, now) for key, now in found if (then := self.following(key)) is not None]

    def following(self, key: str) -> Array | None:
        """The log's own record of a field's next values, or None if it has none."""
        twins = (twin for twin, base in self.roles.twins.items() if base == key)
        shape = self.steps[key].shape
        fitting = {
            t: self.steps[t] for t in twins if t in self.steps and self.steps[t].shape == shape
        }
        if not fitting:
            return self.later.get(key)
        first, *others = fitting.values()
        if others and mismatches([(first, other) for other in others], self.rows, shift=0).any():
            remedy = "Leave out all but one with fields.drop"
            if self.roles.role.get(key) == "observation":
                remedy = "Choose one with roles.next_observation"
            raise SourceError(
                f"{listing(fitting)} could each hold the next values of '{key}', and they differ. "
                f"{remedy} in a recipe."
            )
        return first


def first_array(log: Mapping[str, LogValue], roles: Roles, role: str) -> Array | None:
    """The first array that has a role and is not empty."""
    found = (log.get(key) for key in roles.keys_of(role))
    return next((value for value in found if isinstance(value, ARRAYS) and len(value)), None)


def twin_arrays(log: Mapping[str, LogValue], roles: Roles) -> Iterator[tuple[Array, Array]]:
    """Each observation that has its next values beside it, and those."""
    for twin, key in roles.twins.items():
        now, then = log.get(key), log.get(twin)
        arrays = isinstance(now, ARRAYS) and isinstance(then, ARRAYS) and now.shape == then.shape
        if arrays and roles.role.get(key) == "observation":
            yield cast(Array, now), cast(Array, then)


def lead_array(log: Mapping[str, LogValue], roles: Roles) -> Array:
    """The array that counts the steps. Observations come last, as they may have a row more."""
    for role in ("action", "reward", "observation"):
        if (array := first_array(log, roles, role)) is not None:
            return array
    require_numbers([log], roles)
    raise SourceError("It holds no steps: its arrays are empty. Check the program that wrote it.")


def require_numbers(episodes: Sequence[Mapping[str, LogValue]], roles: Roles) -> None:
    """Refuse a log in which a role that training or cutting needs is never an array of numbers."""
    for role in (*CORE_ROLES, *SIGNALS):
        found = {k: e[k] for k in roles.keys_of(role) for e in episodes if k in e}
        usable = (_is_usable(e.get(key), role) for e in episodes for key in found)
        if found and not any(usable):
            key, value = next(iter(found.items()))
            if isinstance(value, Opaque):
                what = value.what
            else:
                what = "one number" if isinstance(value, int | float) else "text"
            raise SourceError(
                f"'{key}' holds {what}, where an array of numbers with a row for each step is "
                "needed. Save it as a NumPy array, or leave it out with fields.drop in a recipe."
            )


def _is_usable(value: LogValue | None, role: str) -> bool:
    if isinstance(value, ARRAYS):
        return not is_text(value) or role == "action" or camera_of(value) is not None
    # An empty placeholder is only left out, and a single number describes its whole episode.
    return role != "observation" and (value is EMPTY or isinstance(value, int | float))
