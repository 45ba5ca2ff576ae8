"""Noticing fields that never change, such as a sensor that was not connected."""

from rollstore.episode import FLAGS, Episodes, Values
from rollstore.logs.arrays import slabs
from rollstore.logs.findings import Findings

_EXPECTED = (*FLAGS, "alive", "agent_done")
_FEWEST_ROWS = 100  # Fewer can well be equal by chance.


class ConstantFields:
    """Watches all the episodes of one source."""

    def __init__(self) -> None:
        self._only_value: dict[str, Values | None] = {}
        self._rows = 0

    def watch(self, episodes: Episodes) -> None:
        self._rows += int(episodes.lengths.sum())
        for name, values in episodes.data.items():
            if name in _EXPECTED or values.dtype == object:
                continue
            first = self._only_value.setdefault(name, values[0].copy())
            spans = (slice(-1, None), *slabs(values))  # The last row nearly always settles it.
            if first is not None and (
                first.shape != values.shape[1:] or any((values[s] != first).any() for s in spans)
            ):
                self._only_value[name] = None

    def report(self, findings: Findings) -> None:
        for name, value in self._only_value.items():
            if value is not None and self._rows >= _FEWEST_ROWS:
                findings.warn(f"'{name}' has the same value at every step.", "constant")
