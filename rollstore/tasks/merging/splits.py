"""Keeping a merged episode in its split, whatever the new store's fractions and salt."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import SPLITS
from rollstore.logs.findings import Findings
from rollstore.recipe import SplitSettings
from rollstore.storage.catalog.splits import label_splits, splits
from rollstore.storage.catalog.tables import with_column
from rollstore.units import counted

_MOST_TRIES = 10_000  # Enough to find a key for a split of 0.1%.


def with_splits(
    found: pa.Table,
    origins: pa.Table,
    own: SplitSettings,
    target: SplitSettings,
    findings: Findings,
) -> pa.Table:
    """The found rows in the splits of their origins, unless the source's `own` settings decide."""
    if own.fixed or own.group:
        if moved := _moved(label_splits(found, target), origins):
            findings.warn(
                f"The recipe's split.{'fixed' if own.fixed else 'group'} gives "
                f"{counted(moved, 'episode')} of it another split than in that store. To keep the "
                "splits, move the setting to a [[sources]] entry that matches only the logs."
            )
        return found
    is_set = (target.fractions, target.salt) != (SplitSettings().fractions, SplitSettings().salt)
    if is_set and (kept := _moved(label_splits(origins, target), origins)):
        findings.warn(
            f"The recipe's fractions and salt would move {counted(kept, 'episode')} of it, but a "
            "merge keeps splits. To split the merged store anew, ingest with another split.salt."
        )
    found = with_column(found, "split_key", _keys_that_agree(origins, target))
    return with_column(found, "split", origins["split"])


def _moved(rows: pa.Table, origins: pa.Table) -> int:
    return int(pc.not_equal(rows["split"], origins["split"]).to_numpy().sum())


def _keys_that_agree(rows: pa.Table, target: SplitSettings) -> pa.Array:
    """For each row, the first key from its own on that gives its split. A null fixes the split.

    Episodes that shared a key still do, so a later change of the salt moves them together.
    """
    keys, wanted = rows["split_key"].fill_null(0).to_numpy().copy(), rows["split"].to_numpy()
    absent = [split for split, share in zip(SPLITS, target.fractions, strict=True) if not share]
    is_fixed = rows["split_key"].is_null().to_numpy() | np.isin(wanted, absent)
    wrong = np.flatnonzero(~is_fixed)
    for _ in range(_MOST_TRIES):
        given = splits(keys[wrong].tolist(), target.fractions, target.salt)
        if not len(wrong := wrong[np.array(given, object) != wanted[wrong]]):
            break
        keys[wrong] += 1
    is_fixed[wrong] = True
    return pa.array(keys, mask=is_fixed)
