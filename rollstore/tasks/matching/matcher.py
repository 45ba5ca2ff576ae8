"""Going through a run's sources in order, to find the take that serves each of theirs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Edge, Ints, Values
from rollstore.storage.catalog.ledger import from_runs
from rollstore.storage.recordings.overlaps import STORED, Overlap
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.candidates import Candidates, SeenTakes
from rollstore.tasks.matching.comparing import Claim, Verdict, compare
from rollstore.tasks.matching.evidence import Evidence
from rollstore.tasks.matching.pool import Arrival, Pool
from rollstore.tasks.matching.stitching import stitch
from rollstore.tasks.matching.succession import Heir, Succession


class Conflict(NamedTuple):
    """Two versions of a recording that differ in these fields."""

    take: Take
    other: Take
    fields: frozenset[str]


class Matcher:
    """Only takes that have to do with another become objects. All the others are simply new."""

    def __init__(self, pool: Pool, reader: StepReader) -> None:
        self.succession = Succession()
        self.kept_both: list[Conflict] = []
        self.given_up: list[Conflict] = []  # `other` serves `take`, without its values for these.
        self.renewing: set[Take] = set()  # Found takes that their source has given before.
        self._pool, self._reader = pool, reader
        self._evidence = Evidence(pool, reader)
        numbers = self._involved()
        takes = pool.table.objects(numbers)
        self.by_number = dict(zip(numbers.tolist(), takes, strict=True))
        bounds = numbers.searchsorted(pool.take_bounds).tolist()
        self.stored = takes[: bounds[0]]
        self.found = {a: takes[bounds[i] : bounds[i + 1]] for i, a in enumerate(pool.arrivals)}
        self._seen = SeenTakes(self.stored)
        self._stale: set[Take] = set()  # Only the recipe that is being replaced gives these.
        self._corrected: set[Take] = set()  # Their sources now give other values for their steps.
        self._taken: set[Take] = set()  # By sources that keep their duplicates.
        self._in_longer: set[Take] = set()  # Known to be only a part of their recordings.

    def match(self, arrivals: Sequence[Arrival]) -> None:
        """Match what each source holds. Under a new recipe, the old one shows that first."""
        for arrival in arrivals:
            first = arrival.catch_up or arrival
            self._admit(self.found[first], self._candidates(first, self._own_takes(first)))
        before = {each: self.found[each.catch_up] for each in arrivals if each.catch_up}
        held = {take: self.succession.server(take) for takes in before.values() for take in takes}
        self._stale = {server.take for server in held.values() if server.exact}
        if before:  # What a source has just given up must not serve its new reading either.
            self._stale.update(self.succession.outdated)
        self._taken -= self._stale
        again = {(take.digests, take.ending) for each in before for take in self.found[each]}
        self._stale = {take for take in self._stale if (take.digests, take.ending) not in again}
        for arrival, takes in before.items():
            self._admit_again(arrival, takes, held)

    def settle(self, arrivals: Sequence[Arrival], given_elsewhere: set[Take]) -> None:
        """Let the outdated takes go, but for those that some source still gives."""
        succession = self.succession
        if not succession.outdated:
            return
        servers = (succession.server(take) for a in arrivals for take in self.found[a])
        given = {server.take for server in servers if server.exact}
        staying = []
        for take, heirs in succession.outdated.items():
            if take in succession.heirs:
                succession.heirs[take] = succession.heirs[take] + heirs
            elif take in given or take in given_elsewhere or succession.serves(take, heirs):
                staying.append(take)
            else:
                succession.heirs[take] = heirs
        self._stale = set()
        candidates = self._candidates(arrivals[0], {})
        for take in staying:
            for heir in () if candidates.keeps_duplicates else succession.outdated[take]:
                self._merge(heir.take, take, -heir.shift, candidates)

    def lost_values(self, take: Take) -> bool:
        """Whether a take gives way to one that disagrees with it, by another source's word."""
        while take not in self._corrected and (heirs := self.succession.heirs.get(take)):
            take = heirs[0].take
        return take in self._corrected and take in self.succession.heirs

    def _involved(self) -> Ints:
        pool, table = self._pool, self._pool.table
        read_twice = [i for i, each in enumerate(pool.arrivals) if each.catch_up]
        read_twice += range(len(read_twice))  # The catch-ups come first.
        involved = _repeats(table.hashes) | _repeats(table.recordings) | (table.counts > 1)
        involved |= np.isin(pool.origins, [STORED, *read_twice])
        involved |= np.isin(table.hashes, np.fromiter(self._evidence.overlaps, np.uint64))
        return np.flatnonzero(involved)

    def _own_takes(self, arrival: Arrival) -> dict[Take, Claim]:
        """The takes that a source holds, in its order, and then those that it once held."""
        if (previous := arrival.previous) is None:
            return {}
        own = dict.fromkeys(self._takes_with(from_runs(previous.episodes)), Claim.WHOLLY)
        own.update(dict.fromkeys(self._takes_with(np.array(previous.partial)), Claim.PARTLY))
        for take in self._takes_with(self._pool.ever_held(arrival)):
            own.setdefault(take, Claim.FORMERLY)
        return own

    def _takes_with(self, ids: Ints) -> list[Take]:
        return [self.by_number[n] for n in self._pool.takes_with(ids).tolist() if n >= 0]

    def _candidates(self, arrival: Arrival, own: dict[Take, Claim]) -> Candidates:
        return Candidates(self.succession, arrival.recipe, own, self._seen, self._taken)

    def _admit(self, found: list[Take], candidates: Candidates) -> None:
        """Match a source's takes: with equal ones, then with those of equal steps, then in part."""
        heirs = self.succession.heirs
        copies = {take: self._match_copy(take, candidates, own=True) for take in found}
        changed = [take for take, copy in copies.items() if not candidates.is_current(copy)]
        unsettled = []
        for take in changed:
            if copies[take] is None:
                self._match_copy(take, candidates, own=False)
            alike = candidates.own_with_same_return(take)
            for earlier in alike:
                self._merge(take, earlier, 0, candidates, only_replace=take in heirs)
            if not any(map(candidates.is_current, alike)):
                unsettled.append(take)
        # These come second, or a take would replace the earlier self of a later repeat of it.
        for take in unsettled:
            for earlier in candidates.own_with_same_steps(take):
                self._merge(take, earlier, 0, candidates, only_replace=take in heirs)
        for take in changed:
            if take not in heirs:
                self._match_same_steps(take, candidates)
        # New takes come first: they are the likelier ones to have grown from a lost take.
        for take in sorted(changed, key=heirs.__contains__):
            self._match_overlaps(take, candidates)
        repeats = Counter(take.hash for take in found)
        for take in changed:
            if twin := self._twin(take, candidates, is_repeated=repeats[take.hash] > 1):
                self.succession.link(take, twin, 0)
            if take not in heirs or not heirs[take][0].exact:
                self._seen.add(take)

    def _twin(self, take: Take, candidates: Candidates, is_repeated: bool) -> Take | None:
        """A take that is one recording with this for having the same steps, served by it or not.

        An open take may go on in any way, so it could unite its twin with a different episode. It
        has one only if nothing shows that: a longer take, or a repeat of it in its own source.
        """
        if self._is_part(take):
            return None
        if not take.is_open:
            wholes = self._seen.whole_by_hash.get(take.hash, ())
            if twin := next((each for each in wholes if not self._is_part(each)), None):
                return twin
        if is_repeated:
            return None
        for other in candidates.first_with_steps(take):
            if not (self._is_part(other) or self._may_be_longer(take, other)):
                verdict, _ = compare(self._reader, take, other, 0, Claim.NONE)
                if verdict is not Verdict.UNRELATED:
                    return other
        return None

    def _is_part(self, take: Take) -> bool:
        return take in self._in_longer or self.succession.server(take).take.length > take.length

    def _may_be_longer(self, take: Take, other: Take) -> bool:
        """Whether one of two takes with the same steps is whole, and the other may not be."""
        is_mixed = take.hash == other.hash and take.is_open != other.is_open
        return is_mixed and self._evidence.fits_a_longer_take(take)

    def _link(self, take: Take, other: Take, shift: int) -> None:
        self.succession.link(take, other, shift)
        if take.length != other.length:
            self._in_longer.add(take if take.length < other.length else other)

    def _admit_again(self, arrival: Arrival, before: list[Take], held: dict[Take, Heir]) -> None:
        """Match what a new recipe makes of a source. Its rows tell which takes that replaces."""
        succession, found = self.succession, self.found[arrival]
        if arrival.pairs is None:
            pairs = list(_on_same_rows(found, before))
        else:
            pairs = [(found[new], before[old], shift) for new, old, shift in arrival.pairs]
        renewed = {new for new, old, _ in pairs if held[old].exact}
        for new, old, shift in pairs:
            if new not in renewed:  # It is still only a piece of something else.
                succession.heirs.setdefault(new, [Heir(old, shift, exact=False)])
        wholly = [held[old].take for old in before if held[old].exact]
        # The old recipe may have rejected the later version of an episode that the source has held.
        met = set().union(*map(succession.recordings_of, before))
        own = self._own_takes(arrival)
        own = {take: own[take] for take in own if met.isdisjoint(succession.recordings_of(take))}
        if arrival.recipe.duplicates == "keep":
            own = dict.fromkeys(wholly, Claim.NONE) | own
        candidates = self._candidates(arrival, own)
        self._admit([take for take in found if take not in succession.heirs], candidates)

        for take in wholly:
            succession.outdated.setdefault(take, [])
        linked = set()
        for new, old, shift in pairs:
            server = held[old]
            if server.exact and succession.server(new).take is not server.take:
                succession.outdated[server.take].append(Heir(new, -shift, exact=False))
            if not (old.is_undivided_log and old in linked):
                succession.link(new, server.take, shift + server.shift)
                linked.add(old)

    def _match_copy(self, take: Take, candidates: Candidates, own: bool) -> Take | None:
        """The nth repeat in a source is the nth copy in the store, if there are that many."""
        copy = candidates.copy_of(take, own)
        if copy is None:
            return None
        # What the source or the old recipe gave stays only if it is given again just as it was.
        server = self.succession.server(copy)
        is_stale = server.take in self._stale
        if not server.exact and (is_stale or (not own and candidates.is_current(server.take))):
            return None
        if is_stale and copy.ending != take.ending:  # As from `done` to `terminated`.
            return None
        self.succession.heirs[take] = [Heir(copy)]
        self.succession.link(take, copy, 0)
        candidates.claim(take, copy)
        if own:
            self.renewing.add(take)
        return copy

    def _match_same_steps(self, take: Take, candidates: Candidates) -> None:
        if take.hash not in self._seen.by_hash or candidates.keeps_duplicates:
            return
        for other in candidates.with_same_steps(take, self._stale):
            if self._merge(take, other, 0, candidates):
                return

    def _match_overlaps(self, take: Take, candidates: Candidates) -> None:
        """Merge a take with those that it overlaps: the source's own, and then any others.

        A take that is served already has met the others before, and can only replace its own.
        """
        overlaps = self._evidence.overlaps.get(take.hash, ())
        is_new = take not in self.succession.heirs
        if not is_new and candidates.is_current(self.succession.server(take).take):
            return
        for own in (True, False) if is_new else (True,):
            for overlap in overlaps:
                for other, shift in self._overlapping(take, overlap, candidates, own):
                    if candidates.keeps_duplicates and not own:
                        self._link(take, other, shift)
                    elif verdict := self._merge(take, other, shift, candidates, not is_new):
                        if verdict is Verdict.WITHIN:
                            return
                        break

    def _overlapping(
        self, take: Take, overlap: Overlap, candidates: Candidates, own: bool
    ) -> Iterator[tuple[Take, int]]:
        """The takes that are one recording with this, and the step of each at which it begins."""
        is_piece = overlap.piece == take.hash
        for other in candidates.with_hash(overlap.host if is_piece else overlap.piece, take, own):
            if self.succession.has_outdated(take, other):
                continue
            piece, host = (take, other) if is_piece else (other, take)
            if self._evidence.supports(overlap, piece, host, same_source=own):
                yield other, overlap.shift if is_piece else -overlap.shift

    def _merge(
        self,
        found: Take,
        met: Take,
        shift: int,
        candidates: Candidates,
        only_replace: bool = False,
    ) -> Verdict | None:
        """Compare the takes that serve these two, and act on it. None if both stay as they are."""
        succession = self.succession
        ours, theirs = succession.server(found), succession.server(met)
        take, other, shift = ours.take, theirs.take, shift + theirs.shift - ours.shift
        if take is other:
            return Verdict.SAME
        if any(each in self._stale or each in succession.heirs for each in (take, other)):
            return None
        if _is_outrun(ours, found, other.length - shift) or _is_outrun(
            theirs, met, take.length + shift
        ):
            return None
        claim = candidates.own.get(met, Claim.NONE)
        if claim is Claim.FORMERLY:  # If it has given another since, this stayed for other sources.
            claim = Claim.NONE if found in self.renewing else Claim.PARTLY
        elif claim is Claim.WHOLLY and not theirs.exact:
            claim = Claim.PARTLY
        if only_replace and not ours.exact and found.length == take.length:
            # What serves it has more fields, and its source has no say on those.
            as_given = compare(self._reader, found, other, shift, claim)
            if as_given.verdict is Verdict.WITHIN and not as_given.fields:
                return None
        verdict, fields = compare(self._reader, take, other, shift, claim)
        if verdict is Verdict.UNRELATED:
            return None
        if verdict is Verdict.BOTH and self._may_be_longer(take, other):
            return None
        self._link(take, other, shift)
        if verdict is Verdict.BOTH or (only_replace and verdict in (Verdict.SAME, Verdict.WITHIN)):
            if fields:
                self.kept_both.append(Conflict(take, other, fields))
            return None
        if verdict is Verdict.STITCH:
            stitch(succession, take, other, shift, candidates.recipe.cut.max_length)
        elif verdict is Verdict.NEWER:
            succession.outdated[other].append(Heir(take, -shift, exact=False))
            if fields:
                self._corrected.add(other)
        else:
            if verdict is Verdict.AROUND:
                take, other, shift = other, take, -shift
            succession.heirs[take] = [Heir(other, shift, exact=verdict is Verdict.SAME)]
            if fields:
                self.given_up.append(Conflict(take, other, fields))
        candidates.claim(found, met)
        if claim is not Claim.NONE:
            self.renewing.add(found)
        return verdict


def _is_outrun(server: Heir, piece: Take, stop: int) -> bool:
    """Whether a finished episode serves a piece, and so is no part of a take that goes on."""
    take = server.take
    is_finished = take.ending == "terminated" and not take.edges & Edge.MAY_LACK_END
    return take is not piece and is_finished and stop > take.length


def _repeats(values: Values) -> Bools:
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[groups] > 1)


def _on_same_rows(news: list[Take], olds: list[Take]) -> Iterator[tuple[Take, Take, int]]:
    """The takes of two readings that share source rows, and where the new begins in the old."""
    first = 0
    for new in news:
        start = new.pieces[0].source_row
        while first < len(olds) and olds[first].pieces[0].source_row + olds[first].length <= start:
            first += 1
        for i in range(first, len(olds)):
            shift = start - olds[i].pieces[0].source_row
            if shift + new.length <= 0:
                break
            yield new, olds[i], shift
