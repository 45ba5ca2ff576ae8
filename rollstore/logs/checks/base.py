"""What a check on episodes takes and gives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollstore.episode import Episodes, Ints
from rollstore.recipe import Recipe


class CheckInput(NamedTuple):
    """Some whole episodes to check, with how each of them ended."""

    episodes: Episodes
    endings: NDArray[np.str_]
    clock: str | None  # The field that holds time stamps.
    recipe: Recipe


class Failure(NamedTuple):
    """One episode that fails a check, and the words to report it with."""

    episode: int  # Its position in `CheckInput.episodes`.
    field: str | None
    expected: str
    found: str
    warning: str | None = None  # What to say if the check only warns.


def first_rows(episodes: Episodes, rows: Ints) -> Iterator[tuple[int, int, int]]:
    """For each episode with one of these rows: its position, the first such row, and its step."""
    if not len(rows):
        return iter(())
    owners, firsts = np.unique(episodes.starts.searchsorted(rows, "right") - 1, return_index=True)
    steps = rows[firsts] - episodes.starts[owners]
    return zip(owners.tolist(), rows[firsts].tolist(), steps.tolist(), strict=True)
