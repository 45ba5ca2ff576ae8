"""How the episodes of a changed source relate to those that it held before."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rollstore.storage.parts.part import Place
from rollstore.tasks.committing.overlap import Stored, begins_with, ends_with

# A row of the catalog, or of the episodes found in a source.
Row = dict[str, Any]

# An episode that is known to have ended cannot grow. Some writers do flag where they stop saving.
_OPEN = ("unfinished", "unknown", "truncated")


class Lineage:
    """Hashes of first and last steps give the candidates, and their values decide."""

    def __init__(
        self, lost: Sequence[Row], last_id: int, stored: Callable[[Place], Stored]
    ) -> None:
        """`lost` are the episodes that the source held, and of which it has no exact copy now."""
        self._last_id, self._stored = last_id, stored
        self._by_first: dict[int, list[Row]] = defaultdict(list)
        self._by_last: dict[int, list[Row]] = defaultdict(list)
        for old in lost:
            self._by_first[old["first_step"]].append(old)
            self._by_last[old["last_step"]].append(old)

    def shorter_self(self, new: Row) -> Row | None:
        """The lost episode that this one continues, or has the very steps of. Given only once."""
        for old in self._by_first.get(new["first_step"], ()):
            same = (old["length"], old["last_step"]) == (new["length"], new["last_step"])
            open_end = old["ending"] == "unfinished" or (
                old["id"] == self._last_id and old["ending"] in _OPEN
            )
            if (same or open_end) and begins_with(self._values(new), self._values(old)):
                return self._claim(old)
        return None

    def wholes(self, new: Row) -> Iterator[Row]:
        """The lost episodes of which this one is only a piece."""
        if new["opens"]:  # A ring has overwritten its start.
            for old in self._by_last.get(new["last_step"], ()):
                if ends_with(self._values(old), self._values(new)):
                    yield old
        if new["ending"] == "unfinished":  # The file was put back to an earlier state.
            for old in self._by_first.get(new["first_step"], ()):
                if old["length"] > new["length"] and begins_with(
                    self._values(old), self._values(new)
                ):
                    yield old

    def _claim(self, old: Row) -> Row:
        self._by_first[old["first_step"]].remove(old)
        self._by_last[old["last_step"]].remove(old)
        return old

    def _values(self, row: Row) -> Stored:
        return self._stored(Place(*(row[name] for name in Place._fields)))
