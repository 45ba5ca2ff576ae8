"""Applying the conditions of `Store.select` to a selection of episodes."""

import numbers
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.arguments import whole_number
from rollstore.episode import SPLITS, Bools, Ints
from rollstore.errors import UsageError, listing
from rollstore.randomness import bits, key_of
from rollstore.storage.catalog.digest_index import digest_bytes
from rollstore.storage.selection import Selection


class Choice(NamedTuple):
    """One call of `select`, in a form that can be repeated on a later version."""

    split: str | None
    among: Selection | None  # Episodes that were named one by one.
    where: pc.Expression | None
    fraction: float | None
    seed: int

    def rows(self, selection: Selection, episodes: Callable[[], pa.Table]) -> Ints:
        """The positions in `selection` of the episodes that meet every condition.

        `episodes` gives the public table, and is called only for a `where` expression.
        """
        chosen = np.ones(len(selection.ids), bool)
        if self.split is not None:
            if self.split not in SPLITS:
                raise UsageError(
                    f"There is no split {self.split!r}. The splits are {listing(SPLITS)}."
                )
            chosen &= pc.equal(selection.column("split"), self.split).to_numpy()
        if self.among is not None:
            chosen &= np.isin(selection.ids, self.among.ids)
        if self.where is not None:
            chosen &= np.isin(selection.ids, _matching_ids(episodes(), self.where))
        rows = np.flatnonzero(chosen)
        if self.fraction is None:
            return rows
        digests = selection.column("digest").take(rows)
        return rows[_seeded_fraction(digests, self.fraction, self.seed)]


def as_flags(where: Any, count: int) -> Bools:
    """Check that `where` is a boolean for each episode, and give it as an array."""
    if isinstance(where, pa.Array | pa.ChunkedArray) and where.type == pa.bool_():
        where = where.fill_null(False)
    flags = np.asarray(where)
    if flags.dtype != bool or flags.shape != (count,):
        raise UsageError(
            'where must be an expression such as pyarrow.compute.field("return") > 100, or '
            f"{count:,} booleans, one for each episode. It is {where!r:.80}."
        )
    return flags


def _matching_ids(episodes: pa.Table, where: pc.Expression) -> Ints:
    """The ids of the episodes that meet a condition. A null result does not match."""
    try:
        return np.asarray(episodes.filter(where)["id"].to_numpy())
    except (pa.ArrowException, TypeError) as error:
        cause = re.sub(r" in id: .*", "", str(error).splitlines()[0])
        raise UsageError(
            f"The condition {where} cannot be applied: {cause}. "
            f"The columns are {listing(episodes.column_names, 40)}."
        ) from None


def _seeded_fraction(digests: pa.ChunkedArray, fraction: float, seed: int) -> Ints:
    """The positions of a random fraction of some episodes, rounded to at least one.

    Episodes are ranked by a hash of their content. So a smaller fraction lies within a larger one,
    and the choice barely moves as a store grows.
    """
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) <= 1:
        raise UsageError(f"fraction must be above 0 and at most 1, not {fraction!r}.")
    key = key_of(whole_number("seed", seed, 0), "fraction")
    if not len(digests):
        return np.arange(0)
    words = np.frombuffer(digest_bytes(digests), "<u8").reshape(len(digests), -1)
    order = np.argsort(bits(key, words[:, 0]), kind="stable")
    return np.sort(order[: max(round(fraction * len(digests)), 1)])
