"""Exporting the catalog's per-episode values, or warning that a format has no place for them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow.compute as pc

from rollstore.episode import Bools, Values
from rollstore.errors import listing
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.keys import Keys, names_a_role
from rollstore.storage.catalog.meta_columns import as_array
from rollstore.storage.catalog.tables import META
from rollstore.units import counted

_OWN = {"rollstore_id": "id", "split": "split", "ending": "ending"}


class PerEpisode(NamedTuple):
    """One column of the catalog, as an array."""

    present: Bools
    values: Values  # A row for each episode in which it is present.


def per_episode(
    contents: ExportContents, taken: Iterable[str], why_left_out: Callable[[PerEpisode], str | None]
) -> dict[str, PerEpisode]:
    """Each episode's id, split, ending and `meta.*` values, by their keys in the export.

    A column for which `why_left_out` gives a reason is left out with a warning.
    """
    keys = Keys(contents.warnings, [*taken, *_OWN])
    found = {}
    meta = [(name.removeprefix(META), name) for name in _meta_names(contents)]
    for key, name in [*_OWN.items(), *meta]:
        column = contents.selection.column(name)
        present, values = column.is_valid().to_numpy(), as_array(column.drop_null())
        if values is None:
            contents.warnings.append(
                f"Left out '{name}': its lists are empty, uneven or have gaps."
            )
        elif why := why_left_out(value := PerEpisode(present, values)):
            contents.warnings.append(f"Left out '{name}': {why}.")
        elif name.startswith(META):
            found[keys.claim(name, key, misleading=names_a_role(key))] = value
        else:
            found[key] = value
    return found


def warn_of_lost_catalog(contents: ExportContents, endings: dict[str, str]) -> None:
    """Warn of the endings, splits and `meta.*` values that a format of steps alone loses.

    `endings` says how the format shows each ending that it lacks.
    """
    counts = _counts(contents, "ending")
    for ending, fate in endings.items():
        if ending in counts:
            contents.warnings.append(
                f"The format has no ending '{ending}', so it shows "
                f"{counted(counts[ending], 'episode')} {fate}."
            )
    if len(splits := _counts(contents, "split")) > 1:
        contents.warnings.append(
            f"The format has no splits, so {listing(sorted(splits))} are mixed. "
            "To keep them apart, export one split at a time."
        )
    if names := _meta_names(contents):
        contents.warnings.append(
            f"Left out {listing(names)}: the format has no place for per-episode values. "
            "zarr2 and minari have one."
        )


def _counts(contents: ExportContents, name: str) -> dict[str, int]:
    counts = pc.value_counts(contents.selection.column(name)).to_pylist()
    return {each["values"]: each["counts"] for each in counts}


def _meta_names(contents: ExportContents) -> list[str]:
    selection = contents.selection
    names = [n for n in selection.snapshot.table("episodes").column_names if n.startswith(META)]
    return [name for name in sorted(names) if selection.column(name).null_count < contents.episodes]
