"""Raw reinforcement-learning and robot logs in, training batches out."""

from importlib import import_module
from typing import TYPE_CHECKING

from rollstore.errors import DamagedStoreError, EpisodeError, IngestError, RollstoreError
from rollstore.old_pickles import register_old_modules as _register_old_modules
from rollstore.release import __version__ as __version__

if TYPE_CHECKING:
    from rollstore.auditing import audit
    from rollstore.collecting.writer import Writer, writer
    from rollstore.exporting import export
    from rollstore.logs.plugins import register_check, register_layout
    from rollstore.reporting import report
    from rollstore.storage.store import Store
    from rollstore.storage.store import open_store as open
    from rollstore.tasks.direct import ingest
    from rollstore.tasks.inspection import inspect

__all__ = [
    "DamagedStoreError",
    "EpisodeError",
    "IngestError",
    "RollstoreError",
    "Store",
    "Writer",
    "audit",
    "export",
    "ingest",
    "inspect",
    "open",
    "register_check",
    "register_layout",
    "report",
    "writer",
]

_register_old_modules()

# Imported on first use, so that a trainer never waits for the readers of logs.
_HOMES = {
    "Store": "storage.store.Store",
    "Writer": "collecting.writer.Writer",
    "audit": "auditing.audit",
    "export": "exporting.export",
    "ingest": "tasks.direct.ingest",
    "inspect": "tasks.inspection.inspect",
    "open": "storage.store.open_store",
    "register_check": "logs.plugins.register_check",
    "register_layout": "logs.plugins.register_layout",
    "report": "reporting.report",
    "writer": "collecting.writer.writer",
}

if not TYPE_CHECKING:  # A type checker would take any mistyped name for one of these.

    def __getattr__(name: str) -> object:
        if name in ("loaders", "upkeep"):
            return import_module(f"rollstore.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'rollstore' has no attribute {name!r}")
        module, _, attribute = _HOMES[name].rpartition(".")
        globals()[name] = getattr(import_module(f"rollstore.{module}"), attribute)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
