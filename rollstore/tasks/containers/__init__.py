"""Containers turn bytes into a tree of named arrays. They know nothing of episodes.

A container is a module with `recognises(head)` and `open_tree(path)`, listed in `_CONTAINERS`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from rollstore.errors import SourceError
from rollstore.tasks.containers import npy, npz, pickles
from rollstore.tasks.containers.tree import Tree

Opener = Callable[[Path], AbstractContextManager[Tree]]

_CONTAINERS = (npz, npy, pickles)
_HEAD_BYTES = 4096
_CONVERT = "which rollstore does not read. Save its arrays as NPZ or pickle."
_REFUSALS = {
    b"version https://git-lfs": "It is a Git LFS pointer, not the data. Run `git lfs pull`.",
    b"\x89HDF\r\n\x1a\n": f"It is an HDF5 file, {_CONVERT}",
    b"PAR1": f"It is a Parquet file, {_CONVERT}",
}


def recognise(path: Path) -> Opener | None:
    """The reader for a file, chosen by its content. None if it is no kind of log."""
    if path.is_dir():
        raise SourceError(f"It is a Zarr group, {_CONVERT}")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for magic, reason in _REFUSALS.items():
        if head.startswith(magic):
            raise SourceError(reason)
    return next((module.open_tree for module in _CONTAINERS if module.recognises(head)), None)
