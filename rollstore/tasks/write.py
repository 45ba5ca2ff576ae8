"""Writing a batch's episodes to parts, each distinct episode once."""

from collections.abc import Sequence

import numpy as np

from rollstore.episode import Episodes
from rollstore.errors import StoreError
from rollstore.storage.catalog.tables import tuples
from rollstore.storage.parts.part import PartInfo, Place, part_key
from rollstore.storage.parts.writer import PART_BYTES, PartWriter
from rollstore.storage.snapshot import Snapshot


class EpisodeSink:
    """Routes episodes to a part for their signature, unless the store has their values already."""

    def __init__(self, base: Snapshot) -> None:
        self._base = base
        self._places: dict[bytes, Place] = {}
        self._open: dict[str, PartWriter] = {}
        self._closed: list[PartInfo] = []

    def add(self, episodes: Episodes, digests: Sequence[bytes]) -> list[Place]:
        for digest, *place in tuples(self._base.with_digests(digests), "digest", *Place._fields):
            self._places.setdefault(digest, Place(*place))
        firsts: dict[bytes, int] = {}
        for i, digest in enumerate(digests):
            if digest not in self._places:
                firsts.setdefault(digest, i)
        if firsts:
            new = np.zeros(len(episodes), bool)
            new[list(firsts.values())] = True
            self._places.update(zip(firsts, self._write(episodes.where(new)), strict=True))
        return [self._places[digest] for digest in digests]

    def close(self) -> list[PartInfo]:
        """The parts that were written, now durable."""
        for signature in list(self._open):
            self._close(signature)
        return self._closed

    def discard(self) -> None:
        for name in [w.name for w in self._open.values()] + [part.name for part in self._closed]:
            self._base.backend.discard(part_key(name))

    def _write(self, episodes: Episodes) -> list[Place]:
        signature = episodes.signature
        if signature.text not in self._open:
            self._open[signature.text] = PartWriter(self._base.backend, signature)
        try:
            places = self._open[signature.text].append(episodes)
            if self._open[signature.text].raw_bytes >= PART_BYTES:
                self._close(signature.text)
        except StoreError:
            raise
        except Exception as error:
            # Some fields have the rows and some do not, so no further source may use this part.
            raise StoreError(
                f"Writing to {self._base.backend.location} failed with {error!r}. Nothing was "
                "committed. Run again, with fewer workers if memory ran out."
            ) from error
        return places

    def _close(self, signature: str) -> None:
        self._closed.append(self._open[signature].close())
        del self._open[signature]
