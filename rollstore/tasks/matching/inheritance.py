"""What a piece gets from its recording and from those that it replaces."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rollstore.storage.catalog.overrides import joined_labels
from rollstore.storage.recordings.takes import Piece, SplitRule, Take
from rollstore.tasks.matching.matcher import Matcher
from rollstore.tasks.matching.pool import Arrival


class Inheritance:
    """A recording has one split and one exclusion. Labels, ids and caps follow the steps."""

    def __init__(self, matcher: Matcher, arrivals: Sequence[Arrival]) -> None:
        self._succession = succession = matcher.succession
        self._group_of = succession.recordings.of
        self.parents: dict[Piece, list[Piece]] = defaultdict(list)
        """For a piece that stays: the stored or labelled ones whose steps it has taken over."""
        self.leaving: set[Piece] = set()  # The stored pieces that others replace.
        self.dropped: list[Take] = []  # The stored takes that go, and that nothing replaces.
        self.unchanged: dict[Piece, Piece] = {}  # A new piece that is a leaving one over again.
        self._capped_steps: Counter[tuple[Piece, Take]] = Counter()
        found = [take for arrival in arrivals for take in matcher.found[arrival]]
        for take in matcher.stored:
            if take in succession.heirs or succession.outdated.get(take):
                self._pass_on(take)
        for take in found:
            if take in succession.heirs and any(piece.labels for piece in take.pieces):
                self._pass_on(take)
        self.capped = {p for (p, _), steps in self._capped_steps.items() if steps == p.length}
        """The new pieces whose steps a writer's cap has retired."""

        # Stored pieces that stay come first, and of those the oldest leads its recording.
        pieces = [(t in succession.heirs, piece) for t in matcher.stored for piece in t.pieces]
        pieces.sort(key=lambda pair: (pair[0] or pair[1].place is None, pair[1].id))
        self._stored: dict[int, list[Piece]] = defaultdict(list)
        for _, piece in pieces:
            self._stored[self._group_of(piece.recording)].append(piece)
        self._exclusions: dict[int, str] = {}
        for take in (*matcher.stored, *found):
            for piece in take.pieces:
                if piece.excluded is not None:
                    self._exclusions.setdefault(self._group_of(piece.recording), piece.excluded)
        self._forced = self._forced_rules(matcher, arrivals)
        self._first_new: dict[int, tuple[int, SplitRule]] = {}

    def of_new(self, piece: Piece, episode_id: int) -> dict[str, Any]:
        """The columns of a new piece's row. Pieces are asked for in the order of their ids."""
        group, parents = self._group_of(piece.recording), self.parents.get(piece, [])
        if stored := self._stored.get(group):
            recording = stored[0].recording
            # Release 0.1.0 may have put a recording in two splits, and neither of them moves.
            kin = [each for each in parents if each.recording == recording]
            rule = (kin or stored)[0].rule
        else:
            recording, rule = self._first_new.setdefault(group, (episode_id, piece.rule))
        rule = self._forced.get(group, rule)
        reasons = [self._exclusions.get(group), *(parent.excluded for parent in parents)]
        return {
            "recording": recording,
            "split_key": rule.key,
            "split": rule.split,
            "excluded": next((reason for reason in reasons if reason is not None), None),
            "labels": self.labels_of(piece),
        }

    def labels_of(self, piece: Piece) -> str | None:
        """Its own win over those of stored parents. Those that a source brings win over all."""
        parents = self.parents.get(piece)
        if not parents:
            return piece.labels
        stored = [parent.labels for parent in parents if parent.id is not None]
        found = [parent.labels for parent in parents if parent.id is None]
        return joined_labels([*stored, piece.labels, *found])

    def of_recordings(self) -> dict[int, dict[str, Any]]:
        """By their numbers, the stored recordings that change in all their rows."""
        changes: dict[int, dict[str, Any]] = {}
        for group, stored in self._stored.items():
            change: dict[str, Any] = {}
            numbers = {piece.recording for piece in stored}
            if len(numbers) > 1:
                change["recording"] = stored[0].recording
            is_excluded = any(piece.excluded is not None for piece in stored)
            if group in self._exclusions and (len(numbers) > 1 or not is_excluded):
                change["excluded"] = self._exclusions[group]
            if rule := self._forced.get(group):
                change |= {"split_key": rule.key, "split": rule.split}
            if change:
                changes |= dict.fromkeys(numbers, change)
        return changes

    def rule_of(self, piece: Piece) -> SplitRule:
        """The split of a found piece's recording, once the new pieces have been asked for."""
        group = self._group_of(piece.recording)
        if group in self._forced:
            return self._forced[group]
        if stored := self._stored.get(group):
            return stored[0].rule
        return self._first_new[group][1] if group in self._first_new else piece.rule

    def _pass_on(self, take: Take) -> None:
        succession = self._succession
        leaves = take.is_stored and take in succession.heirs
        if leaves and not any(succession.survivors(take)):
            self.dropped.append(take)
            return
        if leaves:
            self.leaving.update(take.pieces)
        heirs = [h for h in succession.survivors(take, also_outdated=True) if h.take is not take]
        for piece in take.pieces:
            may_stay = leaves
            for heir in heirs:
                start, stop = piece.start + heir.shift, piece.stop + heir.shift
                for child in heir.take.pieces_in(start, stop):
                    self.parents[child].append(piece)
                    if child.id is not None:
                        continue
                    if piece.capped:
                        shared = min(stop, child.stop) - max(start, child.start)
                        self._capped_steps[child, take] += shared
                    is_same = (child.digest, child.ending) == (piece.digest, piece.ending)
                    if may_stay and is_same and child.start == start:
                        may_stay = self.unchanged.setdefault(child, piece) is not piece

    def _forced_rules(self, matcher: Matcher, arrivals: Sequence[Arrival]) -> dict[int, SplitRule]:
        """A source whose split settings change decides anew for the recordings that it holds."""
        forced: dict[int, SplitRule] = {}
        for arrival in arrivals:
            if arrival.catch_up and arrival.catch_up.recipe.split != arrival.recipe.split:
                for piece in (p for take in matcher.found[arrival] for p in take.pieces):
                    group = self._group_of(piece.recording)
                    if arrival.previous or group not in self._stored:
                        forced.setdefault(group, piece.rule)
        return forced
