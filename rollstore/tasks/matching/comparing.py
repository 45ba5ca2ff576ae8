"""Comparing two takes that share steps, to decide which of them the store needs."""

from enum import Enum, auto
from typing import NamedTuple

from rollstore.episode import Edge, under
from rollstore.storage.catalog.take_hashes import BOOKKEEPING, recorded_fields
from rollstore.storage.recordings.steps import StepReader
from rollstore.storage.recordings.takes import Take


class Claim(Enum):
    """What the source of a found take has to do with the other take."""

    NONE = auto()
    FORMERLY = auto()  # It held it before its last reading.
    PARTLY = auto()  # It has held some of its steps or fields.
    WHOLLY = auto()  # It gave it just as it is.


class Verdict(Enum):
    """What becomes of a found take and another."""

    UNRELATED = auto()  # They recorded different things after all.
    SAME = auto()  # The other serves it, and has nothing more.
    WITHIN = auto()  # The other serves it, and has more steps or fields.
    AROUND = auto()  # It has all that the other has, and more. It takes the other's place.
    NEWER = auto()  # Its source gave the other before, and has changed its mind.
    STITCH = auto()  # Each has steps that the other lacks. A take of them all serves both.
    BOTH = auto()  # Each has values that the other lacks.


class Comparison(NamedTuple):
    verdict: Verdict
    fields: frozenset[str] = frozenset()  # Those that disagree, or that the verdict gives up.


def compare(reader: StepReader, take: Take, other: Take, shift: int, claim: Claim) -> Comparison:
    """`take` begins at step `shift` of `other`."""
    within = shift >= 0 and shift + take.length <= other.length
    around = shift <= 0 and shift + take.length >= other.length
    if not -take.length < shift < other.length:
        return Comparison(Verdict.UNRELATED)
    if not (take.readable_runs() and other.readable_runs()):
        return Comparison(_unread(take, other, within, around))
    ours, theirs = reader.signature(take).fields, reader.signature(other).fields
    differing = frozenset(reader.differing(other, take, shift).difference(BOOKKEEPING))
    if not differing.isdisjoint(recorded_fields(ours)):
        return Comparison(Verdict.UNRELATED)
    only_ours, only_theirs = _extra(reader, take, other), _extra(reader, other, take)
    same_rewards = not any(under(name, "reward") for name in differing)
    may_replace = claim is Claim.WHOLLY or (claim is Claim.PARTLY and not only_theirs)

    if within and around:
        ours_says_all = not (differing or only_theirs) and _says_all_of_ending(take, other)
        theirs_says_all = not (differing or only_ours) and _says_all_of_ending(other, take)
        if ours_says_all:
            return Comparison(Verdict.SAME if theirs_says_all else Verdict.AROUND)
        was_put_back = theirs_says_all and not only_theirs and take.edges & Edge.LACKS_END
        if may_replace and not was_put_back:
            return Comparison(Verdict.NEWER, differing)
        if theirs_says_all:
            return Comparison(Verdict.WITHIN)
        return Comparison(Verdict.BOTH, differing or (only_ours | only_theirs) or _ENDING)
    if within and (same_rewards or claim is not Claim.NONE):
        return Comparison(Verdict.WITHIN, differing | only_ours)
    if around and may_replace and (differing or only_theirs):
        return Comparison(Verdict.NEWER, differing)
    if around and same_rewards:
        return Comparison(Verdict.AROUND, differing | only_theirs)
    if (
        not (within or around or differing)
        and ours == theirs
        and take.is_readable
        and other.is_readable
    ):
        return Comparison(Verdict.STITCH)
    return Comparison(Verdict.BOTH, differing or (only_ours | only_theirs))


_ENDING = frozenset({"ending"})


def _unread(take: Take, other: Take, within: bool, around: bool) -> Verdict:
    """The verdict if all of a take's values have left the store, so that hashes must do."""
    if not take.readable_runs():
        return Verdict.BOTH
    if around:
        return Verdict.AROUND
    return Verdict.WITHIN if within and not other.is_removed else Verdict.BOTH


def _extra(reader: StepReader, take: Take, other: Take) -> frozenset[str]:
    """The fields, but for bookkeeping, that a take has and the other lacks."""
    ours, theirs = reader.signature(take), reader.signature(other)
    extra = ours.fields.keys() - theirs.fields.keys()
    if take.length == other.length:
        extra |= set(ours.finals).difference(theirs.finals)
    return frozenset(extra.difference(BOOKKEEPING))


def _says_all_of_ending(take: Take, other: Take) -> bool:
    if other.ending == "done":
        return take.ending in ("done", "terminated", "truncated")
    return other.ending in (take.ending, "unfinished", "unknown")
