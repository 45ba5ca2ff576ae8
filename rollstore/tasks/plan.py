"""Deciding from the ledger which sources to read, and in which batches."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

from rollstore.errors import UsageError
from rollstore.recipe import Recipe, load_recipe, parse_recipe
from rollstore.storage.backend import open_backend
from rollstore.storage.ledger import Ledger, SourceState
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks import plugins
from rollstore.tasks.discover import (
    PathLike,
    Source,
    discover,
    examine,
    in_natural_order,
    require_match,
)
from rollstore.tasks.names import check_names

# A batch takes seconds, so that it is worth a task, and its parts are not tiny.
SMALLEST_BATCH, LARGEST_BATCH = 32 << 20, 256 << 20
BYTES_PER_FILE = 128 << 10  # Opening a file costs about as much as reading this much.
REFUSED_BEFORE = "It was refused before."


@dataclass(frozen=True)
class Batch:
    base: Snapshot
    recipe: Recipe
    sources: list[Source]
    previous: Mapping[str, SourceState]  # By location: how each source was last ingested.
    vacated: Mapping[str, list[SourceState]]  # By digest: files that are not where they were.


@dataclass(frozen=True)
class Plan:
    base: Snapshot
    ledger: Ledger
    recipe: Recipe
    sources: list[Source]
    batches: list[Batch]
    warnings: list[str]

    @property
    def work(self) -> int:
        return sum(cost(source) for batch in self.batches for source in batch.sources)


def reader_name() -> str:
    """What was refused is tried again when this changes."""
    return "+".join([_release(), *plugins.layouts()])


@cache
def _release() -> str:
    return version("rollstore")


def cost(source: Source) -> int:
    return source.size + BYTES_PER_FILE


def count_workers(workers: int | None) -> int:
    if workers is None:
        return min(os.cpu_count() or 1, 4)
    if not isinstance(workers, int) or workers < 1:
        raise UsageError(f"workers must be a whole number of at least 1, not {workers!r}.")
    return workers


def make_plan(
    patterns: Iterable[PathLike], into: PathLike, recipe_path: PathLike | None, workers: int
) -> Plan:
    base = Snapshot.head(open_backend(into))
    recipe = stored_recipe(base) if recipe_path is None else load_recipe(recipe_path)
    check_names(recipe)
    ledger = Ledger(base.table("sources"))
    reading = recipe.readings()
    found = {source.location: source for source in discover(patterns, base.backend.location)}
    for location in (
        ledger.ingested.keys() - found.keys()
    ):  # A recipe applies to every known source.
        state = ledger.latest[location]
        if state.recipe != reading(state.root, state.path) and os.path.exists(location):
            found[location] = examine(state.root, state.path)
    sources = name_sources(in_natural_order(found.values()), ledger)
    sources = [_settle(s, ledger.latest.get(s.location), reading(s.root, s.path)) for s in sources]
    known = [(s.root, s.path) for s in sources] + [(s.root, s.path) for s in ledger.latest.values()]
    unused = [o.match for o in recipe.sources if not any(o.matches(*name) for name in known)]
    warnings = [f"The recipe's pattern '{pattern}' matches no source." for pattern in unused]

    unread = [source for source in sources if source.verdict is None]
    vacated = _vacated(ledger, {source.size for source in unread})
    batches = []
    for group in _group(unread, workers):
        states = filter(None, (ledger.last_ingested(source.location) for source in group))
        batches.append(Batch(base, recipe, group, {s.location: s for s in states}, vacated))
    return Plan(base, ledger, recipe, sources, batches, warnings)


def check_request(patterns: Iterable[str], into: str, recipe_path: str | None) -> None:
    """Raise the errors that need no plan to find."""
    Snapshot.head(open_backend(into))
    for pattern in patterns:
        require_match(os.path.expanduser(pattern))
    if recipe_path is not None:
        check_names(load_recipe(recipe_path))


def stored_recipe(snapshot: Snapshot) -> Recipe:
    subject = f"The recipe in {snapshot.backend.location}, perhaps from a newer rollstore,"
    return parse_recipe(snapshot.manifest.recipe, subject)


def is_intact(state: SourceState) -> bool:
    """Whether a file is still as the ledger describes it."""
    now = examine(state.root, state.path)
    return (now.size, now.mtime_ns) == (state.size, state.mtime_ns)


def name_sources(sources: list[Source], ledger: Ledger) -> list[Source]:
    """A known source keeps its path. A new one takes on parent folders until it is unique."""
    taken = {state.path for state in ledger.latest.values()}
    named, new = list(sources), []
    for i, source in enumerate(sources):
        if (state := ledger.latest.get(source.location)) is None:
            new.append(i)
        elif state.root != source.root:
            named[i] = replace(source, root=state.root, path=state.path)
    while new:
        uses = Counter(named[i].path for i in new)
        clashing = [i for i in new if uses[named[i].path] > 1 or named[i].path in taken]
        taken.update(named[i].path for i in set(new).difference(clashing))
        for i in clashing:
            root, folder = os.path.split(named[i].root)
            path = os.path.join(folder, named[i].path) if folder else named[i].location
            named[i] = replace(named[i], root=root, path=path)
        new = [i for i in clashing if not os.path.isabs(named[i].path)]
    return named


def _settle(source: Source, state: SourceState | None, reading: str) -> Source:
    """Give a source its verdict, if the ledger shows that reading it would add nothing."""
    if source.verdict is not None or state is None or state.status == "moved":
        return source
    if (state.size, state.mtime_ns, state.recipe) != (source.size, source.mtime_ns, reading):
        return source
    if state.status == "ingested":
        return replace(source, verdict=("unchanged", ""))
    if state.reader != reader_name() or (state.status == "ignored" and source.named):
        return source
    if state.status == "ignored":
        return replace(source, verdict=("ignored", state.reason or ""))
    return replace(source, verdict=("unchanged", f"{REFUSED_BEFORE} {state.reason}"))


def _vacated(ledger: Ledger, sizes: set[int]) -> dict[str, list[SourceState]]:
    """A new file with one of these digests was moved. While the original remains, it is a copy."""
    states = [states[-1] for states in ledger.ingested.values() if states[-1].size in sizes]
    remaining = {state.digest for state in states if is_intact(state)}
    vacated = defaultdict(list)
    for state in states:
        if state.digest and state.digest not in remaining:
            vacated[state.digest].append(state)
    return vacated


def _group(sources: list[Source], workers: int) -> list[list[Source]]:
    target = min(max(sum(map(cost, sources)) / workers, SMALLEST_BATCH), LARGEST_BATCH)
    groups: list[list[Source]] = []
    filled = target
    for source in sources:
        if filled + cost(source) / 2 > target:
            groups.append([])
            filled = 0
        groups[-1].append(source)
        filled += cost(source)
    return groups
