"""`Source`: one raw log or store, as it was found."""

from typing import NamedTuple

from rollstore.storage.catalog.ledger import location_of
from rollstore.summary import Status

# Content decides how a file is read. Its name only decides whether an unreadable one is a stray,
# and which files beside it are its own.
LOG_SUFFIXES = (".pkl", ".pickle", ".p", ".npz", ".npy", ".pt", ".pth", ".h5", ".hdf5", ".parquet")


class SidecarList(NamedTuple):
    """The videos, pictures and JSON files that belong to a log."""

    folder: str = ""
    stem: str = ""  # The log's name without its suffix.
    files: tuple[str, ...] = ()  # Below `folder`.
    size: int = 0
    mtime_ns: int = 0  # Of the newest.
    stamp: str = ""  # A hash of their names, sizes and times.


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
    sidecars: SidecarList = SidecarList()
    given: str = ""  # The folder that the user gave, if `root` is not that.
    alone: bool = False  # The run found only RLDS or Arrow files, so they are what it is for.

    @property
    def location(self) -> str:
        return location_of(self.root, self.path)

    @property
    def may_be_stray(self) -> bool:
        """Whether neither the user nor its suffix says that it is a log."""
        return not (self.named or self.path.lower().endswith(LOG_SUFFIXES))

    def digest(self, own: str) -> str:
        """Its digest in the ledger, given that of its own bytes."""
        return f"{own}+{self.sidecars.stamp}" if self.sidecars.stamp else own

    def has_sidecars_of(self, digest: str | None) -> bool:
        """Whether its sidecars are as they were when it had this digest."""
        return (digest or "").partition("+")[2] == self.sidecars.stamp
