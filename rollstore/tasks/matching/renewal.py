"""Renewing an episode's ending and per-episode values from the sources that give it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollstore.episode import Ints
from rollstore.storage.catalog.overrides import with_overrides
from rollstore.storage.catalog.row_edits import differs
from rollstore.storage.catalog.tables import META
from rollstore.tasks.matching.pool import Pool


class Rank(IntEnum):
    """Who has the say on an episode's values. Those further down only fill in what is missing."""

    CHANGED = 0  # A source that gave it before, and has changed since.
    REREAD = 1  # The source that its values are from, under a new recipe.
    ROW = 2  # Its row, as it is.
    OTHER = 3


class Votes(NamedTuple):
    """Row `voters[i]` of the pool has values for the episode in row `targets[i]`."""

    targets: Ints
    voters: Ints
    ranks: Ints


def renewed(pool: Pool, rows: pa.Table, votes: Votes) -> tuple[Ints, pa.Table]:
    """The voters that change a row, and for each the id and the new values of that row.

    `rows` are those of the pool, with the ids and labels that they are to have.
    """
    order = np.lexsort((votes.ranks, votes.targets))
    targets, voters = votes.targets[order], votes.voters[order]
    voted_on, firsts = np.unique(targets, return_index=True)
    best = voters[firsts]
    values = rows.select(["id", "labels", "derived"]).take(voted_on)
    for name in pool.meta_names:
        has_value = pool.has_meta(name)[voters]
        filled, winners = np.unique(targets[has_value], return_index=True)
        chosen = np.full(len(voted_on), -1)
        chosen[voted_on.searchsorted(filled)] = voters[has_value][winners]
        values = values.append_column(name, pool.meta(name, chosen))
    values = with_overrides(values)

    # An ending must agree with the stored flags, so it only comes from a row with the same digest.
    same = ~differs(rows["digest"].take(best), rows["digest"].take(voted_on))
    endings = rows["ending"].take(np.where(same, best, voted_on))
    changed = differs(endings, rows["ending"].take(voted_on))
    for name in {*pool.meta_names, *(n for n in values.column_names if n.startswith(META))}:
        if name not in values.column_names:
            values = values.append_column(name, pa.nulls(len(values)))
        changed |= differs(values[name], pool.meta(name, voted_on))
    values = values.drop_columns(["labels", "derived"]).append_column("ending", endings)
    for name in ("source", "source_row"):
        values = values.append_column(name, rows[name].take(best))
    return best[changed], values.filter(changed)
