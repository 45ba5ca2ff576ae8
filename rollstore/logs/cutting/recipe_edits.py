"""What a recipe does to episodes once they are cut: to their fields, ends and lengths."""

from dataclasses import replace
from functools import partial

import numpy as np

from rollstore.episode import FLAGS, NEXT, Bools, Values, ranges, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import Array, all_in_row, mapped, slabs
from rollstore.logs.cutting.endings import Endings
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.recipe import Recipe, TrimSettings


def reshape(cut: Cut, recipe: Recipe, findings: Findings) -> list[Cut]:
    cut = _edit_fields(cut, recipe, findings)
    if recipe.trim.start or recipe.trim.end:
        cut = _trim(cut, recipe.trim, findings)
    if recipe.cut.max_length is not None:
        cut = _shorten(cut, recipe.cut.max_length)
    return _strip_indicator(cut) if recipe.cut.strip_indicator else [cut]


def _edit_fields(cut: Cut, recipe: Recipe, findings: Findings) -> Cut:
    """Drop, then rename, then cast."""
    rules, fields, following, names = recipe.fields, {}, {}, {}
    for name, array in cut.fields.items():
        if matches_any(name, rules.drop):
            findings.dropped[name] = "the recipe drops it"
            continue
        old = next((old for old in rules.rename if under(name, old)), None)
        new = names[name] = name if old is None else rules.rename[old] + name.removeprefix(old)
        if new in fields or new in FLAGS or not new:
            raise SourceError(f"The recipe's fields.rename gives a name that is taken: '{new}'.")
        dtype = next((dtype for group, dtype in rules.cast.items() if under(new, group)), None)
        fields[new] = _cast(new, array, dtype)
        if name in cut.following:
            following[new] = _cast(NEXT + new, cut.following[name], dtype)
    if not fields:
        raise SourceError("The recipe's fields.drop leaves it no field. Drop fewer.")
    for setting, keys, known in (
        ("rename", rules.rename, cut.fields),
        ("cast", rules.cast, fields),
    ):
        for key in (key for key in keys if not any(under(name, key) for name in known)):
            findings.warn(
                f"The recipe's fields.{setting} names no field with '{key}'."
                + suggestion(key, known)
            )
    return replace(cut, fields=fields, following=following, clock=names.get(cut.clock or ""))


def _cast(name: str, array: Array, dtype: str | None) -> Array:
    if dtype is not None and array.dtype.kind not in "biuf":
        raise SourceError(
            f"'{name}' is not real numbers, so it cannot be cast. Correct fields.cast."
        )
    return array if dtype is None else mapped(array, partial(_cast_rows, name, dtype))


def _cast_rows(name: str, dtype: str, rows: Values) -> Values:
    with np.errstate(all="ignore"):
        cast = rows.astype(dtype)
    if cast.dtype.kind != "f" and (changed := rows[cast != rows]).size:
        raise SourceError(
            f"'{name}' holds {changed[0]}, which {dtype} cannot. Correct fields.cast."
        )
    return cast


def _trim(cut: Cut, rule: TrimSettings, findings: Findings) -> Cut:
    active = np.flatnonzero(~_idle(cut, rule))
    stops = cut.starts + cut.lengths
    if rule.idle == "still":  # What an episode's last row leads to is not in the next row.
        active = np.setdiff1d(active, (stops - 1)[cut.lengths > 1])
    low, high = active.searchsorted(cut.starts), active.searchsorted(stops)
    for i in np.flatnonzero(low == high).tolist():
        row, length = int(cut.source_rows[i]), int(cut.lengths[i])
        findings.reject(row, length, "steps", rule.field, "a step that is not idle", "none")
    busy = np.flatnonzero(low < high)
    cut, stops = cut.take(busy), stops[busy]
    starts = active[low[busy]] if rule.start else cut.starts
    # The row that a movement arrives at is kept with it.
    ends = active[high[busy] - 1] + 1 + (rule.idle == "still")
    ends = np.minimum(ends, stops) if rule.end else stops
    findings.rows["trimmed"] += int(cut.lengths.sum() - (ends - starts).sum())
    had_ended = cut.endings.terminated | cut.endings.truncated
    return replace(
        cut,
        starts=starts,
        lengths=ends - starts,
        source_rows=cut.source_rows + starts - cut.starts,
        endings=_cut_short(cut.endings, (ends < stops) & had_ended),
    )


def _idle(cut: Cut, rule: TrimSettings) -> Bools:
    arrays = [a for name, a in cut.fields.items() if under(name, rule.field) and a.dtype != object]
    if not arrays:
        raise SourceError(
            f"The recipe trims by '{rule.field}', and there is no such field of numbers. "
            f"Set trim.field to one of {listing(cut.fields)}."
        )
    idle = np.ones(len(arrays[0]), bool)
    still = rule.idle == "still"
    for array in arrays:
        for span in slabs(array, 0, len(array) - still):
            rows = array[span.start : span.stop + still].astype(np.result_type(array.dtype, "f4"))
            idle[span] &= all_in_row(
                np.abs(np.diff(rows, axis=0) if still else rows) <= rule.tolerance
            )
    return idle


def _shorten(cut: Cut, longest: int) -> Cut:
    counts = -(-cut.lengths // longest)
    skipped = ranges(np.zeros_like(counts), counts) * longest
    cut = cut.take(np.repeat(np.arange(len(counts)), counts))
    return replace(
        cut,
        starts=cut.starts + skipped,
        lengths=np.minimum(cut.lengths - skipped, longest),
        source_rows=cut.source_rows + skipped,
        endings=_cut_short(cut.endings, cut.lengths - skipped > longest),
    )


def _cut_short(endings: Endings, short: Bools) -> Endings:
    """An episode that rollstore ends early has not terminated there."""
    names = np.where(short, "truncated", endings.names)
    return Endings(names, endings.terminated & ~short, endings.truncated | short)


def _strip_indicator(cut: Cut) -> list[Cut]:
    """Without its dimension the absorbing state would be a state of zeros, so it is no final."""
    if getattr(cut.fields.get("observation"), "ndim", 0) != 2:
        raise SourceError(
            "Its observation is no vector. Remove cut.strip_indicator from the recipe."
        )
    stripped = replace(
        cut, fields={**cut.fields, "observation": mapped(cut.fields["observation"], _strip)}
    )
    if (following := cut.following.get("observation")) is None:
        return [stripped]
    indicator = np.concatenate([following[span][:, -1] for span in slabs(following)])
    absorbed = indicator[cut.starts + cut.lengths - 1] != 0
    others = {name: array for name, array in cut.following.items() if name != "observation"}
    finals = {**others, "observation": mapped(following, _strip)}
    return [
        replace(stripped.take(np.flatnonzero(absorbed)), following=others),
        replace(stripped.take(np.flatnonzero(~absorbed)), following=finals),
    ]


def _strip(rows: Values) -> Values:
    if not np.isin(rows[:, -1], (0, 1)).all():
        raise SourceError(
            "Its observation's last dimension is no indicator. Remove cut.strip_indicator."
        )
    return rows[:, :-1]
