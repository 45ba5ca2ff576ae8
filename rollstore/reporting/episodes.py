"""The section on episodes: choosing those for the table, and those that are shown up close."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import Ints
from rollstore.progress import meter
from rollstore.reporting.closeup import CloseUp, close_up
from rollstore.storage.catalog.tables import META
from rollstore.storage.parts.part import Place
from rollstore.storage.selection import Selection

_LISTED = 500  # Rows in the table, which bounds the size of the page.
_EXTREMES = 50  # From each end of the returns and of the lengths, this many are always listed.
_CLOSE_UPS = 3  # Of each kind: top, bottom and random.
_META_COLUMNS = 4
_COLUMNS = ("id", "return", "ending", "split", "source", *Place._fields)


class ShownEpisode(NamedTuple):
    """An episode that is shown up close."""

    reason: str  # Why it was chosen, such as "best" or "random".
    row: dict[str, Any]
    figures: CloseUp


@dataclass(frozen=True)
class EpisodesSection:
    rows: list[dict[str, Any]]  # In id order.
    extremes: int  # How many from each end of the returns and the lengths are sure to be listed.
    meta: list[str]
    close_ups: dict[int, ShownEpisode]  # By id.


def episodes_section(selection: Selection) -> EpisodesSection:
    returns = selection.column("return").to_numpy()
    by_length = np.argsort(-selection.lengths, kind="stable")
    by_return = np.argsort(-returns, kind="stable")[: np.count_nonzero(~np.isnan(returns))]
    if len(by_return) and returns[by_return[0]] > returns[by_return[-1]]:
        ranked, top, bottom = by_return, "best", "worst"
    else:
        ranked, top, bottom = by_length, "longest", "shortest"

    shuffled = np.random.default_rng(0).choice(
        len(returns), min(len(returns), _LISTED), replace=False
    )
    ends = min(_CLOSE_UPS, (len(ranked) + 1) // 3)
    if ranked is by_length and len(ranked) and np.ptp(selection.lengths) == 0:
        ends = 0
    reasons = dict.fromkeys(ranked[:ends].tolist(), top)
    reasons |= dict.fromkeys(ranked[::-1][:ends].tolist(), bottom)
    others = [row for row in shuffled.tolist() if row not in reasons]
    reasons |= dict.fromkeys(others[:_CLOSE_UPS], "random")

    extremes = [*_both_ends(by_return), *_both_ends(by_length)]
    listed = sorted(list(dict.fromkeys([*reasons, *extremes, *others]))[:_LISTED])
    names = selection.snapshot.table("episodes").column_names
    meta = sorted(name for name in names if name.startswith(META))[:_META_COLUMNS]
    few = selection.narrow(np.array(listed, np.int64))
    columns = {name: few.column(name).to_pylist() for name in (*_COLUMNS, *meta)}
    rows = {row: {name: columns[name][i] for name in columns} for i, row in enumerate(listed)}

    close_ups = {}
    meter().begin("Drawing episodes", len(reasons))
    for row, reason in reasons.items():
        place = Place(*(rows[row][name] for name in Place._fields))
        figures = close_up(selection.snapshot.part(place.part), place)
        close_ups[rows[row]["id"]] = ShownEpisode(reason, rows[row], figures)
        meter().advance(1)
    return EpisodesSection(list(rows.values()), _EXTREMES, meta, close_ups)


def _both_ends(ranked: Ints) -> list[int]:
    return [*ranked[:_EXTREMES].tolist(), *ranked[-_EXTREMES:].tolist()]
