"""The parts that a run can read while it commits: the store's, and those that it wrote itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollstore.episode import Signature
from rollstore.storage.parts.part import Part, PartInfo, downwards
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.snapshot import Snapshot


class RunParts:
    def __init__(self, base: Snapshot, head: Snapshot, written: list[PartInfo]) -> None:
        """`written` grows by the parts that are written from now on."""
        self._infos = {**base.parts, **head.parts, **{part.name: part for part in written}}
        self._head, self._written = head, written
        self._open: dict[str, Part] = {}

    def open(self, name: str) -> Part:
        if name not in self._open:
            info = self._infos[name]
            self._open[name] = Part(
                self._head.backend, info, self.open(info.base) if info.base else None
            )
        return self._open[name]

    def logged(self, name: str) -> Part:
        """The part with the values as the log gave them, which are all that a run compares."""
        return self.open(name).logged

    def signatures(self) -> dict[str, Signature]:
        """For each part, the signature of its logged values."""
        return {name: [*downwards(self._infos, name)][-1].signature for name in self._infos}

    def unlisted(self) -> list[PartInfo]:
        return [part for name, part in self._infos.items() if name not in self._head.parts]

    @contextmanager
    def writing(self) -> Iterator[EpisodeWriter]:
        with EpisodeWriter(self._head.backend) as writer:
            yield writer
        self._written += writer.parts
        self._infos.update({part.name: part for part in writer.parts})
