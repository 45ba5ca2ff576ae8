"""Noticing fields that never change, such as a sensor that was not connected."""

from rollstore.episode import FLAGS, Episodes, Values
from rollstore.logs.arrays import is_text, slabs
from rollstore.logs.findings import Findings

_MAY_BE_CONSTANT = (*FLAGS, "alive", "agent_done")
_FEWEST_ROWS = 100  # Fewer can well be equal by chance.


class ConstantFields:
    """Finds the fields that have one value in all the episodes of a source."""

    def __init__(self) -> None:
        self._only_value: dict[str, Values | None] = {}  # None once the field has changed.
        self._rows = 0

    def watch(self, episodes: Episodes) -> None:
        """Take in some more of the source's episodes."""
        self._rows += int(episodes.lengths.sum())
        for name, values in episodes.data.items():
            if name in _MAY_BE_CONSTANT or is_text(values):
                continue
            first = self._only_value.setdefault(name, values[0].copy())
            if first is None:
                continue
            spans = (slice(-1, None), *slabs(values))  # The last row nearly always settles it.
            if first.shape != values.shape[1:] or any((values[s] != first).any() for s in spans):
                self._only_value[name] = None

    def report(self, findings: Findings) -> None:
        """Warn of each field that has not changed."""
        for name, value in self._only_value.items():
            if value is not None and self._rows >= _FEWEST_ROWS:
                findings.warn(f"'{name}' has the same value at every step.", "constant")
