"""Choosing the takes that a found one is compared with, in time that does not grow with them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import islice

from rollstore.recipe import Recipe
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.comparing import Claim
from rollstore.tasks.matching.succession import Succession

# A take is compared with this many others at most, however many have the same steps.
_MOST_COMPARED = 8


class SeenTakes:
    """Takes by their digests, by their steps, and by their steps and return."""

    def __init__(self, takes: Iterable[Take]) -> None:
        self.by_digests: dict[Hashable, list[Take]] = defaultdict(list)
        self.by_hash: dict[Hashable, list[Take]] = defaultdict(list)
        self.by_return: dict[Hashable, list[Take]] = defaultdict(list)
        self.whole_by_hash: dict[Hashable, list[Take]] = defaultdict(list)  # None that is open.
        for take in takes:
            self.add(take)

    def add(self, take: Take) -> None:
        self.by_digests[take.digests].append(take)
        self.by_hash[take.hash].append(take)
        self.by_return[take.hash, _return(take)].append(take)
        if not take.is_open:
            self.whole_by_hash[take.hash].append(take)


class Candidates:
    """What one source's takes may be matched with. Two of its episodes never get the same take."""

    def __init__(
        self,
        succession: Succession,
        recipe: Recipe,
        own: dict[Take, Claim],
        seen: SeenTakes,
        taken: set[Take],
    ) -> None:
        """`taken` is shared by the sources of a run, and matters if they keep their duplicates."""
        self.recipe, self.own = recipe, own
        self.keeps_duplicates = recipe.duplicates == "keep"
        self._succession, self._seen, self._own, self._taken = (
            succession,
            seen,
            SeenTakes(own),
            taken,
        )
        self._claims: dict[Take, int] = {}  # To the recording of the found take that it serves.
        self._queues: dict[int, tuple[list[Take], Iterator[Take]]] = {}

    def claim(self, found: Take, met: Take) -> None:
        for take in (found, met):
            server = self._succession.server(take).take
            self._claims[server] = found.pieces[0].recording
            if self.keeps_duplicates:
                self._taken.add(server)

    def copy_of(self, take: Take, own: bool) -> Take | None:
        if self.keeps_duplicates and not own:
            return None
        copies = (self._own if own else self._seen).by_digests.get(take.digests)
        return next(iter(self._next_free(copies, 1)), None)

    def is_current(self, take: Take | None) -> bool:
        """Whether the source still gave this take when it was last read, and so no other for it."""
        return take in self.own and self.own[take] not in (Claim.FORMERLY, Claim.PARTLY)

    def own_with_same_return(self, take: Take) -> list[Take]:
        """The source's next free take with the same steps and return, if it has one."""
        return self._next_free(self._own.by_return.get((take.hash, _return(take))), 1)

    def own_with_same_steps(self, take: Take) -> list[Take]:
        """The source's next free take with the same steps, if it has one. Its latest come first."""
        return self._next_free(self._own.by_hash.get(take.hash), 1)

    def with_same_steps(self, take: Take, passed_over: Collection[Take]) -> list[Take]:
        """Those that may have the same rewards. If there are none, one that has others."""
        seen = self._seen
        likely = [
            other
            for total in {_return(take), None}
            for other in self._next_free(seen.by_return.get((take.hash, total)), _MOST_COMPARED)
            if other not in passed_over
        ]
        others = self._next_free(seen.by_hash.get(take.hash), _MOST_COMPARED)
        return likely or [other for other in others if other not in passed_over][:1]

    def first_with_steps(self, take: Take) -> list[Take]:
        """The first few takes with the same steps, whether they are free or not."""
        return self._seen.by_hash.get(take.hash, [])[:_MOST_COMPARED]

    def with_hash(self, steps_hash: int, take: Take, own: bool) -> Iterator[Take]:
        """The source's own takes with a hash, or the others. Parts of one episode may share one."""
        takes = (self._own if own else self._seen).by_hash.get(steps_hash)
        for other in dict.fromkeys([*self._next_free(takes, _MOST_COMPARED), *(takes or ())[:1]]):
            claimant = self._claims.get(self._succession.server(other).take)
            may_share = claimant == take.pieces[0].recording
            if own == (other in self.own) and (may_share or self._is_free(other)):
                yield other

    def _is_free(self, take: Take) -> bool:
        server = self._succession.server(take).take
        return server not in self._claims and not (self.keeps_duplicates and server in self._taken)

    def _next_free(self, takes: list[Take] | None, count: int) -> list[Take]:
        """The first of these takes that are free. A claimed one is never looked at again."""
        if not takes:
            return []
        if len(takes) == 1:
            return takes if self._is_free(takes[0]) else []
        front, rest = self._queues.setdefault(id(takes), ([], iter(takes)))
        front[:] = filter(self._is_free, front)
        front += islice(filter(self._is_free, rest), max(count - len(front), 0))
        return front[:count]


def _return(take: Take) -> float | None:
    """Rounded, because the order of a sum depends on how the take is cut."""
    total = 0.0
    for piece in take.pieces:
        if piece.total_reward is None:
            return None
        total += piece.total_reward
    return float(f"{total:.9g}")
