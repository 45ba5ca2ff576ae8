"""HDF5 files, through h5py. A group is a dict of its members and its attributes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np

from rollstore.episode import Values
from rollstore.logs.arrays import ARRAYS, Array, Computed
from rollstore.logs.cameras import as_camera
from rollstore.logs.holes import MissingChunks, Warn
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC_OFFSETS = (0, 512, 1024, 2048)  # A user block may come first, as in MATLAB's files.
_ALOHA_KEYS = {"compress", "compress_len"}
_ELSEWHERE = Opaque("a link to data in another file")


def recognises(path: Path, head: bytes) -> bool:
    return any(head.startswith(_MAGIC, offset) for offset in _MAGIC_OFFSETS)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    import h5py

    with _refusing("The HDF5 file"):
        file = h5py.File(path, "r", locking="best-effort")
    missing = MissingChunks()
    with file:
        with _refusing("The HDF5 file"):
            tree = _Walk(file, allowance, missing).group(file, 1)
            _mark_swapped_colours(tree, allowance.warn)
        yield tree
    missing.report(allowance.warn)


def _mark_swapped_colours(tree: Tree, warn: Warn) -> None:
    """ALOHA's recorder hands RGB pixels to OpenCV, which encodes them as if they were BGR."""
    group = tree.get("observations")
    images = group.get("images") if isinstance(group, dict) else None
    if not (isinstance(images, dict) and tree.keys() >= _ALOHA_KEYS):
        return
    for name, rows in images.items():
        if isinstance(rows, ARRAYS) and (camera := as_camera(rows, bgr=True)) is not None:
            images[name] = camera
            warn(
                "It has the keys of ALOHA, whose JPEG files have red and blue swapped. They are "
                "served swapped back. If that is wrong, set cameras.bgr.observation = false."
            )


def _refusing(subject: str) -> AbstractContextManager[None]:
    return refusing(subject, OSError, RuntimeError, LookupError, ValueError, TypeError)


class _Walk:
    """Builds the tree of a file. A group that several links lead to is read once."""

    def __init__(self, file: Any, allowance: Allowance, missing: MissingChunks) -> None:
        self._file = file
        self._missing = missing
        self._allowance = allowance
        self._groups: dict[Any, Tree] = {}

    def group(self, group: Any, depth: int) -> Tree:
        if group.id not in self._groups:
            self._allowance.check_depth(depth)
            self._groups[group.id] = Opaque("a link to its own group")
            members = {name: self._member(group, name, depth) for name in group}
            attributes = {name: _attribute(group, name) for name in group.attrs}
            self._groups[group.id] = attributes | members
        return self._groups[group.id]

    def _member(self, group: Any, name: str, depth: int) -> Tree:
        import h5py

        if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
            return _ELSEWHERE
        member = group[name]
        if isinstance(member, h5py.Group):
            return self.group(member, depth + 1)
        if not isinstance(member, h5py.Dataset) or member.shape is None:
            return Opaque("no values")
        if member.is_virtual or member.external:
            return _ELSEWHERE
        properties = member.id.get_create_plist()
        for i in range(properties.get_nfilters()):
            code, _, _, label = properties.get_filter(i)
            if not h5py.h5z.filter_avail(code):
                return Opaque(f"data compressed with the HDF5 plugin {label.decode() or code}")
        return self._dataset(member)

    def _dataset(self, dataset: Any) -> Tree:
        if dataset.dtype.names and dataset.ndim and not dataset.dtype.hasobject:
            return {field: self._lazy(dataset, field) for field in dataset.dtype.names}
        if dataset.dtype.kind in "biufc" and dataset.ndim:
            return self._lazy(dataset, None)
        if dataset.ndim == 1 and not dataset.dtype.names:
            rows = Computed(dataset.shape, np.dtype(object), self._reader(dataset, None))
            if (camera := as_camera(rows)) is not None:
                return camera
        self._allowance.check_size(dataset.nbytes)
        return dataset[()]

    def _lazy(self, dataset: Any, field: str | None) -> Tree:
        dtype = dataset.dtype if field is None else dataset.dtype[field]
        if dtype.base.kind not in "biufc":
            self._allowance.check_size(dataset.nbytes)
            return dataset[field]
        shape = (*dataset.shape, *dtype.shape)
        lazy = Computed(shape, np.dtype(dtype.base.str), self._reader(dataset, field))
        return self._watched(dataset, lazy)

    def _reader(self, dataset: Any, field: str | None) -> Callable[[int, int], Values]:
        # Looked up again for each read: an open dataset keeps megabytes of chunks.
        file, name = self._file, dataset.name

        def rows(start: int, stop: int) -> Values:
            with _refusing(f"Its dataset '{name}'"):
                source = file[name] if field is None else file[name].fields(field)
                return np.asarray(source[start:stop])

        return rows

    def _watched(self, dataset: Any, array: Array) -> Array:
        """The array, made to note its unwritten rows if the dataset has any."""
        name, chunk = dataset.name.lstrip("/"), dataset.chunks
        if not dataset.size:
            return array
        if chunk is None:  # Such a dataset gets all of its space at the first write.
            if dataset.id.get_storage_size():
                return array
            return self._missing.watched(name, array, dataset.shape, lambda _: False)
        grid = [-(-n // size) for n, size in zip(dataset.shape, chunk, strict=True)]
        if dataset.id.get_num_chunks() >= prod(grid):
            return array
        offsets = set()
        dataset.id.chunk_iter(lambda info: offsets.add(info.chunk_offset))
        return self._missing.watched(
            name, array, chunk, lambda place: tuple(map(mul, place, chunk)) in offsets
        )


def _attribute(owner: Any, name: str) -> Tree:
    try:
        return owner.attrs[name]
    except (OSError, TypeError):
        return Opaque("an attribute of a type that NumPy lacks")
