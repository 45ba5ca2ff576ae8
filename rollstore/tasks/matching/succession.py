"""What a run finds out about takes: which serves which, and which are one recording."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rollstore.episode import Edge
from rollstore.storage.recordings.groups import Groups
from rollstore.storage.recordings.takes import Take


class Heir(NamedTuple):
    """A take that stands in for another."""

    take: Take
    shift: int = 0  # Its step at which the other begins.
    exact: bool = True  # The other has all its values, so that its log could give it again.

    def followed_by(self, later: "Heir") -> "Heir":
        return Heir(later.take, self.shift + later.shift, self.exact and later.exact)


class Succession:
    def __init__(self) -> None:
        self.heirs: dict[Take, list[Heir]] = {}
        """The takes that will not be in the store, each with those that serve its steps instead."""
        self.outdated: dict[Take, list[Heir]] = defaultdict(list)
        """The takes that a source now gives in another way. They stay if another holds them."""
        self.recordings = Groups()
        self.stitched: list[Take] = []
        self._linked: set[int] = set()

    def server(self, take: Take) -> Heir:
        """The take that serves this one's first step: itself, unless it has an heir."""
        heir = Heir(take)
        while heirs := self.heirs.get(heir.take):
            heir = heir.followed_by(heirs[0])
        return heir

    def survivors(self, take: Take, also_outdated: bool = False) -> Iterator[Heir]:
        """All the takes that serve this one's steps, or with `also_outdated` that came of it."""
        if take not in self.heirs and take not in self.outdated:
            yield Heir(take)
            return
        waiting, seen = [Heir(take)], {take}
        while waiting:
            heir = waiting.pop()
            if heir.take not in self.heirs:
                yield heir
            later = self.heirs.get(heir.take, [])
            if also_outdated:
                later = later + self.outdated.get(heir.take, [])
            unseen = []
            for each in later:
                if each.take not in seen:
                    seen.add(each.take)
                    unseen.append(heir.followed_by(each))
            waiting += reversed(unseen)

    def serves(self, take: Take, heirs: list[Heir]) -> bool:
        """Whether a take stands in for any of these, which therefore cannot stand in for it."""
        return any(each.take is take for heir in heirs for each in self.survivors(heir.take))

    def has_outdated(self, take: Take, other: Take) -> bool:
        """Whether what serves a take is the newer version of what serves the other."""
        return self.serves(self.server(take).take, self.outdated.get(self.server(other).take, []))

    def recordings_of(self, take: Take) -> set[int]:
        """One, unless it is a log whose pieces each count as a recording."""
        return {self.recordings.of(piece.recording) for piece in take.pieces}

    def link(self, take: Take, other: Take, shift: int) -> None:
        """Note that two takes are one recording. `take` begins at step `shift` of `other`."""
        if not (take.edges | other.edges) & Edge.BY_PIECES:
            self.recordings.join(take.pieces[0].recording, other.pieces[0].recording)
            return
        # Each new piece joins one other, or two ways to cut a log would chain all its pieces.
        for piece in take.pieces:
            theirs = other.pieces_in(piece.start + shift, piece.stop + shift)
            if theirs and piece.id is None and piece.recording not in self._linked:
                self._linked.add(piece.recording)
                self.recordings.join(piece.recording, theirs[0].recording)
                if other.is_undivided_log:
                    break
