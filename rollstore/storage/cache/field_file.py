"""One field's file in the cache, and the index that vouches for it.

The file holds parts end to end, and only ever grows. The index names the file and lists the parts
in it. It is replaced after their rows are on disk, so a half-built file is never trusted.
"""

import fcntl
import json
import mmap
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

import xxhash

from rollstore.storage.cache.folder import entry_of, mark_used

# Linux can keep what is written in aligned blocks of this size in huge pages, which makes random
# reads from a large file a sixth faster.
_HUGE_PAGE = 2 << 20
_SAMPLES, _SAMPLE_BYTES = 32, 512

Pieces = Iterable[bytes | memoryview]


@dataclass
class Index:
    file: str
    parts: dict[str, tuple[int, int, str]] = field(default_factory=dict)  # Start, stop, checksum.
    size: int = 0
    modified_ns: int = 0
    samples: str = ""  # The checksum of `parts`, and of a few small pieces from all over the file.
    newest: str = ""  # When the newest version that has added a part was created.


class FieldFile:
    """Reading needs no lock. Whatever changes the file needs the cache's."""

    def __init__(self, index_path: Path) -> None:
        self.index_path = index_path
        try:
            self.index = Index(**json.loads(index_path.read_bytes()))
            self.path.stat()
        except (OSError, ValueError, TypeError):
            self.start_afresh()

    @property
    def path(self) -> Path:
        return self.index_path.with_name(self.index.file)

    def start_afresh(self) -> None:
        """Switch to an empty file with a new name: another process may have the old one mapped."""
        self.index = Index(f"{uuid.uuid4().hex[:16]}{entry_of(self.index_path)}.bin")

    def is_intact(self, in_full: bool = False) -> bool:
        """Check some samples, and every byte if anything else has written to the file."""
        index = self.index
        if not index.parts:
            return True
        with self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < index.size or _sample(file, index) != index.samples:
                return False
            is_touched = status.st_mtime_ns != index.modified_ns
            to_read = index.parts.values() if in_full or is_touched else ()
            if not all(_is_whole(file, *part) for part in to_read):
                return False
        if is_touched:
            with suppress(OSError):  # So that a copied cache is read in full only once.
                os.utime(self.path, ns=(status.st_atime_ns, index.modified_ns))
        return True

    def map(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # It lasts as long as the map does.
            mapped = mmap.mmap(file.fileno(), self.index.size, access=mmap.ACCESS_READ)
        mark_used(self.index_path)
        return mapped

    def keep_only(self, parts: Iterable[str]) -> None:
        """Copy these parts to a new file, which is cheaper than decoding them again.

        One with damage between the samples is left out, or its copy would pass for whole.
        """
        old = self.index
        with self.path.open("rb") as file:
            whole = [part for part in parts if _is_whole(file, *old.parts[part])]
            self.start_afresh()
            self.index.newest = old.newest
            self.append({part: _read(file, *old.parts[part][:2]) for part in whole})

    def append(self, parts: Mapping[str, Pieces]) -> None:
        index = self.index
        if not index.parts:
            self._save_index()  # So that the next build takes the file over if this one dies.
        with self.path.open("a+b") as file:
            written, waiting = index.size, bytearray()
            file.truncate(written)  # What a failed build left.
            for part, pieces in parts.items():
                start, checksum = index.size, xxhash.xxh3_128()
                for piece in pieces:
                    waiting += piece
                    checksum.update(piece)
                    index.size = written + len(waiting)
                    aligned = len(waiting) - index.size % _HUGE_PAGE
                    if aligned > 0:
                        written += file.write(memoryview(waiting)[:aligned])
                        del waiting[:aligned]
                index.parts[part] = start, index.size, checksum.hexdigest()
            file.write(waiting)
            file.flush()
            os.fsync(file.fileno())
            index.samples = _sample(file, index)
            index.modified_ns = os.fstat(file.fileno()).st_mtime_ns
        self._save_index()

    def _save_index(self) -> None:
        draft = self.index_path.with_suffix(".tmp")
        draft.write_text(json.dumps(asdict(self.index)))
        draft.replace(self.index_path)


def _is_whole(file: IO[bytes], start: int, stop: int, checksum: str) -> bool:
    return _checksum(_read(file, start, stop)) == checksum


def _read(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    for at in range(start, stop, _HUGE_PAGE):
        yield os.pread(file.fileno(), min(_HUGE_PAGE, stop - at), at)


def _sample(file: IO[bytes], index: Index) -> str:
    length = min(_SAMPLE_BYTES, index.size)
    starts = sorted({(index.size - length) * i // (_SAMPLES - 1) for i in range(_SAMPLES)})
    pieces = (os.pread(file.fileno(), length, start) for start in starts)
    return _checksum([json.dumps(index.parts).encode(), *pieces])


def _checksum(pieces: Pieces) -> str:
    checksum = xxhash.xxh3_128()
    for piece in pieces:
        checksum.update(piece)
    return checksum.hexdigest()
