"""Checking that a store holds exactly what was committed."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypedDict

import numpy as np

from rollstore.episode import groups_of, step_bytes
from rollstore.errors import DamagedStoreError, listing
from rollstore.progress import meter
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import read_sealed
from rollstore.storage.catalog.digests import digests
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.parts.part import Part, Place, part_key
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.snapshot import Snapshot
from rollstore.units import counted

BLOCK_BYTES = 64 << 20  # Episodes are decoded this much at a time, which bounds memory.


class Problem(TypedDict):
    object: str
    problem: str


class Verdict(TypedDict):
    """The result of `verify`. The store is whole if `problems` is empty."""

    version: int
    episodes: int
    parts: int
    problems: list[Problem]
    warnings: list[str]


class _ListedEpisode(NamedTuple):
    """An episode, as the catalog describes it."""

    id: int
    place: Place
    digest: bytes | None  # None in a layer, because a digest covers only the logged values.


def verify(store: Location) -> Verdict:
    """Check every manifest, and decode every episode of the newest version against its digest."""
    backend = open_backend(store)
    versions = list_versions(backend)
    if not versions:
        Snapshot.open(backend)  # Raises the error that there is no store.
    verdict = Verdict(version=versions[-1], episodes=0, parts=0, problems=[], warnings=[])
    problems = verdict["problems"]
    for version in range(versions[0], versions[-1]):
        with _recording_damage(problems):
            read_manifest(backend, version)
    with _recording_damage(problems):
        snapshot = Snapshot.open(backend, versions[-1])
        for file in (file for files in snapshot.manifest.catalog.values() for file in files):
            for key, seal in file.objects.items():
                with _recording_damage(problems):
                    read_sealed(backend, key, seal)
            with _recording_damage(problems):
                snapshot.take_index(file)
        by_part = _episodes_by_part(snapshot)
        verdict["episodes"], verdict["parts"] = len(snapshot.table("episodes")), len(by_part)
        meter().begin("Verifying", sum(map(len, by_part.values())))
        for name, listed in by_part.items():
            with _recording_damage(problems):
                if name not in snapshot.parts:
                    raise DamagedStoreError(backend.location, part_key(name), "is not listed")
                part = Part(backend, snapshot.parts[name].alone())
                if _objects_are_whole(backend, part, problems):
                    _check_episodes(backend, part, listed)
            meter().advance(len(listed))
        if not problems:
            verdict["warnings"] += _leaks(snapshot)
    return verdict


def describe_verdict(verdict: Verdict) -> str:
    if not verdict["problems"]:
        whole = f"Version {verdict['version']} is whole. Episodes checked: {verdict['episodes']:,}."
        return "\n".join([whole, *(f"Warning: {warning}" for warning in verdict["warnings"])])
    return "\n".join(
        [
            "The store is damaged:",
            *(f"  {problem['object']} {problem['problem']}" for problem in verdict["problems"]),
            "`rollstore repair` restores parts from their logs. Anything else needs a backup.",
        ]
    )


@contextmanager
def _recording_damage(problems: list[Problem]) -> Iterator[None]:
    """Add any damage that ends the block to `problems`, instead of raising it."""
    try:
        yield
    except DamagedStoreError as error:
        problem = Problem(object=error.key, problem=error.problem)
        if problem not in problems:
            problems.append(problem)


def _leaks(snapshot: Snapshot) -> list[str]:
    """Warn of recordings that are served in two splits, as release 0.1.0 could leave them."""
    if snapshot.is_checkpoint:
        return []
    episodes = KnownTakes(snapshot, {}).episodes
    served = episodes.select(["recording", "split", "id"]).filter(episodes["excluded"].is_null())
    groups = served.group_by("recording", use_threads=False).aggregate(
        [("split", "count_distinct"), ("id", "list")]
    )
    leaking = groups["id_list"].filter(groups["split_count_distinct"].to_numpy() > 1)
    if not len(leaking):
        return []
    return [
        f"{counted(len(leaking), 'recording')} of it can be found in more than one split, such as "
        f"the episodes {listing(leaking[0].as_py(), 4)}. To split the store anew with each in one, "
        "ingest with another split.salt in the recipe. To move no episode, exclude these."
    ]


def _episodes_by_part(snapshot: Snapshot) -> dict[str, list[_ListedEpisode]]:
    """The episodes that each part should hold. One with layers is listed for each of them."""
    table = snapshot.table("episodes")
    columns = [table[name].to_pylist() for name in ("id", "digest", *Place._fields)]
    by_part = defaultdict(list)
    for episode, digest, part, *span in zip(*columns, strict=True):
        while (info := snapshot.parts.get(part)) and info.base:
            by_part[part].append(_ListedEpisode(episode, Place(part, *span), None))
            part = info.base
        by_part[part].append(_ListedEpisode(episode, Place(part, *span), digest))
    return by_part


def _objects_are_whole(backend: Backend, part: Part, problems: list[Problem]) -> bool:
    before = len(problems)
    for key, seal in part.objects.items():
        with _recording_damage(problems):
            read_sealed(backend, key, seal)
    return len(problems) == before


def _check_episodes(backend: Backend, part: Part, listed: list[_ListedEpisode]) -> None:
    """Decode a part, and check that it holds each listed episode at its place."""
    info = part.info
    ends = part.episode_ends()
    lengths = np.diff(ends, prepend=0)
    starts = ends - lengths
    found: list[bytes | None] = []
    for group in groups_of(lengths * step_bytes(info.signature.fields), BLOCK_BYTES):
        episodes = part.episodes(group.start, int(starts[group.start]), lengths[group])
        found += [None] * len(episodes) if info.derivation else digests(episodes)
    held = set(zip(range(len(ends)), starts.tolist(), lengths.tolist(), found, strict=True))
    for episode, place, digest in listed:
        if (place.position, place.offset, place.length, digest) not in held:
            problem = f"does not hold episode {episode} as the catalog describes it"
            raise DamagedStoreError(backend.location, part_key(info.name), problem)
