"""Replacing damaged parts, from what is left of them and from the logs that they came from.

An episode is taken only if it has the digest that the catalog lists, so a repair cannot change one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from rollstore.episode import Episodes
from rollstore.errors import DamagedStoreError, listing
from rollstore.progress import meter, metering
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.ledger import Ledger, SourceState
from rollstore.storage.catalog.tables import places_of, without
from rollstore.storage.commit import Change, commit
from rollstore.storage.parts.blocks import episode_blocks
from rollstore.storage.parts.part import Place, part_key
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.storage.recordings.retiring import as_retired
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.units import counted
from rollstore.upkeep.relocation import Moves, relocation
from rollstore.upkeep.verification import Problem, verify

_IF_LOST = (
    "Put back the logs of the lost episodes, or give them all up with `rollstore exclude`. "
    "Then run again."
)
_IF_LOST_FROM_CHECKPOINT = (
    "A checkpoint has no logs. If its buffer is still running, checkpoint it into a new folder. "
    "Otherwise restore a version from before the damaged parts, or a backup."
)


class Repair(TypedDict):
    """The result of `repair`. The store is whole again if `lost` and `problems` are empty."""

    version: int
    committed: bool
    restored: list[int]  # The ids of the episodes that lay in damaged parts, and now do not.
    lost: list[int]
    dropped: list[int]  # Lost too, but excluded, so the store no longer lists them.
    problems: list[Problem]  # Damage outside the parts, which only a backup can mend.
    warnings: list[str]


def repair(store: Location) -> Repair:
    """Commit a version in which the episodes of damaged parts lie in new ones, under their ids."""
    opened = Snapshot.open(open_backend(store))
    backend, of_buffer = opened.backend, opened.is_checkpoint
    with writer_lease(backend, of_buffer), metering(lines=False):
        problems = verify(store)["problems"]
        base = Snapshot.head(backend, of_buffer)
        damaged = {"/".join(problem["object"].split("/")[:2]) for problem in problems}
        with EpisodeWriter(backend) as writer:
            rescue = _Rescue(base, damaged, writer)
            rescue.copy_what_is_whole()
            rescue.read_sources()
        change = partial(relocation, "repair", rescue.moves, writer.parts, rescue.undone)
        outcome = commit(base, change, writer.parts)
        missing = rescue.ids(restored=False)
        last = commit(outcome.after, partial(_dropping_excluded, missing))
        lost = set(missing).intersection(last.after.table("episodes")["id"].to_pylist())
    if names := sorted({name for names in rescue.undone.values() for name in names}):
        rescue.warnings.append(
            f"No log holds what the derivations {listing(names)} gave, and some of that is lost. "
            "Run `rollstore derive` again under the same names."
        )
    if lost:
        rescue.warnings.append(_IF_LOST_FROM_CHECKPOINT if of_buffer else _IF_LOST)
    return Repair(
        version=last.version,
        committed=outcome.committed or last.committed,
        restored=rescue.ids(restored=True),
        lost=sorted(lost),
        dropped=sorted(set(missing) - lost),
        problems=[each for each in problems if not each["object"].startswith("parts/")],
        warnings=rescue.warnings,
    )


def describe_repair(outcome: Repair) -> str:
    lines = []
    if outcome["committed"]:
        lines.append(
            f"Committed version {outcome['version']}, with "
            f"{counted(len(outcome['restored']), 'episode')} restored. Earlier versions still "
            "have the damaged parts."
        )
    if dropped := outcome["dropped"]:
        lines.append(f"It drops the excluded episodes whose data is lost: {listing(dropped, 10)}.")
    if lost := outcome["lost"]:
        lines.append(
            f"Neither the store nor its sources still hold {counted(len(lost), 'episode')}: ids "
            f"{listing(lost, 10)}."
        )
    for each in outcome["problems"]:
        lines.append(f"{each['object']} {each['problem']}. Restore it from a backup.")
    lines += [f"Warning: {warning}" for warning in outcome["warnings"]]
    return "\n".join(lines) or f"Version {outcome['version']} is whole. There is nothing to repair."


def _dropping_excluded(lost: list[int], head: Snapshot) -> Change | None:
    """The change that retires these episodes, once the user has given up all of them.

    Until then their logs may yet come back, and an excluded episode may be wanted again.
    """
    table = head.table("episodes")
    gone = table.filter(np.isin(table["id"], lost))
    if not len(gone) or gone["excluded"].null_count:
        return None
    edit = partial(without, column="id", values=gone["id"].to_pylist())
    retired = as_retired(gone, capped=True)
    return Change.of(head, "repair", edit={"episodes": edit}, append={"retired": retired})


def _beginning(episodes: Episodes, start: int, length: int, finals: Sequence[str]) -> Episodes:
    """These rows as an episode, whose final values are those of the next row."""
    stop = start + length
    return Episodes(
        np.array([length]),
        {name: rows[start:stop] for name, rows in episodes.data.items()},
        {name: rows[stop : stop + 1] for name, rows in episodes.data.items() if name in finals},
        episodes.declared,
    )


class _Rescue:
    """Writes anew the episodes that lie in damaged parts, as their values turn up."""

    def __init__(self, base: Snapshot, damaged: set[str], writer: EpisodeWriter) -> None:
        """`damaged` has the keys of those parts."""
        self._base, self._writer = base, writer
        self.moves: Moves = {}
        self.undone: dict[Place, list[str]] = defaultdict(list)
        self.warnings: list[str] = []
        table = base.table("episodes")
        hit = {
            name
            for name in base.parts
            if any(part_key(each.info.name) in damaged for each in base.part(name).stack)
        }
        self._rows = table.filter(np.array([p in hit for p in table["part"].to_pylist()], bool))
        self._places = places_of(self._rows)
        self._wanted: dict[bytes, set[Place]] = defaultdict(set)
        for digest, place in zip(self._rows["digest"].to_pylist(), self._places, strict=True):
            self._wanted[digest].add(place)

    def ids(self, restored: bool) -> list[int]:
        rows = zip(self._rows["id"].to_pylist(), self._places, strict=True)
        return [episode for episode, place in rows if (place in self.moves) == restored]

    def copy_what_is_whole(self) -> None:
        """Most damage is to one chunk, and spares the other episodes of its part."""
        places = sorted({self._base.logged(place) for place in self._places})
        meter().begin("Copying", len(places))
        for episodes, found in self._readable(places):
            self._take(episodes, found)

    def read_sources(self) -> None:
        # Trainers import this package too, and should not wait for the readers of logs.
        from rollstore.tasks.worker import read_again

        missing = self.ids(restored=False)
        for state in Ledger(self._base.table("sources")).ingested.values():
            if not missing:
                break
            if np.isin(state.ids, missing).any():
                meter().begin(f"Reading {state.path}")
                if reason := read_again(self._base, state, self._take):
                    self.warnings.append(f"{state.location} could not be read. {reason}")
                elif len(unfinished := self._unfinished_in(state)):
                    read_again(self._base, state, partial(self._take_beginnings, unfinished))
                missing = self.ids(restored=False)

    def _unfinished_in(self, state: SourceState) -> pa.Table:
        """The rows of a source's episodes that are still missing, and may have gone on since."""
        missing = np.intersect1d(state.ids, self.ids(restored=False))
        is_open = np.isin(self._rows["ending"].to_pylist(), ["unfinished", "unknown"])
        return self._rows.filter(np.isin(self._rows["id"], missing) & is_open)

    def _take_beginnings(
        self, unfinished: pa.Table, episodes: Episodes, found: Sequence[bytes]
    ) -> list[Place]:
        """In a log that has grown, an episode that was unfinished is the start of a longer one."""
        firsts = np.array(content_columns(episodes, list(found))["first_step"], np.uint64)
        for first, place in zip(
            unfinished["first_step"].to_numpy(), places_of(unfinished), strict=True
        ):
            finals = self._base.part(place.part).logged.info.signature.finals
            for start in episodes.starts[(firsts == first) & (episodes.lengths > place.length)]:
                one = _beginning(episodes, start, place.length, finals)
                self._take(one, digests(one))
        return self._take(episodes, found)

    def _readable(self, places: Sequence[Place]) -> Iterator[tuple[Episodes, list[bytes]]]:
        """The episodes at these places with their digests, but for those that cannot be read."""
        spans = [places]
        while spans:
            span, done = spans.pop(), 0
            try:
                for which, episodes in episode_blocks(self._base.part, span):
                    found = digests(episodes)  # Only this reads a camera's bytes.
                    done = which.stop
                    yield episodes, found
            except DamagedStoreError:
                if len(rest := span[done:]) > 1:
                    spans += [rest[len(rest) // 2 :], rest[: len(rest) // 2]]
                else:
                    done += 1
            meter().advance(done)

    def _take(self, episodes: Episodes, found: Sequence[bytes]) -> list[Place]:
        """Write those that are wanted. A reader needs places for all, which are not used."""
        for number, digest in enumerate(found):
            for place in self._wanted.pop(digest, ()):
                one = episodes.where(np.arange(len(found)) == number)
                [self.moves[place]] = self._writer.append(one, self._layers(place))
        return [Place("", 0, 0, length) for length in episodes.lengths.tolist()]

    def _layers(self, place: Place) -> dict[int, Episodes]:
        """What each derivation gave an episode. One that cannot be read counts as not yet run."""
        layers, lengths = {}, np.array([place.length])
        for layer in self._base.part(place.part).stack[1:]:
            number = layer.info.derivation
            try:
                layers[number] = layer.episodes(place.position, place.offset, lengths)
            except DamagedStoreError:
                self.undone[place].append(self._base.manifest.derivations[number - 1].name)
        return layers
