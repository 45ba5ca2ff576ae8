"""Minari's HDF5 file, with a group for each episode.

It goes through h5py's low-level interface, so that types are made once, not for each episode.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5p, h5s, h5t

from rollstore.episode import Field, Ints, Kind, Values
from rollstore.exporting.catalog import PerEpisode
from rollstore.exporting.column import ExportColumn, begin_writing, block_rows
from rollstore.exporting.hdf5_file import write_hdf5

_FILE = h5py.vlen_dtype(np.uint8)


def write_episodes(
    path: Path,
    lengths: Ints,
    columns: Mapping[str, ExportColumn],
    attributes: Mapping[str, PerEpisode],
) -> None:
    """Write a group for each episode. A column has T rows for each episode, or T+1."""
    steps, rows = int(lengths.sum()), block_rows(sum(c.row_bytes for c in columns.values()))

    def fill(file: Any) -> Iterator[None]:
        datasets = [
            _Datasets(key, column, rows, extra_rows=1 if column.rows > steps else 0)
            for key, column in columns.items()
        ]
        labels = [_Attributes(key, value) for key, value in attributes.items()]
        for number, length in enumerate(map(int, lengths)):
            group = h5g.create(file, b"episode_%d" % number)
            for label in labels:
                label.add(group, number)
            for dataset in datasets:
                yield from dataset.add(group, length)

    begin_writing(columns.values())
    write_hdf5(path, fill)


class _Datasets:
    """Writes one column as a dataset in each episode's group, one episode after another."""

    def __init__(self, key: str, column: ExportColumn, block_rows: int, extra_rows: int) -> None:
        self._name, self._shape = key.replace(".", "/").encode(), column.field.shape
        self._in_file, self._in_memory = _types(_dtype(column.field))
        self._blocks, self._extra_rows = column.blocks(block_rows), extra_rows
        if column.is_files:
            self._shape, self._blocks = (), map(_byte_arrays, self._blocks)
            self._in_file, self._in_memory = _types(_FILE)
        self._unwritten: Values = np.empty(0)
        self._link = h5p.create(h5p.LINK_CREATE)
        self._link.set_create_intermediate_group(True)
        self._link.set_char_encoding(h5t.CSET_UTF8)
        self._creation = h5p.create(h5p.DATASET_CREATE)
        self._creation.set_obj_track_times(False)

    def add(self, group: Any, length: int) -> Iterator[None]:
        rows, done = length + self._extra_rows, 0
        space = h5s.create_simple((rows, *self._shape))
        dataset = h5d.create(group, self._name, self._in_file, space, self._creation, self._link)
        while done < rows:
            if not len(self._unwritten):
                self._unwritten = next(self._blocks)
            piece, self._unwritten = self._unwritten[: rows - done], self._unwritten[rows - done :]
            if len(piece) == rows:
                dataset.write(h5s.ALL, h5s.ALL, piece, self._in_memory)
            else:
                space.select_hyperslab((done, *[0] * len(self._shape)), piece.shape)
                dataset.write(h5s.create_simple(piece.shape), space, piece, self._in_memory)
            done += len(piece)
            yield


class _Attributes:
    """Writes one per-episode value as an attribute of each episode's group that has it."""

    def __init__(self, key: str, value: PerEpisode) -> None:
        field = Field.of(value.values)
        self._name, self._value, self._row = key.encode(), value, 0
        self._in_file, self._in_memory = _types(_dtype(field))
        self._space = h5s.create_simple(field.shape) if field.shape else h5s.create(h5s.SCALAR)

    def add(self, group: Any, number: int) -> None:
        if self._value.present[number]:
            attribute = h5a.create(group, self._name, self._in_file, self._space)
            attribute.write(self._value.values[self._row, ...], self._in_memory)
            self._row += 1


def _byte_arrays(files: Values) -> Values:
    return np.fromiter((np.frombuffer(file, np.uint8) for file in files), object, len(files))


def _dtype(field: Field) -> Any:
    return h5py.string_dtype() if field.kind is Kind.TEXT else field.numpy_dtype


def _types(dtype: Any) -> tuple[Any, Any]:
    """HDF5's type for a dtype in the file, and in memory."""
    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype)
