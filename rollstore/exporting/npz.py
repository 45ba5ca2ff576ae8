"""NPZ with D4RL's keys. Like `np.savez`, it does not compress its members."""

import zipfile
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES, Values, under
from rollstore.exporting.catalog import warn_of_lost_catalog
from rollstore.exporting.column import ExportColumn, begin_writing, block_rows
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.keys import flat_columns

_KEYS = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
}
_AS_TIMEOUT = "with 'timeouts' set on the last step, which keeps the boundary"
_ENDINGS = {"done": "as terminated", "unfinished": _AS_TIMEOUT, "unknown": _AS_TIMEOUT}


def is_dataset(folder: Path) -> bool:
    return False


def write(contents: ExportContents, path: Path, out: Path) -> None:
    columns = flat_columns(contents, _KEYS)
    columns["timeouts"] = _timeouts(contents, columns["terminals"], columns["timeouts"])
    _warn_of_missing_keys(contents, list(columns))
    warn_of_lost_catalog(contents, _ENDINGS)
    dtypes = {key: _dtype(key, column, contents.warnings) for key, column in columns.items()}
    begin_writing(columns.values())
    with zipfile.ZipFile(path, "w") as archive:
        for key, column in columns.items():
            dtype, shape = dtypes[key], column.field.shape
            header = {"descr": dtype.str, "fortran_order": False, "shape": (column.rows, *shape)}
            rows = block_rows(max(column.row_bytes, dtype.itemsize * prod(shape)))
            with archive.open(f"{key.replace('.', '/')}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for block in column.blocks(rows):
                    member.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)


def _timeouts(
    contents: ExportContents, terminated: ExportColumn, truncated: ExportColumn
) -> ExportColumn:
    """The `truncated` flags, also set on each last step that has neither flag.

    In this format, only the two flags show where episodes end.
    """

    def read(start: int, stop: int) -> Values:
        flags = truncated.read(start, stop)
        last = contents.ends[slice(*contents.ends.searchsorted([start, stop], "right"))] - 1 - start
        flags[last] |= ~terminated.read(start, stop)[last]
        return flags

    return replace(truncated, read=read)


def _warn_of_missing_keys(contents: ExportContents, keys: list[str]) -> None:
    for role in CORE_ROLES:
        if not any(under(key, _KEYS[role]) for key in keys):
            contents.warnings.append(
                f"The store has no {role}, so the file lacks '{_KEYS[role]}', which D4RL's "
                "loaders need."
            )
    observed = [name for name in contents.fields if under(name, "observation")]
    if observed and not any(under(key, "next_observations") for key in keys):
        contents.warnings.append(
            "The file lacks 'next_observations', because final observations are missing."
        )


def _dtype(key: str, column: ExportColumn, warnings: list[str]) -> np.dtype[Any]:
    """A column's dtype in the file. Text gets a fixed width, or NumPy would pickle it."""
    if not column.is_text:
        return column.field.numpy_dtype
    width, padded = 1, False
    for text in column.texts():
        width, padded = max(width, len(text)), padded or text.endswith("\0")
    if padded:
        warnings.append(f"Some text in '{key}' ends in NUL characters, which NumPy drops.")
    return np.dtype(f"U{width}")
