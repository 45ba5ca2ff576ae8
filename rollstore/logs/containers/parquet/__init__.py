"""Parquet: one file, or all those in a folder as the shards of one dataset."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rollstore.logs.containers.parquet.columns import read_columns
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import CorruptError, Shards, Tree, natural_key

_MAGIC = b"PAR1"
# Finding shards must not open every file of a large folder of other logs.
_OTHER_SUFFIXES = (".npz", ".npy", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".hdf5", ".json")


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(_MAGIC)


def may_be_shard(path: str) -> bool:
    """Whether a file could be a shard, going by its name alone.

    Spark and Dask leave `_metadata` files, which are Parquet too and are no shards.
    """
    name = path.rpartition("/")[2].lower()
    return not (name.startswith((".", "_")) or name.endswith(_OTHER_SUFFIXES))


def _is_shard(path: str) -> bool:
    if not (may_be_shard(path) and os.path.isfile(path)):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def members(folder: Path) -> list[Path]:
    """The shards in a folder, in order. Empty if it has no Parquet file."""
    names = sorted(os.listdir(folder), key=natural_key)
    shards = {name for name in names if _is_shard(os.path.join(folder, name))}
    if not shards:
        return []
    # A `.parquet` file that is broken still belongs, or its rows would be missed silently.
    wanted = shards | {name for name in names if name.endswith(".parquet") and name[0] not in "._"}
    return [folder / name for name in names if name in wanted]


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    if path.is_dir():
        yield read_shards(path, members(path), allowance)
    else:
        yield read_columns(path, allowance)


def read_shards(
    folder: Path,
    files: Sequence[Path],
    allowance: Allowance,
    read: Callable[[Path, Allowance], dict[str, Tree]] = read_columns,
) -> Shards:
    """The files' columns. A broken file has none, and is refused only if no other is whole."""
    shards = Shards([file.relative_to(folder).as_posix() for file in files], [])
    for name, file in zip(shards.names, files, strict=True):
        try:
            shards.trees.append(read(file, allowance))
        except CorruptError as error:
            shards.trees.append({})
            shards.broken[name] = " ".join(str(error.__cause__).split())
            if len(shards.broken) == len(files):
                raise
    return shards
