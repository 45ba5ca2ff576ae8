"""The section on what went wrong: warnings, refused files, the quarantine and exclusions."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.reporting.sources import SourceRow
from rollstore.reporting.wording import text
from rollstore.storage.snapshot import Snapshot
from rollstore.summary import Quarantined, explain

_LISTED = 50  # Entries in each list, which bounds the size of the page.
_GROUPS = 20  # Kinds of failure in the quarantine, commonest first.
_EXAMPLES = 10  # Of each kind of failure.

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Listing(Generic[_Item]):
    """How many items there are, and the first few of them."""

    count: int
    first: list[_Item]


@dataclass(frozen=True)
class Failures:
    """The quarantined episodes that failed one check on one field."""

    check: str
    field: str | None
    rows: int
    reasons: Listing[str]


@dataclass(frozen=True)
class Problems:
    warnings: Listing[tuple[str, list[str]]]  # Each with its sources.
    refused: Listing[SourceRow]
    quarantine: Listing[Failures]
    excluded: Listing[dict[str, Any]]


def problems_section(snapshot: Snapshot, sources: list[SourceRow]) -> Problems:
    warned = defaultdict(list)
    for source in sources:
        for warning in source.outcome["warnings"]:
            warned[warning].append(source.state.path)
    warnings = sorted(warned.items(), key=lambda pair: -len(pair[1]))
    refused = [source for source in sources if source.state.status == "refused"]
    episodes = snapshot.table("episodes").select(["id", "source", "excluded"])
    excluded = episodes.filter(episodes["excluded"].is_valid())
    return Problems(
        warnings=Listing(len(warnings), warnings[:_LISTED]),
        refused=Listing(len(refused), refused[:_LISTED]),
        quarantine=_quarantine(snapshot.table("quarantine")),
        excluded=Listing(len(excluded), excluded.slice(0, _LISTED).to_pylist()),
    )


def _quarantine(table: pa.Table) -> Listing[Failures]:
    table = table.set_column(
        table.column_names.index("field"), "field", table["field"].fill_null("")
    )
    groups = table.group_by(["check", "field"], use_threads=False).aggregate([([], "count_all")])
    largest = groups.sort_by([("count_all", "descending")]).slice(0, _GROUPS).to_pylist()
    return Listing(len(groups), [_failures(table, g["check"], g["field"]) for g in largest])


def _failures(table: pa.Table, check: str, field: str) -> Failures:
    failed = table.filter(pc.and_(pc.equal(table["check"], check), pc.equal(table["field"], field)))
    # Each piece is shortened on its own, so that a long path cannot crowd out the reason.
    reasons = [
        explain(cast(Quarantined, {key: text(value) for key, value in entry.items()}))
        for entry in failed.slice(0, _EXAMPLES).to_pylist()
    ]
    rows = pc.sum(pc.subtract(failed["stop"], failed["start"])).as_py()
    return Failures(check, field or None, rows, Listing(len(failed), reasons))
