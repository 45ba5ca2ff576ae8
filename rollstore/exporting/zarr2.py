"""A Zarr v2 group as Diffusion Policy's `ReplayBuffer` reads it: flat `data/` and `meta/`."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc, VLenUTF8

from rollstore.episode import Values, under
from rollstore.exporting.catalog import PerEpisode, per_episode
from rollstore.exporting.column import ExportColumn, begin_writing, block_rows
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.keys import flat_columns

_CHUNK_BYTES = 2_000_000  # What Diffusion Policy aims at.
_MEMBERS = {".zgroup", ".zattrs", ".zmetadata", "data", "meta"}


def is_dataset(folder: Path) -> bool:
    marks = (folder / ".zgroup", folder / "meta/episode_ends/.zarray")
    return all(map(Path.is_file, marks)) and set(os.listdir(folder)) <= _MEMBERS


def write(contents: ExportContents, path: Path, out: Path) -> None:
    data = flat_columns(contents, {}, ["episode_ends"])
    meta = per_episode(contents, [*data, "episode_ends"], _why_left_out)
    if not any(under(key, "action") for key in data):
        contents.warnings.append("The store has no action, which Diffusion Policy's datasets read.")
    columns = {
        **{f"data/{key}": column for key, column in data.items()},
        **{
            f"meta/{key}": ExportColumn.of(_fixed_width(value.values))
            for key, value in meta.items()
        },
        "meta/episode_ends": ExportColumn.of(contents.ends),
    }
    begin_writing(columns.values())
    for group in (path, path / "data", path / "meta"):
        _make_node(group, ".zgroup", {})
    for key, column in columns.items():
        _write_array(path / key, column)


def _why_left_out(value: PerEpisode) -> str | None:
    if not value.present.all():
        return "only some episodes have it, and an array has no gaps"
    if value.values.dtype == object and any(text.endswith("\0") for text in set(value.values.flat)):
        return "some of its text ends in NUL characters, which NumPy drops"
    return None


def _fixed_width(values: Values) -> Values:
    """Give text a fixed width, because Diffusion Policy cannot save a `meta` array of objects."""
    return values.astype(str) if values.dtype == object else values


def _make_node(folder: Path, name: str, metadata: dict[str, Any]) -> None:
    folder.mkdir()
    (folder / name).write_text(json.dumps({"zarr_format": 2, **metadata}, indent=2))


def _write_array(folder: Path, column: ExportColumn) -> None:
    shape, dtype = column.field.shape, column.field.numpy_dtype
    chunk_rows = min(block_rows(column.row_bytes, _CHUNK_BYTES), column.rows)
    compressor, text = Blosc("zstd", clevel=1, shuffle=Blosc.SHUFFLE), VLenUTF8()
    metadata = {
        "shape": [column.rows, *shape],
        "chunks": [chunk_rows, *shape],
        "dtype": dtype.str,
        "order": "C",
        "fill_value": None,
        "filters": [text.get_config()] if column.is_text else None,
        "compressor": compressor.get_config(),
    }
    _make_node(folder, ".zarray", metadata)
    blocks = column.blocks(max(block_rows(column.row_bytes) // chunk_rows, 1) * chunk_rows)
    chunks = (
        block[at : at + chunk_rows] for block in blocks for at in range(0, len(block), chunk_rows)
    )
    for number, chunk in enumerate(chunks):
        if missing := chunk_rows - len(chunk):  # Zarr stores the last chunk at full size too.
            padding = np.full((missing, *shape), "" if column.is_text else 0, dtype)
            chunk = np.concatenate([chunk, padding])
        encoded = compressor.encode(text.encode(chunk) if column.is_text else chunk)
        (folder / f"{number}{'.0' * len(shape)}").write_bytes(encoded)
