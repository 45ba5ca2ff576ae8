"""The section on growth. It reads only manifests, which outlive `gc`."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from rollstore.reporting import charts
from rollstore.reporting.measures import spaced
from rollstore.storage.manifest import Manifest, read_manifest
from rollstore.storage.retention.kept_versions import read_expired, read_tags
from rollstore.storage.snapshot import Snapshot

_PLOTTED = 200  # Versions in the chart. Each costs a read of its manifest.
_LISTED = 10  # The newest versions, in the table.


@dataclass(frozen=True)
class VersionRow:
    manifest: Manifest
    episodes: int
    change: int
    tags: list[str]
    expired: bool


@dataclass(frozen=True)
class History:
    chart: str
    plotted: int
    latest: list[VersionRow]


def history_section(snapshot: Snapshot) -> History:
    """The store's history, up to the snapshot's own version."""
    backend, last = snapshot.backend, snapshot.manifest.version
    manifest = cache(partial(read_manifest, backend))
    tags = read_tags(backend)
    expired, _ = read_expired(backend)

    def episodes(version: int) -> int:
        files = manifest(version).catalog.get("episodes", []) if version else []
        return sum(file.rows for file in files)

    plotted = spaced(last, _PLOTTED) + 1
    return History(
        chart=charts.growth(plotted, np.array([episodes(each) for each in plotted.tolist()])),
        plotted=len(plotted),
        latest=[
            VersionRow(
                manifest=manifest(version),
                episodes=episodes(version),
                change=episodes(version) - episodes(version - 1),
                tags=[name for name, tagged in tags.items() if tagged == version],
                expired=version in expired and version not in tags.values(),
            )
            for version in range(last, 0, -1)[:_LISTED]
        ],
    )
