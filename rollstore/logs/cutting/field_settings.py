"""What a recipe's `fields` settings make of each field."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rollstore.episode import FLAGS, Values, most_specific
from rollstore.errors import SourceError
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.recipe import FieldSettings


class Edited(NamedTuple):
    name: str
    dtype: str | None  # None if it is not cast.


def edited_fields(names: Iterable[str], settings: FieldSettings) -> dict[str, Edited]:
    """Drop, then rename, then cast. The dropped fields are left out.

    A field's own rename or cast wins over that of a group which it is in.
    """
    edited: dict[str, Edited] = {}
    for name in names:
        if not matches_any(name, settings.drop):
            new = renamed(name, settings.rename)
            if not new or new in FLAGS or any(new == each.name for each in edited.values()):
                raise SourceError(
                    f"The recipe's fields.rename gives a name that is taken: '{new}'."
                )
            group = most_specific(new, settings.cast)
            edited[name] = Edited(new, None if group is None else settings.cast[group])
    if not edited:
        raise SourceError("The recipe's fields.drop leaves it no field. Drop fewer.")
    return edited


def renamed(name: str, renames: dict[str, str]) -> str:
    old = most_specific(name, renames)
    return name if old is None else renames[old] + name.removeprefix(old)


def require_castable(name: str, dtype: np.dtype[np.generic]) -> None:
    if "camera" in (dtype.metadata or {}):
        raise SourceError(
            f"'{name}' is a camera, which cannot be cast. Name only other fields in fields.cast, "
            "and convert the pixels in the loader's transform."
        )
    if dtype.kind not in "biuf":
        raise SourceError(
            f"'{name}' is not real numbers, so it cannot be cast. Correct fields.cast."
        )


def cast_rows(name: str, dtype: str, rows: Values) -> Values:
    with np.errstate(all="ignore"):
        cast = rows.astype(dtype)
    if cast.dtype.kind == "f":  # Rounding is what a cast to a float is for.
        return cast
    changed = rows[cast != rows]
    if changed.size:
        raise SourceError(
            f"'{name}' holds {changed[0]}, which {dtype} cannot. Correct fields.cast."
        )
    return cast
