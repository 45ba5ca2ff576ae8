"""The one way to write episodes into parts."""

from typing import Self

from rollstore.episode import Episodes
from rollstore.errors import StoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.parts.part import PartInfo, Place, part_key
from rollstore.storage.parts.part_writer import PartWriter

PART_BYTES = 1 << 30  # A part is closed at this size, before compression.


class EpisodeWriter:
    """A context manager that sends episodes to a part for their signature.

    When the block ends, `parts` lists what was written, all of it durable. If the block raises,
    all of it is removed. No reader sees a part until a commit lists it.
    """

    def __init__(self, backend: Backend) -> None:
        self.parts: list[PartInfo] = []
        self._backend = backend
        self._open: dict[str, PartWriter] = {}  # By signature.
        self._begun: list[str] = []

    def append(self, episodes: Episodes) -> list[Place]:
        signature = episodes.signature
        if signature.text not in self._open:
            self._open[signature.text] = PartWriter(self._backend, signature)
            self._begun.append(self._open[signature.text].name)
        writer = self._open[signature.text]
        try:
            places = writer.append(episodes)
            if writer.raw_bytes >= PART_BYTES:
                self.parts.append(self._open.pop(signature.text).close())
        except StoreError:
            raise
        except Exception as error:
            # Some fields have the rows and some do not, so no caller may take this for bad input
            # and go on with the same part.
            raise StoreError(
                f"Writing to {self._backend.location} failed with {error!r}. Nothing was "
                "committed. Run again, with fewer workers if memory ran out."
            ) from error
        return places

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None:
            self._discard()
            return
        try:
            self.parts += [writer.close() for writer in self._open.values()]
        except BaseException:
            self._discard()
            raise

    def _discard(self) -> None:
        for name in self._begun:
            self._backend.discard(part_key(name))
