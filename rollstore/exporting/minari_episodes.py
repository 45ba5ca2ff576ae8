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


def write_episodes(
    path: Path,
    lengths: Ints,
    columns: Mapping[str, ExportColumn],
    attributes: Mapping[str, PerEpisode],
) -> None:
    """A column has T rows for each episode, or T+1."""
    steps, rows = int(lengths.sum()), block_rows(sum(c.row_bytes for c in columns.values()))

    def fill(file: Any) -> Iterator[None]:
        datasets = [_Datasets(key, c, rows, int(c.rows > steps)) for key, c in columns.items()]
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
    """Deals out a column's rows to one episode after another."""

    def __init__(self, key: str, column: ExportColumn, block_rows: int, extra_rows: int) -> None:
        self._name, self._shape = key.replace(".", "/").encode(), column.field.shape
        self._stored, self._given = _types(column.field)
        self._blocks, self._extra_rows = column.blocks(block_rows), extra_rows
        self._spare: Values = np.empty(0)
        self._link = h5p.create(h5p.LINK_CREATE)
        self._link.set_create_intermediate_group(True)
        self._link.set_char_encoding(h5t.CSET_UTF8)
        self._creation = h5p.create(h5p.DATASET_CREATE)
        self._creation.set_obj_track_times(False)

    def add(self, group: Any, length: int) -> Iterator[None]:
        rows, done = length + self._extra_rows, 0
        space = h5s.create_simple((rows, *self._shape))
        dataset = h5d.create(group, self._name, self._stored, space, self._creation, self._link)
        while done < rows:
            if not len(self._spare):
                self._spare = next(self._blocks)
            piece, self._spare = self._spare[: rows - done], self._spare[rows - done :]
            if len(piece) == rows:
                dataset.write(h5s.ALL, h5s.ALL, piece, self._given)
            else:
                space.select_hyperslab((done, *[0] * len(self._shape)), piece.shape)
                dataset.write(h5s.create_simple(piece.shape), space, piece, self._given)
            done += len(piece)
            yield


class _Attributes:
    def __init__(self, key: str, value: PerEpisode) -> None:
        field = Field.of(value.values)
        self._name, self._value, self._row = key.encode(), value, 0
        self._stored, self._given = _types(field)
        self._space = h5s.create_simple(field.shape) if field.shape else h5s.create(h5s.SCALAR)

    def add(self, group: Any, number: int) -> None:
        if self._value.present[number]:
            attribute = h5a.create(group, self._name, self._stored, self._space)
            attribute.write(self._value.values[self._row, ...], self._given)
            self._row += 1


def _types(field: Field) -> tuple[Any, Any]:
    """HDF5's type for a field in the file, and in memory."""
    dtype = h5py.string_dtype() if field.kind is Kind.TEXT else field.numpy_dtype
    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype)
