"""Looking after a store: its health, its history, the episodes that it serves, and its space."""

from rollstore.upkeep.compaction import compact
from rollstore.upkeep.derivation import derive
from rollstore.upkeep.exclusion import exclude, restore
from rollstore.upkeep.garbage_collection import gc
from rollstore.upkeep.history import diff, rollback, tag, untag, versions
from rollstore.upkeep.labelling import label
from rollstore.upkeep.repairing import repair
from rollstore.upkeep.verification import verify

__all__ = [
    "compact",
    "derive",
    "diff",
    "exclude",
    "gc",
    "label",
    "repair",
    "restore",
    "rollback",
    "tag",
    "untag",
    "verify",
    "versions",
]
