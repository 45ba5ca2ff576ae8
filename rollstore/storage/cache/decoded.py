"""Decoded copies of fields in the cache: one flat file for each, mapped by every process."""

import logging
import mmap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from rollstore.episode import Field, Ints, Values
from rollstore.errors import CacheFullError, StoreError
from rollstore.progress import meter
from rollstore.storage.cache.contents import Decoded
from rollstore.storage.cache.field_file import FieldFile, Pieces
from rollstore.storage.cache.folder import Cache
from rollstore.storage.parts.part import array_name
from rollstore.storage.snapshot import Snapshot

_LAYOUT = 2  # Releases that index their files differently share the folder, but no file.


class Mapped(NamedTuple):
    rows: Values  # Read-only.
    starts: Ints  # The row at which each part begins, and the one at which it has ended.
    stops: Ints


class Wanted(NamedTuple):
    """A field's steps or final values in some parts of a version, and the form to keep them in."""

    snapshot: Snapshot
    name: str
    final: bool
    parts: Sequence[str]
    contents: Decoded

    def bytes_in(self, parts: Sequence[str]) -> int:
        infos = (self.snapshot.parts[part] for part in parts)
        return self.contents.bytes_for(sum(i.episodes if self.final else i.rows for i in infos))

    def decode(self, part: str) -> Pieces:
        for rows in self.contents.rows_of(self.snapshot.part(part).array(self.name, self.final)):
            yield rows.data


def map_field(cache: Cache, wanted: Wanted) -> Mapped:
    """Map a field from the cache, decoding any parts that it lacks."""
    array = array_name(wanted.name, wanted.final)
    identity = f"{_LAYOUT} {wanted.snapshot.manifest.store_id} {array} {wanted.contents.name}"
    index_path = cache.folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.json"
    with suppress(OSError):  # A warm start does not wait for others' builds.
        file = FieldFile(index_path)
        if file.index.parts.keys() >= set(wanted.parts) and file.is_intact():
            if _is_mostly_dropped(file, wanted):
                with suppress(StoreError):  # A cache that is read-only serves as it is.
                    return _update_and_map(cache, index_path, wanted)
            return _mapped(file, wanted.parts, wanted.contents.row)
    return _update_and_map(cache, index_path, wanted)


def _update_and_map(cache: Cache, index_path: Path, wanted: Wanted) -> Mapped:
    with cache.writing():
        file = FieldFile(index_path)
        if not file.is_intact():
            logging.getLogger("rollstore").warning(
                "The copy of '%s' in %s was damaged, and is decoded again. The store is unharmed. "
                "`rollstore cache --verify` checks the other copies.",
                wanted.name,
                cache.root,
            )
            file.start_afresh()
        cache.settle(file.index_path, file.path)
        _add_missing(cache, file, wanted)
        cache.settle(file.index_path, file.path)
        return _mapped(file, wanted.parts, wanted.contents.row)


def remove_damaged(cache: Cache) -> tuple[int, int]:
    """Check every byte of every field's file. Gives the numbers checked and removed."""
    checked = damaged = 0
    for index_path in cache.folder.glob("*.json"):
        file = FieldFile(index_path)
        checked += bool(file.index.parts)
        with suppress(FileNotFoundError):  # Another process has just removed it.
            if not file.is_intact(in_full=True):
                with cache, cache.writing():
                    file.path.unlink()
                damaged += 1
    return checked, damaged


def _mapped(file: FieldFile, parts: Sequence[str], row: Field) -> Mapped:
    mapped = file.map()
    if row.row_bytes < mmap.PAGESIZE:  # Large rows gain little, and may not fit in RAM.
        with suppress(AttributeError, OSError):  # Only some builds of Linux have huge pages.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    rows = np.ndarray((file.index.size // row.row_bytes, *row.shape), row.dtype, mapped)
    starts, stops = np.array([file.index.parts[part][:2] for part in parts]).T // row.row_bytes
    return Mapped(rows, starts, stops)


def _live_bytes(file: FieldFile, wanted: Wanted) -> dict[str, int]:
    """The size of each part in the file that the store still has."""
    spans = file.index.parts.items()
    return {part: stop - start for part, (start, stop, _) in spans if part in wanted.snapshot.parts}


def _is_mostly_dropped(file: FieldFile, wanted: Wanted, added: int = 0) -> bool:
    """Whether most of the file, once it has `added` more bytes, is parts that the store dropped.

    A loader of an earlier version never finds so, because it cannot tell those from later ones.
    """
    kept = sum(_live_bytes(file, wanted).values())
    is_newest = wanted.snapshot.manifest.created >= file.index.newest
    return is_newest and file.index.size - kept > kept + added


def _add_missing(cache: Cache, file: FieldFile, wanted: Wanted) -> None:
    """Add the parts that the file lacks, and open no other.

    Once most of the file is parts that the store has dropped, the rest moves to a new one. So it
    stays within twice the store's parts, and copying costs no more than adding did.
    """
    index, parts = file.index, list(dict.fromkeys(wanted.parts))
    missing = [part for part in parts if part not in index.parts]
    needed = wanted.bytes_in(missing)
    is_mostly_dropped = _is_mostly_dropped(file, wanted, needed)
    if not missing and not is_mostly_dropped:
        return
    live = _live_bytes(file, wanted)
    kept = sum(live.values())
    purpose = f"Decoding '{wanted.name}'"
    try:
        cache.make_room(needed + (kept if is_mostly_dropped else 0), purpose, keep=file.path)
        if is_mostly_dropped:
            file.keep_only(live)
    except CacheFullError:
        unwanted = index.size + needed - wanted.bytes_in(parts)
        if unwanted <= 0:
            raise
        cache.make_room(max(needed - unwanted, 0), purpose, keep=file.path)
        file.start_afresh()
        cache.settle(file.index_path, file.path)
    missing = [part for part in parts if part not in file.index.parts]
    meter().begin(purpose, wanted.bytes_in(missing))
    file.index.newest = max(file.index.newest, wanted.snapshot.manifest.created)
    file.append({part: wanted.decode(part) for part in missing})
