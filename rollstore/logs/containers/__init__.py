"""Containers turn bytes into a tree of named arrays. They know nothing of episodes.

A container of files is a module with `recognises(path, head)` and `open_tree(path, allowance)`,
listed in `_FILES`. One of folders has `members(folder)` instead, and is listed in `_FOLDERS`.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from rollstore.errors import SourceError
from rollstore.logs.containers import (
    arrow,
    dreamer,
    hdf5,
    lerobot,
    minari,
    npy,
    npy_folders,
    npz,
    parquet,
    pickle,
    rlds,
    tensordicts,
    torch_files,
    zarrs,
)
from rollstore.logs.containers.text import donkeycar, json_files, tables
from rollstore.logs.holes import Warn
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Tree
from rollstore.recipe import Limits

# The first that recognises a file reads it. NPZ takes any zip and pickle any compressed file, so
# they follow the others that come so.
_FILES = {
    "rlds": rlds,
    "torch": torch_files,
    "zarr": zarrs,
    "dreamer": dreamer,
    "donkeycar": donkeycar,
    "json": json_files,
    "csv": tables,
    "npz": npz,
    "npy": npy,
    "hdf5": hdf5,
    "parquet": parquet,
    "arrow": arrow,
    "pickle": pickle,
}
_FOLDERS = {
    "zarr": zarrs,
    "lerobot": lerobot,
    "tensordict": tensordicts,
    "parquet": parquet,
    "dreamer": dreamer,
    "arrow": arrow,
    "npy": npy_folders,
    "donkeycar": donkeycar,
}
_HEAD_BYTES = 4096
_REFUSALS = {
    b"version https://git-lfs": "It is a Git LFS pointer, not the data. Run `git lfs pull`.",
}


class Container(NamedTuple):
    """The reader for one source, and the files that make up that source."""

    name: str
    files: list[Path]
    open_tree: Callable[[Path, Allowance], AbstractContextManager[Tree]]

    @property
    def may_recover(self) -> bool:
        """Whether a careful reading may succeed where the first one was refused."""
        return self.name in ("parquet", "lerobot", "dreamer")

    @property
    def is_text(self) -> bool:
        return self.name in ("json", "csv", "donkeycar")

    @property
    def has_other_uses(self) -> bool:
        """Whether its format often holds a model or unrelated data that lies beside logs."""
        if self.name == "pickle":
            return pickle.has_other_codec(self.files[0])
        return self.name in ("arrow", "rlds", "tensordict")

    @contextmanager
    def open(
        self, path: Path, limits: Limits, warn: Warn, careful: bool = False, cameras: bool = True
    ) -> Iterator[Tree]:
        """The source's tree, checked against the limits. Its arrays can be read until exit."""
        size = sum(file.stat().st_size for file in self.files)
        allowance = Allowance(limits, size, warn, careful, cameras)
        with self.open_tree(path, allowance) as tree:
            allowance.check_tree(tree)
            minari.apply_metadata(path, tree, warn)
            yield tree


def recognise(path: Path) -> Container | None:
    """The reader for a file or a folder, chosen by its content. None if it is no kind of log."""
    if path.is_dir():
        for name, folders in _FOLDERS.items():
            if files := folders.members(path):
                return Container(name, files, folders.open_tree)
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for magic, reason in _REFUSALS.items():
        if head.startswith(magic):
            raise SourceError(reason)
    for name, module in _FILES.items():
        if module.recognises(path, head):
            return Container(name, [path], module.open_tree)
    return None


def may_be_shard(path: str) -> bool:
    """Whether a file could belong to a source with others in its folder, going by its name."""
    tests = (parquet.may_be_shard, dreamer.is_chunk_name, donkeycar.may_be_member)
    return any(test(path) for test in tests) or path.endswith(".npy")


def shards_in(folder: Path) -> list[Path]:
    """The Parquet or Arrow files, DreamerV3 chunks or NPY fields that make a folder one source."""
    finders = (
        parquet.members,
        dreamer.members,
        arrow.parts,
        npy_folders.members,
        donkeycar.members,
    )
    return next((files for find in finders if (files := find(folder))), [])


def is_whole_dataset(folder: Path) -> bool:
    """Whether all of a folder is one source. Shards may have other logs beside them."""
    marked = (zarrs.is_node, lerobot.members, tensordicts.is_saved, arrow.is_hugging_face)
    return any(test(folder) for test in marked)
