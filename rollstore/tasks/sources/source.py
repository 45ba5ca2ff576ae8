"""`Source`: one raw log, as it was found."""

from typing import NamedTuple

from rollstore.storage.catalog.ledger import location_of
from rollstore.summary import Status


class Source(NamedTuple):
    root: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    is_folder: bool = False
    named: bool = False  # The user asked for this very file, so it cannot be a stray.
    verdict: tuple[Status, str] | None = None  # Set if it is not to be opened, with the reason.

    @property
    def location(self) -> str:
        return location_of(self.root, self.path)
