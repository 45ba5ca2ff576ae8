"""The flows that check a store, and that keep it small."""

from typing import TypedDict

from rollstore import upkeep
from rollstore.arguments import whole_number
from rollstore.errors import StoreError
from rollstore.flows.reports import (
    bounded,
    literal,
    log_outcome,
    log_warnings,
    save_artifact,
    table,
)
from rollstore.flows.store_flow import store_flow
from rollstore.flows.unattended import prepare_unattended
from rollstore.tasks.prefect_tasks import step
from rollstore.units import parse_seconds
from rollstore.upkeep.compaction import Compaction, compact, describe_compaction
from rollstore.upkeep.garbage_collection import Collection, describe_collection, gc
from rollstore.upkeep.verification import Verdict, describe_verdict

_verify, _compact, _gc = step("verify", upkeep.verify), step("compact", compact), step("gc", gc)


class Maintenance(TypedDict):
    compact: Compaction | None
    gc: Collection


@store_flow
def verify(store: str) -> Verdict:
    """Check every object and episode of a store's newest version. The run fails on damage."""
    prepare_unattended(store)
    verdict: Verdict = _verify(store)
    lines = describe_verdict(verdict).split("\n")
    log_warnings(verdict["warnings"])
    save_artifact("verify", store, *table("Damage", verdict["problems"]) or map(literal, lines))
    if verdict["problems"]:
        *damage, remedy = lines
        raise StoreError("\n".join([*bounded(damage), remedy]))
    return verdict


@store_flow
def maintain(
    store: str, keep: int = 1, grace: str | float = "7d", dry_run: bool = False
) -> Maintenance:
    """Merge small parts, and then remove what no kept version needs."""
    prepare_unattended(store)
    whole_number("keep", keep, 1)
    parse_seconds("grace", grace)
    merged = None if dry_run else _compact(store)
    removed = _gc(store, keep=keep, grace=grace, dry_run=dry_run)
    lines = [describe_compaction(merged)] if merged else []
    lines.append(describe_collection(removed))
    log_outcome(" ".join(lines))
    save_artifact("maintain", store, *map(literal, lines))
    return Maintenance(compact=merged, gc=removed)
