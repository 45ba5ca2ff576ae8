"""The one way to write episodes into parts."""

from collections.abc import Mapping
from typing import Self

from rollstore.episode import Episodes
from rollstore.errors import StoreError
from rollstore.storage.backends.base import Backend
from rollstore.storage.parts.part import PartInfo, Place, part_key
from rollstore.storage.parts.part_writer import PartWriter

PART_BYTES = 1 << 30  # A part is closed at this size, before compression.

# The signature of each part of a stack, with its derivation's number. The logged part's is 0.
_Kind = tuple[tuple[int, str], ...]


class EpisodeWriter:
    """A context manager that sends episodes to a part for their signature.

    When the block ends, `parts` lists what was written, all of it durable. If the block raises,
    all of it is removed. No reader sees a part until a commit lists it.
    """

    def __init__(self, backend: Backend) -> None:
        self.parts: list[PartInfo] = []
        self._backend = backend
        self._open: dict[_Kind, list[PartWriter]] = {}
        self._begun: list[str] = []

    def append(
        self, episodes: Episodes, layers: Mapping[int, Episodes] | None = None
    ) -> list[Place]:
        """Write logged values, and over them any `layers`, which go by their derivations' numbers.

        The places that are returned are in the top layer.
        """
        stack = {0: episodes, **dict(sorted((layers or {}).items()))}
        kind = tuple((number, each.signature.text) for number, each in stack.items())
        if kind not in self._open:
            self._open[kind] = [PartWriter(self._backend, e.signature) for e in stack.values()]
            self._begun += [writer.name for writer in self._open[kind]]
        writers = self._open[kind]
        try:
            for writer, each in zip(writers, stack.values(), strict=True):
                places = writer.append(each)
            if sum(writer.raw_bytes for writer in writers) >= PART_BYTES:
                self._close(kind)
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
            for each in list(self._open):
                self._close(each)
        except BaseException:
            self._discard()
            raise

    def _close(self, kind: _Kind) -> None:
        stack: list[PartInfo] = []
        for (number, _), writer in zip(kind, self._open.pop(kind), strict=True):
            info = writer.close()
            stack.append(info.laid_over(stack[-1].name, stack, number) if stack else info)
        self.parts += stack

    def _discard(self) -> None:
        for name in self._begun:
            self._backend.discard(part_key(name))
