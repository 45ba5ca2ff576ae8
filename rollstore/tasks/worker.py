"""A worker's job: read a batch of sources into unpublished parts, and hand back a receipt."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import xxhash

from rollstore.cameras.decoding import can_resize
from rollstore.episode import CORE_ROLES, under
from rollstore.errors import SourceError, UsageError, is_transient
from rollstore.logs.findings import Findings
from rollstore.progress import meter
from rollstore.recipe import recipe_of
from rollstore.storage.catalog.ledger import SourceState
from rollstore.storage.manifest import Manifest
from rollstore.storage.parts.part import PartInfo
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.snapshot import Snapshot, stored_recipe
from rollstore.tasks.merging.reading import read_store
from rollstore.tasks.plan import SourceBatch, code_name, cost, is_current, is_intact, reader_name
from rollstore.tasks.read import Reader, Sink, read_source
from rollstore.tasks.sources.discover import examine, on_disk, sidecars_on_disk
from rollstore.tasks.sources.refusals import FAULTS, Refusal, container_of, refusal_for
from rollstore.tasks.sources.sidecars import with_sidecars
from rollstore.tasks.sources.source import Source
from rollstore.tasks.sources.stores import measure, newest
from rollstore.tasks.write import EpisodeSink

Result = TypeVar("Result")
SOURCE_PAUSES = [0.2, 1.0]  # Between tries of a source, in seconds.


@dataclass(frozen=True)
class Reading:
    """What came of one source."""

    state: SourceState
    episodes: pa.Table | None = None  # None if the source was not read.
    findings: Findings = field(default_factory=lambda: Findings(""))
    lasting: bool = True  # False if another try may go differently, with the same file.
    # Earlier states with these very bytes: its own, or those of files that it may have moved from.
    same_as: list[SourceState] = field(default_factory=list)
    # After a change of recipe: the same file under the old one. It shows which stored episodes the
    # file holds and at which rows, and so which new episodes take their places.
    catch_up: "Reading | None" = None
    reread: bool = False  # The stored episodes have to show that instead.


@dataclass(frozen=True)
class Receipt:
    """What a worker hands back: a reading for each source, and the parts that it wrote."""

    readings: list[Reading]
    parts: list[PartInfo]


def parts_of(receipts: list[Receipt]) -> list[PartInfo]:
    return [part for receipt in receipts for part in receipt.parts]


def read_batch(batch: SourceBatch) -> Receipt:
    if batch.code != code_name():
        raise UsageError(
            f"A worker has rollstore {code_name()}, and the flow has {batch.code}. Install the "
            "same release everywhere, with any plugins as entry points."
        )
    recipe_for = batch.recipe.readings()
    earlier_for = stored_recipe(batch.base).readings() if batch.base.manifest.schema else recipe_for
    with EpisodeWriter(batch.base.backend) as writer:
        sink = EpisodeSink(batch.base, writer).add
        readings = [
            _Visit(s, batch, sink, recipe_for(s.root, s.path), earlier_for(s.root, s.path)).run()
            for s in batch.sources
        ]
    return Receipt(readings, writer.parts)


def read_again(base: Snapshot, state: SourceState, sink: Sink) -> str | None:
    """Read a source into a sink as it was ingested. Gives the reason if it cannot be read."""
    recipe = stored_recipe(base)
    [source] = with_sidecars([examine(state.root, state.path)._replace(named=True)], recipe, ())
    if source.verdict:
        return source.verdict.reason
    batch = SourceBatch(base, recipe, [source], previous={}, vacated={}, reread=frozenset())
    return _Visit(source, batch, sink, state.recipe, state.recipe).run().state.reason


class _Visit:
    """The reading of one source."""

    def __init__(
        self, source: Source, batch: SourceBatch, sink: Sink, recipe: str, earlier: str
    ) -> None:
        """`recipe` is the source's own settings, and `earlier` those that the store would give."""
        self._source, self._batch, self._sink = source, batch, sink
        self._earlier_recipe = earlier
        self._share_left = 1.0
        self._state = SourceState(
            root=source.root,
            path=source.path,
            size=source.size,
            mtime_ns=source.mtime_ns,
            digest=source.digest("") or None,
            recipe=recipe,
            reader=reader_name(),
            status="ingested",
        )

    def run(self) -> Reading:
        try:
            reading = _retried(self._fetch_and_read)
        except FAULTS as error:
            reading = self._refused(refusal_for(self._source, error))
        self._advance(1)
        may_be_torn = reading.state.status != "ignored" and not self._source.is_store
        if may_be_torn and not is_intact(self._state):
            reason = "It changed while it was being read. Run again."
            return self._refused(Refusal("refused", reason, lasting=False))
        return reading

    def _fetch_and_read(self) -> Reading:
        if self._source.is_store:
            snapshot = newest(self._source)
            size, mtime_ns = measure(snapshot)
            self._state = replace(self._state, size=size, mtime_ns=mtime_ns)
            reader: Reader = partial(read_store, snapshot, self._batch.recipe.split)
            return self._read(reader, snapshot.manifest.commit_id)
        with on_disk(self._source) as path:
            container = container_of(self._source, path, recipe_of(self._state.recipe))
            reader = partial(read_source, path, container, sidecars_on_disk(self._source, path))
            return self._read(reader, self._source.digest(_digest(path, container.files)))

    def _read(self, reader: Reader, digest: str) -> Reading:
        state = replace(self._state, digest=digest)
        previous = self._batch.previous.get(state.location)
        same = (
            [previous]
            if previous and previous.digest == digest
            else self._batch.vacated.get(digest, [])
        )
        if state.location in self._batch.reread:
            return replace(self._read_as(reader, state), same_as=same, reread=True)
        if same and is_current(same[0], state.recipe):
            return Reading(state, same_as=[each for each in same if each.recipe == state.recipe])
        reading = replace(self._read_as(reader, state), same_as=same)
        known = same[0] if same else previous
        earlier = known.recipe if known else self._earlier_recipe
        if earlier == state.recipe:
            return reading
        try:
            catch_up = self._read_as(reader, replace(state, recipe=earlier))
        except SourceError:  # What an earlier release read, this one may refuse.
            return replace(reading, reread=not self._source.is_store)
        return replace(reading, catch_up=catch_up)

    def _read_as(self, reader: Reader, state: SourceState) -> Reading:
        recipe = recipe_of(state.recipe)
        if recipe.cameras.read is None and not _takes_cameras(self._batch.base.manifest):
            recipe = recipe.changed("cameras", read=False)
        if recipe.read.multi_agent is None and _has_rewards_by_name(self._batch.base.manifest):
            recipe = recipe.changed("read", multi_agent=False)
        findings = Findings(state.path, recipe.checks)
        if state.recipe == self._earlier_recipe:  # A new recipe may change the schema.
            findings.absent_roles = _absent_roles(self._batch.base.manifest)
        return Reading(state, reader(recipe, self._sink, findings, self._advance), findings)

    def _advance(self, share: float) -> None:
        share = min(share, self._share_left)
        self._share_left -= share
        meter().advance(share * cost(self._source))

    def _refused(self, refusal: Refusal) -> Reading:
        state = replace(self._state, status=refusal.status, reason=refusal.reason)
        return Reading(state, lasting=refusal.lasting)


