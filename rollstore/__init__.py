"""Raw reinforcement-learning and robot logs in, training batches out."""

from rollstore.errors import DamagedStoreError, EpisodeError, IngestError, RollstoreError
from rollstore.storage.store import Store
from rollstore.storage.store import open_store as open
from rollstore.tasks.direct import ingest
from rollstore.tasks.inspection import inspect
from rollstore.tasks.live.writer import Writer, writer
from rollstore.tasks.plugins import register_check, register_layout

__all__ = [
    "DamagedStoreError",
    "EpisodeError",
    "IngestError",
    "RollstoreError",
    "Store",
    "Writer",
    "ingest",
    "inspect",
    "open",
    "register_check",
    "register_layout",
    "writer",
]
