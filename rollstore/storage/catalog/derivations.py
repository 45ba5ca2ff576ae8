"""Which derivations a version has, and which episodes have had each of them."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rollstore.episode import NEXT, Bools
from rollstore.storage.manifest import Derivation

DERIVED = "derived."  # Begins the names of the public columns that say who has had a derivation.


def giver(derivations: Sequence[Derivation], field: str) -> int:
    """The number, from 1, of the last derivation that gives a field. 0 stands for the log."""
    names = {field, field.removeprefix(NEXT)}
    numbers = (n for n, each in enumerate(derivations, 1) if not names.isdisjoint(each.fields))
    return max(numbers, default=0)


def done_by_name(listed: Sequence[Derivation], derived: pa.ChunkedArray) -> dict[str, Bools]:
    """For each derivation, in order, which rows of a `derived` column have had it.

    `listed` are the manifest's. It lists none until one gives a field, so the column may name more.
    """
    encoded = derived.fill_null("{}").combine_chunks().dictionary_encode()
    distinct = [json.loads(text) for text in encoded.dictionary.to_pylist()]
    names = [*(each.name for each in listed), *(name for each in distinct for name in each)]
    indices = encoded.indices.to_numpy()
    return {
        name: np.array([name in each for each in distinct], bool)[indices]
        for name in dict.fromkeys(names)
    }
