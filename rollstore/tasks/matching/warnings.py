"""What a run says about the versions of a recording that disagree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rollstore.errors import listing
from rollstore.recipe import SplitSettings
from rollstore.storage.catalog.splits import splits
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.matcher import Conflict, Matcher
from rollstore.tasks.matching.pool import Arrival
from rollstore.tasks.matching.result import Result
from rollstore.units import counted

_MOST_IDS = 100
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
    matcher: Matcher, result: Result, arrivals: Sequence[Arrival], settings: SplitSettings
) -> Iterator[str]:
    """Name the sources that ask for a split, and whose recordings are in another already."""
    for arrival in arrivals:
        takes = [take for take in matcher.found[arrival] if take.pieces[0].rule.split]
        rules = [result.inheritance.rule_of(take.pieces[0]) for take in takes]
        by_key = splits([rule.key or 0 for rule in rules], settings.fractions, settings.salt)
        by_splits: dict[tuple[str | None, str | None], list[Take]] = defaultdict(list)
        for take, rule, split in zip(takes, rules, by_key, strict=True):
            found = rule.split if rule.key is None else split
            by_splits[take.pieces[0].rule.split, found].append(take)
        for (wanted, found), each in by_splits.items():
            if wanted != found:
                ids = sorted({i for take in each for i in result.ids_serving(take, set())[0]})
                yield (
                    f"{arrival.state.path}: {counted(len(each), 'recording')} of its {wanted} "
                    f"split reached the store's {found} split first, and will stay there. Exclude "
                    f"them if they must be in neither. Their ids are {listing(ids, _MOST_IDS)}."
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
