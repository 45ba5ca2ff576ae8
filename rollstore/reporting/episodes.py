"""The section on episodes: choosing those for the table, and those that are shown up close."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollstore.arguments import whole_number
from rollstore.episode import Ints
from rollstore.errors import UsageError
from rollstore.progress import meter
from rollstore.reporting.closeup import FINDINGS, CloseUp, close_up
from rollstore.reporting.findings import FindingsSection
from rollstore.storage.catalog.tables import META
from rollstore.storage.parts.part import Place
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot

_LISTED = 500  # Rows in the table, which bounds the size of the page.
_EXTREMES = 50  # From each end of the returns and of the lengths, this many are always listed.
_EXAMPLES = 3  # Close-ups of each kind: top, bottom and random.
_MOST_REQUESTED = 24
_FRAMES = 800  # The close-ups share about this many.
_META_COLUMNS = 4
_COLUMNS = ("id", "return", "ending", "split", "source", "excluded", *Place._fields)


class ShownEpisode(NamedTuple):
    """An episode that is shown up close."""

    reasons: list[str]  # Why it was chosen, such as "flagged" or "best".
    row: dict[str, Any]
    figures: CloseUp


@dataclass(frozen=True)
class EpisodesSection:
    rows: list[dict[str, Any]]  # In id order.
    extremes: int  # How many from each end of the returns and the lengths are sure to be listed.
    meta: list[str]
    close_ups: dict[int, ShownEpisode]  # By id.


def requested_ids(snapshot: Snapshot, ids: Iterable[int]) -> list[int]:
    """Check the ids to show. An excluded episode may be one, to see whether to restore it."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise UsageError(f"ids must be a list of episode ids, not {ids!r}.")
    known, found = snapshot.table("episodes")["id"].to_numpy(), []
    for each in (whole_number("An episode id", each, 0) for each in ids):
        if each not in found:
            found.append(each)
        if len(found) > _MOST_REQUESTED:
            raise UsageError(
                f"A report shows at most {_MOST_REQUESTED} episodes by id. Ask for fewer, or "
                "write several reports."
            )
    if unknown := ", ".join(str(each) for each in found if each not in known):
        span = f"Its ids lie from {known[0]} to {known[-1]}." if len(known) else "It is empty."
        version = snapshot.manifest.version
        raise UsageError(f"Version {version} has no episode with id {unknown}. {span}")
    return found


def episodes_section(
    selection: Selection, findings: FindingsSection, requested: list[int]
) -> EpisodesSection:
    ids, returns = selection.ids, selection.column("return").to_numpy()
    by_length = np.argsort(-selection.lengths, kind="stable")
    by_return = np.argsort(-returns, kind="stable")[: np.count_nonzero(~np.isnan(returns))]
    shuffled = np.random.default_rng(0).choice(ids, min(len(ids), _LISTED), replace=False).tolist()

    twins = [each["twin"] for found in findings.listed.values() for each in found[:FINDINGS]]
    chosen: dict[str, list[int]] = {
        "requested": requested,
        "flagged": list(dict.fromkeys([*findings.listed, *(t for t in twins if t is not None)])),
    }
    if not requested:
        if len(by_return) and returns[by_return[0]] > returns[by_return[-1]]:
            chosen["best"], chosen["worst"] = _examples(ids[by_return])
        elif len(ids) and np.ptp(selection.lengths):
            chosen["longest"], chosen["shortest"] = _examples(ids[by_length])
        taken = {each for some in chosen.values() for each in some}
        chosen["random"] = [each for each in shuffled if each not in taken][:_EXAMPLES]
    reasons = defaultdict(list)
    for reason, some in chosen.items():
        for each in some:
            reasons[each].append(reason)

    snapshot = selection.snapshot
    names = snapshot.table("episodes").column_names
    meta = sorted(name for name in names if name.startswith(META))[:_META_COLUMNS]
    extremes = [*_both_ends(ids[by_return]), *_both_ends(ids[by_length])]
    inside = [each for each in reasons if each in ids]
    listed = sorted(list(dict.fromkeys([*inside, *extremes, *shuffled]))[:_LISTED])
    rows = _rows(snapshot, [*listed, *reasons], meta)

    close_ups = {}
    meter().begin("Drawing episodes", len(reasons))
    for each, why in reasons.items():
        place = Place(*(rows[each][name] for name in Place._fields))
        found = findings.flagged.get(each, [])
        figures = close_up(snapshot.part(place.part), place, found, _FRAMES // len(reasons))
        close_ups[each] = ShownEpisode(why, rows[each], figures)
        meter().advance(1)
    return EpisodesSection([rows[each] for each in listed], _EXTREMES, meta, close_ups)


def _examples(ranked: Ints) -> tuple[list[int], list[int]]:
    count = min(_EXAMPLES, (len(ranked) + 1) // 3)
    return ranked[:count].tolist(), ranked[::-1][:count].tolist()


def _both_ends(ranked: Ints) -> list[int]:
    return [*ranked[:_EXTREMES].tolist(), *ranked[-_EXTREMES:].tolist()]


def _rows(snapshot: Snapshot, ids: list[int], meta: list[str]) -> dict[int, dict[str, Any]]:
    table = snapshot.table("episodes").select(list(dict.fromkeys([*_COLUMNS, *meta])))
    few = table.take(table["id"].to_numpy().searchsorted(ids))
    return {row["id"]: row for row in few.to_pylist()}
