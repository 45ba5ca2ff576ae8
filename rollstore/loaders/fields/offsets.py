"""Offsets: the steps that a field reads, counted from the start of its segment."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from rollstore.episode import Ints, most_specific, under
from rollstore.errors import UsageError, listing, suggestion


class Offsets:
    __slots__ = ("consecutive", "first", "values")

    def __init__(self, values: Ints) -> None:
        self.values = values  # Of any shape, which the field takes in place of its time axis.
        self.first = int(values.flat[0])
        self.consecutive = values.ndim == 1 and bool((np.diff(values) == 1).all())


def assign_offsets(
    requested: Mapping[str, ArrayLike] | None, names: Collection[str]
) -> dict[str, Offsets]:
    """The offsets of each field that has its own. Equal offsets share one object."""
    if requested is None:
        return {}
    if not isinstance(requested, Mapping):
        raise UsageError(f'offsets must be a dict like {{"action": range(16)}}, not {requested!r}.')
    distinct: dict[object, Offsets] = {}
    groups = {}
    for group, given in requested.items():
        if not any(under(name, str(group)) for name in names):
            raise UsageError(
                f"offsets names {group!r}, which is not a field of the batch."
                f"{suggestion(str(group), names)} Those are {listing(names, 40)}."
            )
        values = _integers(group, given)
        groups[group] = distinct.setdefault((values.shape, values.tobytes()), Offsets(values))
    chosen = {name: most_specific(name, groups) for name in names}
    return {name: groups[group] for name, group in chosen.items() if group is not None}


def _integers(group: str, given: ArrayLike) -> Ints:
    try:
        values = np.asarray(given)
        if values.dtype.kind in "iu" and values.size:
            return values.astype(np.int64, order="C")
    except ValueError:
        pass
    raise UsageError(
        f"The offsets of {group!r} must be an integer, or a list or array of them, not {given!r}."
    )
