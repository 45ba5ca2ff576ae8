"""A field of text, which stays in the host's memory whatever the placement."""

import numpy as np

from rollstore.episode import Values
from rollstore.loaders.gather.rows import Rows
from rollstore.progress import meter
from rollstore.storage.selection import Selection


class TextColumn:
    """Holds only the steps at which the text changes, which for an instruction are few."""

    memory = None

    def __init__(self, selection: Selection, name: str) -> None:
        self._firsts = np.cumsum(selection.lengths) - selection.lengths
        changes, texts, done = [], [], 0
        meter().begin(f"Loading '{name}'", int(selection.lengths.sum()))
        for block in selection.blocks(name):
            differs = (block[1:] != block[:-1]).any(axis=tuple(range(1, block.ndim)))
            rows = np.flatnonzero(np.append(True, differs))
            changes.append(done + rows)
            texts.append(block[rows])
            done += len(block)
            meter().advance(len(block))
        self._changes, self._texts = np.concatenate(changes), np.concatenate(texts)

    def read(self, rows: Rows) -> Values:
        points = rows.points()
        index = (self._firsts[points.episode] + points.steps).ravel()
        out = self._texts[self._changes.searchsorted(index, "right") - 1]
        out[points.blank] = ""
        return np.asarray(out.reshape(points.steps.shape + out.shape[1:]))
