"""A page that shows what a store holds."""

from collections.abc import Iterable
from pathlib import Path

from rollstore.reporting.destination import destination, save
from rollstore.storage.backends import Location
from rollstore.storage.store import Store, as_store, selection_of

__all__ = ["report"]


def report(store: Store | Location, out: Location, *, ids: Iterable[int] | None = None) -> Path:
    """Write one HTML page about a store or a selection, and give its absolute path.

    It opens with the episodes that stand out, and shows those and any in `ids` up close.
    The page needs no network. It replaces an earlier report at `out`, and no other file.
    """
    from rollstore.reporting.page import render  # Matplotlib would slow every command's start.

    opened = as_store(store)
    snapshot = selection_of(opened).snapshot
    path = destination(out, snapshot.backend.location)
    with snapshot.lease():
        page = render(opened, () if ids is None else ids)
    save(page, path)
    return path
