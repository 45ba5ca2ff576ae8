"""Folders of memory maps, from `TensorDict.memmap` and TorchRL's `ReplayBuffer.dumps`.

A TensorDict's `meta.json` gives the shape and dtype of each `.memmap` file, and its subfolders are
nested TensorDicts. A buffer gets the keys of its `state_dict`. The pickles in it are never opened.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError, listing
from rollstore.logs.containers.zip_archives import map_file
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Opaque, Tree, refusing
from rollstore.logs.vocabulary import is_name_of, plain

_META = "meta.json"
_STORAGE = "storage_metadata.json"
_BUFFER = f"storage/{_STORAGE}"
_WRITER = "writer/metadata.json"
_SUFFIX = ".memmap"
_OWN_SUFFIXES = (_SUFFIX, ".json", ".pickle", ".t")  # A buffer's transform is in `transform.t`.
_PREFETCHED = "prefetch.pkl"
_TENSORCLASS = "_tensordict"  # The folder in which a tensorclass keeps its tensors.
_NUMBERS = ("bool", "float16", "float32", "float64", "complex64", "complex128")
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = {f"torch.{name}": np.dtype(name) for name in (*_NUMBERS, *_INTEGERS)}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, FileNotFoundError)


def has_marks(paths: Collection[str]) -> bool:
    """Whether the relative paths of all the files below a folder are those of memory maps."""
    if _BUFFER in paths or _STORAGE in paths:
        return True
    return _META in paths and any(path.endswith(_SUFFIX) and "/" not in path for path in paths)


def is_saved(folder: Path) -> bool:
    """Whether a folder is a saved buffer, storage or TensorDict."""
    if (folder / _BUFFER).is_file() or (folder / _STORAGE).is_file():
        return True
    with suppress(OSError, *_MALFORMED):
        kind = _json(folder / _META)["_type"] if (folder / _META).is_file() else ""
        return "tensordict." in kind or (folder / _TENSORCLASS / _META).is_file()
    return (folder / _META).is_file() and any(folder.glob(f"*{_SUFFIX}"))  # Its JSON is damaged.


def members(folder: Path) -> list[Path]:
    if not is_saved(folder):
        return []
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    with refusing("The folder of TensorDict memory maps", *_MALFORMED):
        if (path / _BUFFER).is_file():
            writer = _json(path / _WRITER) if (path / _WRITER).is_file() else {}
            counters = {f"_{key}": writer.get(key) for key in ("cursor", "write_count")}
            tree = {"_storage": _storage(path / "storage", allowance), "_writer": counters}
        elif (path / _STORAGE).is_file():
            tree = _storage(path, allowance)
        elif any(map(_names_role, members(path))):
            tree = _tensordict(path, allowance, 1)
        else:  # Such as the weights of a model.
            raise NotALogError("a TensorDict with no observation, action or reward")
    if others := [file.name for file in members(path) if not _is_own(file)]:
        allowance.warn(
            f"It is a folder of TensorDict memory maps, so {listing(others)} in it was not read. "
            "Move any other logs out of it."
        )
    yield tree


def _is_own(file: Path) -> bool:
    return file.suffix in _OWN_SUFFIXES or file.name == _PREFETCHED or file.name[0] == "."


def _names_role(file: Path) -> bool:
    names = (plain(file.stem), plain(file.parent.name))
    return any(is_name_of(role, n) for role in ("observation", "action", "reward") for n in names)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _storage(folder: Path, allowance: Allowance) -> dict[str, Tree]:
    described = _json(folder / _STORAGE)
    if not described["is_pytree"]:
        steps = _tensordict(folder, allowance, 1)
        if "is_full" in steps and "shift" in steps:
            raise SourceError(
                "It is a TorchRL buffer in the compact form of a flat or nested checkpointer. Load "
                "it, and save it with torch.save(buffer.state_dict(), path)."
            )
    else:
        maps = folder.rglob(f"*{_SUFFIX}")
        files = {".".join(file.relative_to(folder).with_suffix("").parts): file for file in maps}
        steps = {key: _tensor(key, files, each) for key, each in described["metadata"].items()}
    return {"_storage": steps, "_len": described["len"]}


def _tensordict(folder: Path, allowance: Allowance, depth: int) -> Tree:
    allowance.check_depth(depth)
    meta = _json(folder / _META)
    if "NonTensor" in meta["_type"]:
        return meta.get("data", Opaque("a pickled value"))
    inside = sorted(path for path in folder.iterdir() if not path.is_symlink() or path.is_file())
    files = {unquote(path.stem): path for path in inside if path.suffix == _SUFFIX}
    nested = {
        unquote(path.name): _tensordict(path, allowance, depth + 1)
        for path in inside
        if (path / _META).is_file()
    }
    if _TENSORCLASS in nested:
        return nested[_TENSORCLASS]
    if "stack_dim" in meta and "LazyStacked" in meta["_type"]:
        if meta["stack_dim"]:
            return Opaque("a lazy stack of TensorDicts along a later axis")
        return [nested[str(number)] for number in range(len(nested))]
    tree: dict[str, Tree] = dict.fromkeys(files, Opaque(f"a file that {_META} does not describe"))
    for key, described in meta.items():
        if isinstance(described, dict) and "dtype" in described:
            tree[key] = _tensor(key, files, described)
        elif isinstance(described, dict) and "type" in described and key not in nested:
            raise ValueError(f"it has no folder for '{key}'")
    return tree | nested


def _tensor(key: str, files: dict[str, Path], described: dict[str, Any]) -> Values | Opaque:
    if described.get("is_nested"):
        return Opaque("a nested tensor")
    if (dtype := _DTYPES.get(described["dtype"])) is None:
        return Opaque(f"values of dtype {described['dtype']}")
    shape = [int(size) for size in described["shape"]]
    if not (size := prod(shape) * dtype.itemsize):  # It gets no file.
        return np.zeros(shape, dtype)
    if (found := files[key].stat().st_size if key in files else 0) != size:
        raise ValueError(f"'{key}' should have {size:,} bytes, and has {found:,}")
    with files[key].open("rb") as file:
        return np.frombuffer(map_file(file), dtype).reshape(shape)