def _takes_cameras(manifest: Manifest) -> bool:
    """A store without images goes on without, or its logs would no longer fit its schema."""
    return not manifest.schema or manifest.cameras or any(map(can_resize, manifest.schema.values()))


def _has_rewards_by_name(manifest: Manifest) -> bool:
    """A store with fields for each agent goes on so, or its logs would no longer fit its schema."""
    names = (name.removeprefix("reward.") for name in manifest.schema if name.startswith("reward."))
    return any(under(field, f"action.{name}") for name in names for field in manifest.schema)


def _absent_roles(manifest: Manifest) -> frozenset[str]:
    present = {name.partition(".")[0] for name in manifest.schema}
    return frozenset(CORE_ROLES) - present if present else frozenset()


def _digest(source: Path, files: list[Path]) -> str:
    """A hash of a source's bytes. In a folder the names count too, as a Zarr chunk's does."""
    state = xxhash.xxh3_128()
    for path in files:
        if path != source:
            state.update(os.fsencode(path.relative_to(source)) + b"\0")
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                state.update(piece)
    return state.hexdigest()


def _retried(read: Callable[[], Result]) -> Result:
    """Read a source, and try again after an I/O error that may pass."""
    for pause in SOURCE_PAUSES:
        try:
            return read()
        except OSError as error:
            if not is_transient(error):
                raise
            time.sleep(pause)
    return read()
