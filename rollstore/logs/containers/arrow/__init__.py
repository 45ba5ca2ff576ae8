"""Arrow IPC: a file (Feather) or a stream, a folder of parts, or a Hugging Face dataset."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from rollstore.errors import SourceError, listing
from rollstore.logs.containers.arrow.sizes import FILE_MAGIC, decompressed_size
from rollstore.logs.containers.parquet import read_shards
from rollstore.logs.containers.parquet.columns import refusing_arrow, table_columns
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import AGAIN, Tree, natural_key, refusing

_STATE = "state.json"  # It lists a dataset's files. Others beside them are caches.
_SPLITS = "dataset_dict.json"  # It lies beside a folder for each split.
HUGGING_FACE_MARKS = (_STATE, "dataset_info.json")
_OWN_SUFFIXES = (".arrow", ".json", ".md")
_MESSAGE_MARK = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE_MARK + bytes(4)
_PART = re.compile(r"part-\d+\.(arrow|feather)")  # As `pyarrow.dataset` names them.


def recognises(path: Path, head: bytes) -> bool:
    if not head.startswith(_MESSAGE_MARK):
        return head.startswith(FILE_MAGIC)
    try:  # A stream has no magic but that mark, with which any binary file might begin.
        read_schema(path)
    except (pa.ArrowException, OSError):
        return path.suffix in (".arrow", ".arrows")
    return True


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(name))


def parts(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(filter(is_part, os.listdir(folder)), key=natural_key)]


def is_hugging_face(folder: Path) -> bool:
    return all((folder / mark).is_file() for mark in HUGGING_FACE_MARKS)


def members(folder: Path) -> list[Path]:
    if is_hugging_face(folder):
        return [folder / _STATE, *sorted(folder.glob("*.arrow"))]
    return parts(folder)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    if not path.is_dir():
        yield _read_file(path, allowance)
    elif is_hugging_face(path):
        inside = sorted(each for each in path.iterdir() if each.name[0] != ".")
        if others := [each.name for each in inside if each.suffix not in _OWN_SUFFIXES]:
            allowance.warn(
                f"It is a Hugging Face dataset, so {listing(others)} in it was not read. "
                "Move any other logs out of it."
            )
        split = {"split": path.name} if path.with_name(_SPLITS).is_file() else {}
        yield split | _read_files(_listed_files(path), "The Hugging Face dataset", allowance)
    else:
        yield read_shards(path, parts(path), allowance, _read_file)


def read_schema(path: Path) -> pa.Schema:
    data = _mapped(path)
    return (pa.ipc.open_file if _is_file(data) else pa.ipc.open_stream)(data).schema


def _listed_files(folder: Path) -> list[Path]:
    with refusing(f"The Hugging Face dataset's {_STATE}", ValueError, LookupError, TypeError):
        state = json.loads((folder / _STATE).read_bytes())
        names = [each["filename"] for each in state["_data_files"]]
    present = os.listdir(folder)
    if absent := [name for name in names if name not in present]:
        raise SourceError(f"It is a Hugging Face dataset without its file '{absent[0]}'. {AGAIN}")
    return [folder / name for name in names]


def _read_file(path: Path, allowance: Allowance) -> dict[str, Tree]:
    return _read_files([path], f"The Arrow file '{path.name}'", allowance)


def _read_files(files: list[Path], subject: str, allowance: Allowance) -> dict[str, Tree]:
    """The columns of files that are consecutive rows of one table."""
    tables, size = [], 0
    for path in files:
        with refusing_arrow(f"The Arrow file '{path.name}'"):
            data = _mapped(path)
            size += decompressed_size(data)
            allowance.check_size(size)
            table = pa.ipc.open_file(data).read_all() if _is_file(data) else _read_stream(data)
            table.validate(full=True)
        if not _is_file(data) and data[-len(_END_OF_STREAM) :] != _END_OF_STREAM:
            allowance.warn(f"The Arrow stream '{path.name}' has no end, and may lack rows. {AGAIN}")
        tables.append(table)
    with refusing_arrow(subject):
        return table_columns(pa.concat_tables(tables), subject, allowance) if tables else {}


def _read_stream(data: pa.Buffer) -> pa.Table:
    source = pa.BufferReader(data)
    table = pa.ipc.open_stream(source).read_all()
    if source.tell() < len(data):
        raise SourceError("More data follows its Arrow stream. Give each stream a file of its own.")
    return table


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def _is_file(data: pa.Buffer) -> bool:
    return bool(data[: len(FILE_MAGIC)] == FILE_MAGIC)
