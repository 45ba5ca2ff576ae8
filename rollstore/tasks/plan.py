"""Deciding from the ledger which sources to read, and in which batches."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollstore.garbage_collector import collector_paused
from rollstore.logs import plugins
from rollstore.logs.recipe_names import check_names
from rollstore.recipe import Recipe, load_recipe, recipe_of
from rollstore.release import __version__
from rollstore.storage.backends import is_remote, open_backend
from rollstore.storage.catalog.ledger import LEFT, READ_AGAIN, Ledger, SourceState
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.tasks.request import Request
from rollstore.tasks.sources.discover import discover, examine, files_of, in_natural_order, is_gone
from rollstore.tasks.sources.sidecars import stray_warnings, with_sidecars
from rollstore.tasks.sources.source import Source, SourceVerdict

# A batch takes seconds, so that it is worth a task, and its parts are not tiny.
SMALLEST_BATCH, LARGEST_BATCH = 32 << 20, 256 << 20
BYTES_PER_FILE = 128 << 10  # Opening a file costs about as much as reading this much.
_UNCHANGED = SourceVerdict("unchanged")
# Raised whenever more kinds of file can be read, so that those passed over get another look.
_FORMATS = "formats2"
REFUSED_BEFORE = "It was refused before."
STILL_CHANGING = "It may still be being written, so it waits for the next run."


@dataclass(frozen=True)
class SourceBatch:
    """The sources that one worker reads, with all that it has to know of the store."""

    base: Snapshot
    recipe: Recipe
    sources: list[Source]
    previous: Mapping[str, SourceState]  # By location: how each source was last ingested.
    vacated: Mapping[str, list[SourceState]]  # By digest: files that are not where they were.
    reread: frozenset[str]  # The locations whose stored episodes the new reading is to replace.
    code: str = field(default_factory=lambda: code_name())


@dataclass(frozen=True)
class Plan:
    """What a run found, and how it will read that. `base` is the version that it started on."""

    request: Request
    base: Snapshot
    ledger: Ledger
    recipe: Recipe
    sources: list[Source]
    batches: list[SourceBatch]
    warnings: list[str]
    absorbed: Mapping[str, list[str]]  # For a folder source: its files that were sources before.

    @property
    def is_idle(self) -> bool:
        """Whether there is nothing to read, and nothing to remove."""
        return not (self.batches or self.request.mirror)

    @property
    def work(self) -> int:
        return sum(cost(source) for batch in self.batches for source in batch.sources)


def reader_name() -> str:
    """The release and its layouts. What was refused or ignored is tried again when this changes."""
    return "+".join([__version__, _FORMATS, *plugins.layouts()])


def code_name() -> str:
    """The release and all its plugins. A worker must have the same as its flow."""
    return "+".join([reader_name(), *plugins.checks()])


def cost(source: Source) -> int:
    """How much work it is to read a source, in bytes."""
    return source.size + source.sidecars.size + BYTES_PER_FILE


@collector_paused()
def make_plan(request: Request) -> Plan:
    """Find the sources, settle those that the ledger knows, and put the others in batches."""
    base = Snapshot.head(open_backend(request.into))
    recipe = stored_recipe(base) if request.recipe is None else load_recipe(request.recipe)
    check_names(recipe)
    ledger = Ledger(base.table("sources"))
    reading = recipe.readings()
    sources = discover(request.patterns, base.backend.location, recipe, request.settle is not None)
    locations = [source.location for source in sources]
    unnamed = ledger.ingested.keys() - locations
    absorbed = _absorbed(sources, unnamed)
    others = [  # A recipe applies to every known source.
        examine(state.root, state.path)
        for location in unnamed.difference(*absorbed.values())
        if not is_current(state := ledger.latest[location], reading(state.root, state.path))
        and not is_gone(location)
    ]
    if others:
        sources = in_natural_order([*sources, *with_sidecars(others, recipe, ())])
        locations = [source.location for source in sources]
    latest = list(map(ledger.latest.get, locations))
    sources = name_sources(sources, latest, {state.path for state in ledger.latest.values()})
    sources = [
        source
        if request.reread and not source.is_store
        else _judge(source, state, reading(source.root, source.path), request.retry)
        for source, state in zip(sources, latest, strict=True)
    ]
    sources = [  # What has given episodes before is no stray.
        each._replace(named=True) if not each.verdict and each.location in ledger.ingested else each
        for each in sources
    ]
    if request.settle:
        sources = [_defer(source, request.settle) for source in sources]
    known: list[Source | SourceState] = [*sources, *ledger.latest.values()]
    unused = [o.match for o in recipe.sources if not any(o.matches(s.root, s.path) for s in known)]
    warnings = [f"The recipe's pattern '{pattern}' matches no source." for pattern in unused]

    unread = [source for source in sources if source.verdict is None]
    warnings += stray_warnings(unread)
    vacated = _vacated(ledger, {source.size for source in unread})
    batches = []
    for group in _group(unread, request.workers):
        states = filter(None, (ledger.ingested.get(source.location) for source in group))
        logs = (source.location for source in group if not source.is_store)
        reread = frozenset(each for each in logs if request.reread or each in absorbed)
        previous = {state.location: state for state in states}
        batches.append(SourceBatch(base, recipe, group, previous, vacated, reread))
    return Plan(request, base, ledger, recipe, sources, batches, warnings, absorbed)


def is_intact(state: SourceState) -> bool:
    """Whether a file is still as the ledger describes it."""
    now = examine(state.root, state.path)
    return (now.size, now.mtime_ns) == (state.size, state.mtime_ns)


def is_current(state: SourceState, reading: str) -> bool:
    """Whether reading the same bytes with these settings would tell nothing new.

    Release 0.1.0 did not note which pieces `cut.max_length` had made of one episode.
    """
    if state.recipe != reading or state.reader == READ_AGAIN:
        return False
    from_first_release = state.former is None and state.status == "ingested"
    return not (from_first_release and recipe_of(reading).cut.max_length)


def name_sources(
    sources: list[Source], latest: Sequence[SourceState | None], taken: set[str]
) -> list[Source]:
    """Give each source a path that is unique in the store, by taking on parent folders.

    A known source keeps the one that it has.
    """
    named, new = list(sources), []
    for i, (source, state) in enumerate(zip(sources, latest, strict=True)):
        if state is None:
            new.append(i)
        elif state.root != source.root:
            named[i] = _renamed(source, state.root, state.path)
    while new:
        uses = Counter(named[i].path for i in new)
        clashing = [i for i in new if uses[named[i].path] > 1 or named[i].path in taken]
        taken.update(named[i].path for i in set(new).difference(clashing))
        for i in clashing:
            named[i] = _with_parent(named[i])
        new = [i for i in clashing if named[i].path != named[i].location]
    return named


def _absorbed(sources: list[Source], unnamed: set[str]) -> dict[str, list[str]]:
    """For each folder source, those of its files that are among these known sources."""
    folders = [source for source in sources if source.is_folder and not source.is_store]
    parents = set(map(os.path.dirname, unnamed)) if folders else set()
    above = {each.rsplit("/", up)[0] for each in parents for up in range(each.count("/"))}
    found = {
        source.location: [file for file in files_of(source) if file in unnamed]
        for source in folders
        if source.location in above
    }
    return {location: files for location, files in found.items() if files}


def _with_parent(source: Source) -> Source:
    root, folder = os.path.split(source.root)
    if is_remote(source.location) and not is_remote(root):
        root = folder = ""
    path = os.path.join(folder, source.path) if folder else source.location
    return _renamed(source, root, path)


def _renamed(source: Source, root: str, path: str) -> Source:
    return source._replace(root=root, path=path, given=source.given or source.root)


def _judge(source: Source, state: SourceState | None, reading: str, retry: bool) -> Source:
    """Give a source its verdict, if the ledger shows that reading it would add nothing."""
    if source.verdict is not None or state is None or state.status in LEFT:
        return source
    if state.size != source.size or state.mtime_ns != source.mtime_ns:
        return source
    if not is_current(state, reading) or not source.has_sidecars_of(state.digest):
        return source
    if state.status == "ingested":
        return source._replace(verdict=_UNCHANGED)
    if retry or state.reader != reader_name() or (state.status == "ignored" and source.named):
        return source
    if state.status == "ignored":
        return source._replace(verdict=SourceVerdict("ignored", state.reason or ""))
    return source._replace(verdict=SourceVerdict("unchanged", f"{REFUSED_BEFORE} {state.reason}"))


def _defer(source: Source, settle: float) -> Source:
    """Hold back a source that changed just now. A time far in the future is a wrong clock."""
    may_be_torn = source.verdict is None and not source.is_store  # A version appears whole.
    newest = max(source.mtime_ns, source.sidecars.mtime_ns)
    if may_be_torn and abs(time.time() - newest / 1e9) < settle:
        return source._replace(verdict=SourceVerdict("ignored", STILL_CHANGING))
    return source


def _vacated(ledger: Ledger, sizes: set[int]) -> dict[str, list[SourceState]]:
    """By digest, the files of these sizes that are no longer as the ledger has them.

    A new file with such a digest was moved. While an original remains, it is a copy. Files that
    are gone come first, because one that has only changed may well be the same source still.
    """
    if not sizes:
        return {}
    states = [state for state in ledger.ingested.values() if state.size in sizes]
    remaining = {state.digest for state in states if is_intact(state)}
    vacated = defaultdict(list)
    left = (state for state in states if state.digest and state.digest not in remaining)
    for state in sorted(left, key=lambda state: not is_gone(state.location)):
        vacated[state.digest or ""].append(state)
    return vacated


def _group(sources: list[Source], workers: int) -> list[list[Source]]:
    """Consecutive sources in batches, of which each worker gets at least one if it is worth it."""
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
