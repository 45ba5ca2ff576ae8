"""Episode boundaries that flat arrays give by an index."""

from collections.abc import Mapping

import numpy as np

from rollstore.episode import Ints, Values
from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import Array, is_text
from rollstore.logs.layouts.helpers.roles import Roles

_KINDS = ("ends", "lengths", "indices", "first", "episode_id")


def read_index(
    arrays: Mapping[str, Array], roles: Roles, rows: int
) -> tuple[Ints | None, list[str]]:
    """Where episodes end, if an index says, and the keys that said so."""
    readings: dict[str, Ints] = {}
    for role in _KINDS:
        key = roles.key.get(role, "")
        if key in arrays and arrays[key].shape[1:] in ((), (1,)):
            ends = _ends(role, key, arrays[key][:].reshape(-1), rows)
            if ends is not None:
                readings[key] = ends
    if not readings:
        return None, []
    (key, ends), *others = readings.items()
    for other, its in others:
        if not np.array_equal(np.setdiff1d(ends, rows), np.setdiff1d(its, rows)):
            raise SourceError(
                f"{listing([key, other])} disagree on where episodes end. Remove the wrong one."
            )
    if (np.diff(ends, prepend=0) < 0).any() or ends[-1] > rows:
        raise SourceError(
            f"'{key}' is no index of its {rows:,} rows: it runs backwards or past the end, to "
            f"{ends.max():,}. Check the program that wrote it, or rename the key if it is no index."
        )
    if ends[-1] == rows - 1 and roles.role[key] == "ends":
        raise SourceError(
            f"'{key}' stops one row short of its {rows:,} rows, so it may list last rows rather "
            "than the rows after them. If so, add 1 to it; if not, save it without the last row."
        )
    return ends, list(readings)


def _ends(role: str, key: str, values: Values, rows: int) -> Ints | None:
    """Where episodes end according to one key. None if it turns out to be no index."""
    if role == "episode_id":
        return _ends_of_runs(key, values) if len(values) == rows else None
    if is_text(values) or (len(values) == rows and role == "indices"):
        return None  # Any per-step field may be called `indices`.
    if len(values) == rows and values.max() <= 1 and role != "lengths":
        return np.flatnonzero(values) + 1 if role == "ends" and values.any() else None
    if len(values) == rows and role == "lengths" and values.sum() > rows:
        return None  # Each step repeats its episode's length.
    if values.dtype.kind not in "iuf" or (values % 1 != 0).any():
        raise SourceError(f"'{key}' should index rows, but is not whole numbers. Rename the key.")
    index = values.astype(np.int64)
    if role in ("ends", "lengths"):
        ends = np.trim_zeros(index, "b")  # An index can be preallocated too.
        if not len(ends):
            return None
        return ends if role == "ends" else np.cumsum(ends)
    inner = index[1:] if len(index) and index[0] == 0 else index
    return inner if len(inner) and inner[-1] == rows else np.append(inner, rows)


def _ends_of_runs(key: str, ids: Values) -> Ints:
    """Where each run of one episode id ends. An id that comes back is refused."""
    ends = np.append(np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids))
    seen = ids[ends - 1].tolist()
    if ids[-1] == 0:  # A last run of zeros may be padding, and not episode 0 again.
        seen.pop()
    if len(set(seen)) < len(seen):
        raise SourceError(
            f"The same '{key}' comes back after another, so the rows of its episodes are mixed. "
            f'If the episodes take turns, set roles.env_id = "{key}" in a recipe. If the ids are '
            "used again, set roles.episode_id = false."
        )
    return ends
