"""Looking after a store: its history, the episodes that it serves, and the space that it takes."""

from rollstore.upkeep.collection import gc
from rollstore.upkeep.compaction import compact
from rollstore.upkeep.exclusion import exclude, restore
from rollstore.upkeep.history import diff, rollback, tag, untag, versions

__all__ = ["compact", "diff", "exclude", "gc", "restore", "rollback", "tag", "untag", "versions"]
