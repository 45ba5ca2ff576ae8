"""What the `retired` table keeps of an episode that leaves the store.

It keeps the recording, with its split, exclusion and labels, for any version that arrives later.
"""

import pyarrow as pa

from rollstore.storage.catalog.tables import TABLES, as_rows

_FORGOTTEN = ("part", "position", "offset", "derived")


def as_retired(episodes: pa.Table, capped: bool) -> pa.Table:
    """Only a `capped` episode keeps its digest. It must not come back, and the others may."""
    forgotten = _FORGOTTEN if capped else (*_FORGOTTEN, "digest")
    kept = (name for name in TABLES["retired"].names if name not in forgotten)
    return as_rows({name: episodes[name] for name in kept}, "retired")
