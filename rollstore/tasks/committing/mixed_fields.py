"""Warning of a field that a merged store had derived, and that other episodes have as logged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Signature
from rollstore.errors import listing
from rollstore.storage.catalog.ledger import Ledger, held_ids
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.committing.catalog_update import CatalogUpdate
from rollstore.units import counted


def mixed_fields(
    head: Snapshot, ledger: Ledger, catalog: CatalogUpdate, signatures: Mapping[str, Signature]
) -> Iterator[str]:
    givers = defaultdict(list)
    for state, edits in ledger.edits():
        for field, name in edits.derived.items():
            givers[field, name].append(state)
    if not givers:
        return
    rows = catalog.next_episodes()
    rows = rows.filter(rows["excluded"].is_null())
    for (field, name), states in givers.items():
        if any(field in each.fields for each in head.manifest.derivations):
            continue  # This store derives it anew for every episode.
        parts = [p for p in rows["part"].unique().to_pylist() if field in signatures[p].fields]
        having = rows.filter(pc.is_in(rows["part"], pa.array(parts, pa.string())))
        others = having["source"].filter(~np.isin(having["id"].to_numpy(), held_ids(states)))
        if 0 < len(others) < len(having):
            yield (
                f"'{field}' is from the derivation '{name}' in the episodes of "
                f"{listing([state.path for state in states], 3)}, and not in "
                f"{counted(len(others), 'episode')} of {listing(others.unique().to_pylist(), 3)}. "
                "Batches will mix the two. Derive it in every source, or in this store."
            )
