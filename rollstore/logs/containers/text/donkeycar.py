"""A Donkeycar tub: catalogs of JSON lines, and a manifest that lists the deleted records."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollstore.errors import SourceError, listing
from rollstore.logs.containers.text import json_files
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Tree, natural_key

_MANIFEST = "manifest.json"


def recognises(path: Path, head: bytes) -> bool:
    """Whether a file is one of a tub's catalogs, whose manifest applies even if it comes alone."""
    return path.suffix == ".catalog" and path.with_name(_MANIFEST).is_file()


def may_be_member(path: str) -> bool:
    return path.endswith((".catalog", f"/{_MANIFEST}"))


def member_names(names: Collection[str]) -> list[str]:
    """The manifest and the catalogs among a folder's names. Empty unless it is a tub."""
    catalogs = [n for n in names if n.endswith(".catalog") and n[0] != "." and "/" not in n]
    is_tub = catalogs and _MANIFEST in names
    return [_MANIFEST, *sorted(catalogs, key=natural_key)] if is_tub else []


def members(folder: Path) -> list[Path]:
    return [folder / name for name in member_names(os.listdir(folder))]


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    """The records. An episode ends with its session, and before deleted or missing records."""
    manifest, *catalogs = members(path) if path.is_dir() else [path.with_name(_MANIFEST), path]
    index = (_records(manifest, allowance) or [{}])[-1]
    records = [record for catalog in catalogs for record in _records(catalog, allowance)]
    try:
        deleted, absent = set(index["deleted_indexes"]), set(index["paths"])
        kept = [record for record in records if record["_index"] not in deleted]
        # This stays the same for as long as the records follow on from each other.
        runs = [(r.get("_session_id"), r["_index"] - row) for row, r in enumerate(kept)]
    except (KeyError, TypeError, AttributeError):
        raise SourceError(
            f"It is like a Donkeycar tub, but its {_MANIFEST} or its records are not as Donkeycar "
            "writes them. Move that file away to read each catalog alone."
        ) from None
    if absent := absent - set(os.listdir(manifest.parent)):
        allowance.warn(f"Its manifest lists {listing(sorted(map(str, absent)))}, which it lacks.")
    if len(kept) < len(records):
        allowance.warn(
            f"Its manifest marks {len(records) - len(kept):,} of its {len(records):,} records as "
            "deleted. They were left out, and episodes were cut there."
        )
    starts = (run != before for run, before in zip(runs, [None, *runs], strict=False))
    yield [record | {"episode_start": start} for record, start in zip(kept, starts, strict=True)]


def _records(path: Path, allowance: Allowance) -> list[Tree]:
    try:
        with json_files.open_tree(path, allowance) as tree:
            return tree if isinstance(tree, list) else [json_files.dotted(tree)]
    except SourceError as error:
        raise SourceError(f"Its file '{path.name}' cannot be read. {error}") from error
