"""What a run says about the versions of a recording that disagree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rollstore.errors import listing
from rollstore.recipe import SplitSettings
from rollstore.storage.catalog.splits import splits
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.inheritance import Inheritance
from rollstore.tasks.matching.matcher import Conflict, Matcher
from rollstore.tasks.matching.pool import Arrival
from rollstore.units import counted

_KEPT_BOTH = (
    "{source}: {count} of it also came from {others}, and the versions differ in {fields}. Both "
    "are kept, in one split. To keep only one, remove the other's log and ingest with --mirror."
)
_GIVEN_UP = (
    "{source}: {count} of it can only be served as part of a longer version from {others}, so its "
    "own values for {fields} are not stored."
)


def conflicts(matcher: Matcher) -> Iterator[str]:
    gone = matcher.succession.heirs
    both = (each for each in matcher.kept_both if each.take not in gone and each.other not in gone)
    yield from _described(both, _KEPT_BOTH)
    yield from _described(matcher.given_up, _GIVEN_UP)


def clashing_splits(
    matcher: Matcher, inheritance: Inheritance, arrivals: Sequence[Arrival], settings: SplitSettings
) -> Iterator[str]:
    """Name the sources that ask for a split, and whose recordings are in another already."""
    for arrival in arrivals:
        firsts = [take.pieces[0] for take in matcher.found[arrival] if take.pieces[0].rule.split]
        rules = [inheritance.rule_of(piece) for piece in firsts]
        by_key = splits([rule.key or 0 for rule in rules], settings.fractions, settings.salt)
        counts: dict[tuple[str | None, str | None], int] = defaultdict(int)
        for piece, rule, split in zip(firsts, rules, by_key, strict=True):
            counts[piece.rule.split, rule.split if rule.key is None else split] += 1
        for (wanted, found), count in counts.items():
            if wanted != found:
                yield (
                    f"{arrival.state.path}: {counted(count, 'recording')} of its {wanted} split "
                    f"reached the store's {found} split first, and will stay there. Exclude them "
                    "if they must be in neither."
                )


def _described(found: Iterable[Conflict], wording: str) -> Iterator[str]:
    by_source: dict[str, dict[Take, Conflict]] = defaultdict(dict)
    for conflict in found:
        by_source[conflict.take.pieces[0].source][conflict.take] = conflict
    for source, each in by_source.items():
        yield wording.format(
            source=source,
            count=counted(len(each), "recording"),
            others=listing(sorted({c.other.pieces[0].source for c in each.values()}), 3),
            fields=listing(sorted({name for c in each.values() for name in c.fields}), 3),
        )
