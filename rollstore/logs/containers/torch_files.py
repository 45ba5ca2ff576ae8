"""Files from `torch.save`, in the zip and the legacy format. Reading them needs no torch."""

import io
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from rollstore.errors import SourceError
from rollstore.logs.containers import zip_archives
from rollstore.logs.containers.pickle.load import (
    LEGACY_MAGIC,
    Buffer,
    load_legacy_torch,
    load_pickle,
)
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Tree

# The legacy format starts like a plain pickle: of one number, in any protocol.
_LEGACY_HEADS = tuple(pickle.dumps(LEGACY_MAGIC, protocol) for protocol in range(6))


def recognises(path: Path, head: bytes) -> bool:
    if head.startswith(_LEGACY_HEADS):
        return True
    return any(map(_is_root, zip_archives.member_names(path, head)))


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    with path.open("rb") as file:
        mapped = zip_archives.map_file(file)
        if bytes(mapped[:4]) not in zip_archives.MAGIC:
            tree = load_legacy_torch(file, mapped)
        else:
            with zip_archives.refusing_zip("The torch file"):
                tree = _load_zip(zipfile.ZipFile(file), mapped, allowance)
    yield tree


def _is_root(name: str) -> bool:
    return name.partition("/")[2] == "data.pkl"


def _load_zip(archive: zipfile.ZipFile, mapped: memoryview, allowance: Allowance) -> Tree:
    names = archive.namelist()
    folder = next(filter(_is_root, names)).removesuffix("data.pkl")
    allowance.check_size(sum(info.file_size for info in archive.infolist()))
    if f"{folder}constants.pkl" in names:
        raise SourceError("It is a TorchScript model, with weights and no episodes. Leave it out.")

    @cache
    def member(name: str) -> Buffer:
        info = archive.getinfo(folder + name)
        if info.compress_type != zipfile.ZIP_STORED:
            return archive.read(info)
        has_crc = info.CRC != 0  # Torch can leave it out.
        return zip_archives.stored_bytes(mapped, info, has_crc=has_crc)

    if f"{folder}byteorder" in names and bytes(member("byteorder")) != b"little":
        raise SourceError(
            "It was saved on a big-endian machine. Load and save it again on this one."
        )
    data = member("data.pkl")
    return load_pickle(io.BytesIO(data), len(data), lambda key: member(f"data/{key}"))
