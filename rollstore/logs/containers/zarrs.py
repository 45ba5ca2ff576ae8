"""Zarr groups of version 2 or 3, in a folder or a zip archive, through zarr-python."""

import json
import os
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rollstore.episode import Values
from rollstore.logs.arrays import Computed
from rollstore.logs.containers import zip_archives
from rollstore.logs.containers.zarr_pictures import FORMATS, Pictures
from rollstore.logs.holes import MissingChunks
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

MARKS = (".zgroup", ".zarray", "zarr.json")  # The files that make a folder a group or an array.
# Codecs that only transform bytes. Zarr would also run `pickle`, and any installed plugin.
_CODECS = {
    *("blosc", "zstd", "gzip", "zlib", "bz2", "lzma", "lz4", "shuffle", "delta", "packbits"),
    *("bitround", "quantize", "fixedscaleoffset", "astype", "vlen-utf8", "vlen-bytes"),
    *("crc32", "crc32c", "adler32", "fletcher32", "bytes", "transpose", "sharding_indexed"),
}
_OBJECT_CODECS = {"pickle", "json2", "msgpack2", "vlen-array"}


def recognises(path: Path, head: bytes) -> bool:
    return any(posixpath.basename(name) in MARKS for name in zip_archives.member_names(path, head))


def is_node(folder: Path) -> bool:
    """Whether a folder is a Zarr group or array."""
    return any((folder / mark).is_file() for mark in MARKS)


def members(folder: Path) -> list[Path]:
    if not is_node(folder):
        return []
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    from zarr.storage import LocalStore, ZipStore

    with ExitStack() as stack:
        store: Any
        read: Callable[[str], bytes]
        if path.is_dir():
            keys = [file.relative_to(path).as_posix() for file in members(path)]
            store = LocalStore(path, read_only=True)
            read = partial(_read_file, path)
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            allowance.check_size(sum(info.file_size for info in archive.infolist()))
            keys = archive.namelist()
            read = archive.read
            store = stack.enter_context(ZipStore(path, mode="r"))
        nodes: dict[str, Tree] = {}
        present, missing = set(keys), MissingChunks()
        for key in sorted(keys, key=lambda key: key.count("/")):
            where, name = posixpath.split(key)
            if name in MARKS:
                allowance.check_depth(key.count("/"))
                with refusing(f"Its '{key}'", Exception):
                    metadata = json.loads(read(key))
                    if FORMATS.keys() & _codec_names(metadata) and (
                        pictures := Pictures.of(metadata)
                    ):
                        chunk = partial(_chunk, where, present, read)
                        nodes[where] = pictures.array(where, chunk, allowance)
                        continue
                    nodes[where] = _node(store, where, metadata, allowance, present, missing)
                    attributes = posixpath.join(where, ".zattrs")
                    if name == ".zgroup" and attributes in present:
                        nodes[where] = _side_file(attributes, read, allowance)
        yield _nest(nodes)
        missing.report(allowance.warn)


def _read_file(folder: Path, key: str) -> bytes:
    return (folder / key).read_bytes()


def _chunk(where: str, present: set[str], read: Callable[[str], bytes], name: str) -> bytes:
    key = posixpath.join(where, name)
    return read(key) if key in present else b""


def _node(
    store: Any,
    where: str,
    metadata: dict[str, Any],
    allowance: Allowance,
    present: set[str],
    missing: MissingChunks,
) -> Tree:
    """An array, or a group as the dict of its attributes. `present` are the store's keys."""
    import zarr

    if "shape" not in metadata:
        return dict(metadata.get("attributes") or {})
    for codec in _codec_names(metadata):
        if codec in _OBJECT_CODECS:
            return Opaque(f"Python objects, in the codec '{codec}'")
        if codec not in _CODECS:
            return Opaque(f"data in the non-standard codec '{codec}'")
    array: Any = zarr.open_array(store, path=where, mode="r", zarr_format=metadata["zarr_format"])
    dtype = np.dtype(array.dtype)
    allowance.check_size(int(np.prod(array.chunks, dtype=object)) * dtype.itemsize)
    if not array.ndim:
        return _objects_for_text(np.asarray(array[...]))

    def rows(start: int, stop: int) -> Values:
        with refusing(f"Its array '{where}'", Exception):  # Each codec has errors of its own.
            return np.asarray(array[start:stop])

    def is_stored(place: tuple[int, ...]) -> bool:
        return posixpath.join(where, array.metadata.encode_chunk_key(place)) in present

    lazy = Computed(array.shape, dtype, rows)
    watched = missing.watched(where, lazy, array.shards or array.chunks, is_stored)
    if dtype.kind in "biufc":
        return watched
    allowance.check_size(array.size * dtype.itemsize)
    return _objects_for_text(watched[:])


def _objects_for_text(values: Values) -> Values:
    return values.astype(object) if values.dtype.kind == "T" else values


def _codec_names(metadata: dict[str, Any]) -> Iterator[str]:
    for key in ("filters", "codecs", "index_codecs"):
        for codec in metadata.get(key) or []:
            yield str(codec.get("id") or codec["name"]).removeprefix("numcodecs.")
            yield from _codec_names(codec.get("configuration") or {})
    if metadata.get("compressor"):
        yield metadata["compressor"]["id"]


def _side_file(key: str, read: Callable[[str], bytes], allowance: Allowance) -> dict[str, Tree]:
    try:
        return dict(json.loads(read(key)))
    except (ValueError, TypeError):
        allowance.warn(f"Its side file '{key}' cannot be read, and was left out.")
        return {}


def _nest(nodes: dict[str, Tree]) -> Tree:
    """The topmost node, with the others inside it. A zip may hold the group in a folder."""
    holder: dict[str, Tree] = {}
    for where, node in nodes.items():
        *parents, name = ["", *filter(None, where.split("/"))]
        group = holder
        for parent in parents:
            group = group.setdefault(parent, {})
        group[name] = node
    return holder[""]
