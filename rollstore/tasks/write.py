"""Writing a batch's episodes to parts, each distinct episode once."""

from collections.abc import Sequence

import numpy as np

from rollstore.episode import Episodes
from rollstore.storage.catalog.tables import places_of
from rollstore.storage.parts.part import Place
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.snapshot import Snapshot


class EpisodeSink:
    """Hands episodes to a writer, unless the store or this batch has their values already."""

    def __init__(self, base: Snapshot, writer: EpisodeWriter) -> None:
        self._base, self._writer = base, writer
        self._places: dict[bytes, Place] = {}

    def add(self, episodes: Episodes, digests: Sequence[bytes]) -> list[Place]:
        if stored := self._base.with_digests(digests):
            for digest, place in zip(stored["digest"].to_pylist(), places_of(stored), strict=True):
                self._places.setdefault(digest, self._base.logged(place))
        firsts: dict[bytes, int] = {}
        for i, digest in enumerate(digests):
            if digest not in self._places:
                firsts.setdefault(digest, i)
        if firsts:
            new = np.zeros(len(episodes), bool)
            new[list(firsts.values())] = True
            places = self._writer.append(episodes.where(new))
            self._places.update(zip(firsts, places, strict=True))
        return [self._places[digest] for digest in digests]
