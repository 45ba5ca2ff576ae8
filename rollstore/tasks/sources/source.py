"""`Source`: one raw log or store, as it was found."""

from typing import NamedTuple

from rollstore.storage.catalog.ledger import location_of
from rollstore.summary import Status


class SourceVerdict(NamedTuple):
    """Why a source is not to be opened in this run."""

    status: Status
    reason: str = ""


class Source(NamedTuple):
    """A file, or a folder that is one dataset. `path` lies below `root`, and is its name."""

    root: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    is_folder: bool = False
    named: bool = False  # The user asked for this very file, so it cannot be a stray.
    verdict: SourceVerdict | None = None
    is_store: bool = False

    @property
    def location(self) -> str:
        return location_of(self.root, self.path)
