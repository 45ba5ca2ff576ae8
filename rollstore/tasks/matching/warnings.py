"""What a run says about the versions of a recording that disagree, and about doubtful copies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rollstore.errors import listing
from rollstore.recipe import SplitSettings
from rollstore.storage.catalog.splits import splits
from rollstore.storage.recordings.takes import Take
from rollstore.tasks.matching.matcher import Conflict, Matcher
from rollstore.tasks.matching.pool import Arrival, Pool
from rollstore.tasks.matching.result import Result
from rollstore.units import counted

_MOST_IDS = 100
_MANY_LOGS = 3  # More than a selection or two would account for.
_KEPT_BOTH = (
    "{source}: {count} of it also came from {others}, and the versions differ in {fields}. Both "
    "are kept, in one split. To keep only one, remove the other's log and ingest with --mirror."
)
_GIVEN_UP = (
    "{source}: {count} of it can only be served as part of a longer version from {others}, so its "
    "own values for {fields} are not stored."
)
_BY_CHANCE = (
    "Skipped {count} of {sources} as copies of other sources' episodes, but they may repeat by "
    "chance, because they lie scattered among new episodes. If the logs are separate runs, set "
    'duplicates = "keep" in the recipe to store them all.'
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


def chance_repeats(matcher: Matcher, pool: Pool, arrivals: Sequence[Arrival]) -> Iterator[str]:
    """One warning, if episodes that were skipped as copies seem to repeat by chance.

    The copies in a snapshot lie in one run, so only scattered ones count. Those of a selection
    from a log are scattered too, so they must also repeat within a log, or come from many logs.
    """
    scattered = {
        arrival.state.path: copies
        for arrival in arrivals
        if not arrival.catch_up and (copies := _scattered_copies(matcher, pool, arrival))
    }
    if not scattered:
        return
    skipped = [take for copies in scattered.values() for take in copies]
    givers = {matcher.succession.server(take).take.pieces[0].source for take in skipped}
    is_widespread = min(len(scattered), len(givers)) >= _MANY_LOGS
    if is_widespread or _any_repeats_in_a_log(skipped, matcher):
        count = counted(len(skipped), "episode")
        yield _BY_CHANCE.format(count=count, sources=listing(sorted(scattered), 3))


def _any_repeats_in_a_log(takes: list[Take], matcher: Matcher) -> bool:
    wanted = {take.digests for take in takes}
    for group in (matcher.stored, *matcher.found.values()):
        counts = Counter((t.pieces[0].source, t.digests) for t in group if t.digests in wanted)
        if max(counts.values(), default=0) > 1:
            return True
    return False


def _scattered_copies(matcher: Matcher, pool: Pool, arrival: Arrival) -> list[Take]:
    """A source's copies of other sources' whole episodes, if any lies between two new episodes."""
    heirs = matcher.succession.heirs
    known = [take for take in matcher.found[arrival] if take in heirs]
    copies = [t for t in known if heirs[t][0].exact and not (t.is_open or t in matcher.renewing)]
    if not copies:
        return []
    number = pool.numbers[arrival]
    firsts = pool.table.first_rows[slice(*pool.take_bounds[number : number + 2])]
    new = np.setdiff1d(firsts, [take.pieces[0].row for take in known])
    is_scattered = len(new) and any(new[0] < take.pieces[0].row < new[-1] for take in copies)
    return copies if is_scattered else []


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
