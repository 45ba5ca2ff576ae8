"""Which episodes go when a store mirrors its sources. In doubt, they stay."""

import os
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from rollstore.storage.catalog.ledger import LEFT, held_ids
from rollstore.storage.catalog.tables import WRITER
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.committing.ledger_update import LedgerUpdate
from rollstore.tasks.plan import STILL_CHANGING, Plan
from rollstore.tasks.sources.discover import covers, is_gone


def orphans(
    plan: Plan, head: Snapshot, books: LedgerUpdate, incomplete: set[str]
) -> tuple[set[int], list[str]]:
    """The episodes that the run's sources once held and no source holds now, and any warnings.

    The `incomplete` sources have a file that cannot be read, which may hold any of theirs.
    """
    ledger, found = books.ledger, {source.location: source for source in plan.sources}
    unknown = (s for s in plan.sources if s.location not in ledger.latest and s.verdict)
    if any(source.verdict == ("ignored", STILL_CHANGING) for source in unknown):
        return set(), []  # It may be a copy of a file that has gone.
    unreachable = tuple(
        s.location + os.sep for s in plan.sources if s.verdict and s.verdict.status == "refused"
    )
    mirrored: list[str] = []
    warnings = []
    for pattern in plan.request.patterns:
        covered = dict.fromkeys(filter(covers([pattern]), ledger.latest))
        if not any(place in found and place in ledger.ingested for place in covered):
            if any(place in ledger.ingested for place in covered):
                warnings.append(f"{pattern} has no logs, so it was not mirrored. Is it mounted?")
            continue
        for place in covered:
            absent = place not in found and not place.startswith(unreachable)
            if absent and ledger.latest[place].status not in LEFT and is_gone(place):
                books.note(replace(ledger.latest[place], status="deleted", episodes=(), partial=()))
            if ledger.latest[place].status in LEFT or ledger.latest[place].path not in incomplete:
                mirrored.append(place)
    unheld = np.setdiff1d(ledger.ever_held(mirrored), held_ids(ledger.ingested.values()))
    if not len(unheld):
        return set(), warnings
    stored = head.table("episodes")
    of_logs = stored["id"].filter(pc.not_equal(stored["source"], WRITER))
    return set(np.intersect1d(unheld, of_logs.to_numpy()).tolist()), warnings
