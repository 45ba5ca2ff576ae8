"""Numbering a log's episodes as the files beside it do."""

import re
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import Floats
from rollstore.logs.arrays import Array, window
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings


class Episode(NamedTuple):
    """One episode of a log, which is number `place` of cut number `cut`."""

    cut: int
    place: int
    source_row: int
    length: int
    position: int  # Among all the log's episodes, those that are already quarantined too.
    total: int  # How many those are.
    label: int | None  # The number in its group's name, or its id.
    clock: Array | None

    def times(self) -> Floats | None:
        """When its steps were. Only floats are taken for seconds: whole numbers may count steps."""
        if self.clock is None or self.clock.dtype.kind != "f":
            return None
        times = self.clock[:].astype(np.float64).ravel()
        return times if len(times) == self.length > 1 and (np.diff(times) >= 0).all() else None


def episodes_of(cuts: list[Cut], findings: Findings) -> list[Episode]:
    rejected = [entry["start"] for entry in findings.quarantine]
    # An episode with no steps starts where the next does, and so comes before it.
    rows = np.sort(np.concatenate([rejected, *(cut.source_rows for cut in cuts)]))
    episodes = []
    for number, cut in enumerate(cuts):
        clock, labels = cut.fields.get(cut.clock or ""), _labels(cut, findings)
        spans = zip(
            cut.starts.tolist(), cut.lengths.tolist(), cut.source_rows.tolist(), strict=True
        )
        for i, (start, length, row) in enumerate(spans):
            position = int(rows.searchsorted(row, "right")) - 1
            own = None if clock is None else window(clock, start, start + length)
            episodes.append(Episode(number, i, row, length, position, len(rows), labels[i], own))
    return episodes


def numbered(episodes: list[Episode], numbers: Set[int | None]) -> list[int] | None:
    """The number that each episode has among files with these. None if that is in doubt.

    Episodes without numbers of their own are counted from 0 or from 1, whichever the files prove.
    """
    labels = [each.label for each in episodes if each.label is not None]
    if len(set(labels)) == len(episodes):
        return labels
    for first, proof in [(0, 0), (1, episodes[0].total)]:
        counted = set(range(first, first + episodes[0].total))
        if proof in numbers and (numbers <= counted or counted <= numbers):
            return [first + each.position for each in episodes]
    return None


def _labels(cut: Cut, findings: Findings) -> list[int | None]:
    key = str(findings.roles.get("episode_id", "group"))
    values: list[Any] = cut.meta.get(key, [None] * len(cut.starts))
    if key in cut.fields and "episode_id" in findings.roles:
        values = cut.fields[key][:][cut.starts].reshape(len(cut.starts), -1)[:, 0].tolist()
    matches = (re.fullmatch(r"\D*(\d{1,18})(\.0)?", str(value)) for value in values)
    return [int(match[1]) if match else None for match in matches]
