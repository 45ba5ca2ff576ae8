"""What a recipe does to episodes once they are cut: to their fields, ends and lengths."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rollstore.episode import NEXT, Bools, Values, camera_of, ranges, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import Array, all_in_row, is_text, mapped, slabs
from rollstore.logs.cutting.camera_settings import with_camera_settings
from rollstore.logs.cutting.endings import Endings
from rollstore.logs.cutting.field_settings import cast_rows, edited_fields, require_castable
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.recipe import Recipe, TrimSettings


def reshape(cut: Cut, recipe: Recipe, findings: Findings) -> list[Cut]:
    """Apply the recipe's `fields`, `trim`, `cut.max_length` and `cut.strip_indicator`, in order."""
    cut = _edit_fields(cut, recipe, findings)
    if recipe.trim.start or recipe.trim.end:
        cut = _trim(cut, recipe.trim, findings)
    if recipe.cut.max_length is not None:
        cut = _shorten(cut, recipe.cut.max_length)
    return _strip_indicator(cut) if recipe.cut.strip_indicator else [cut]


def _edit_fields(cut: Cut, recipe: Recipe, findings: Findings) -> Cut:
    settings = recipe.fields
    edited = edited_fields(cut.fields, settings)
    fields, following = {}, {}
    for name, array in cut.fields.items():
        if name not in edited:
            findings.dropped[name] = "the recipe drops it"
            continue
        new, dtype = edited[name]
        fields[new] = with_camera_settings(new, _cast(new, array, dtype), recipe.cameras)
        if name in cut.following:
            later = _cast(NEXT + new, cut.following[name], dtype)
            following[new] = with_camera_settings(new, later, recipe.cameras)
    _warn_of_unknown("fields.rename", settings.rename, cut.fields, findings)
    _warn_of_unknown("fields.cast", settings.cast, fields, findings)
    cameras = {name: array for name, array in fields.items() if camera_of(array)}
    _warn_of_unknown("cameras.encode", recipe.cameras.encode, cameras, findings)
    _warn_of_unknown("cameras.bgr", recipe.cameras.bgr, cameras, findings)
    clock = edited[cut.clock].name if cut.clock and cut.clock in edited else None
    return replace(cut, fields=fields, following=following, clock=clock)


def _warn_of_unknown(
    setting: str, keys: Iterable[str], fields: Mapping[str, Array], findings: Findings
) -> None:
    for key in keys:
        if not any(under(name, key) for name in fields):
            hint = suggestion(key, fields)
            findings.warn(f"The recipe's {setting} names no field with '{key}'.{hint}")


def _cast(name: str, array: Array, dtype: str | None) -> Array:
    if dtype is None:
        return array
    require_castable(name, array.dtype)
    return mapped(array, partial(cast_rows, name, dtype))


def _trim(cut: Cut, trim: TrimSettings, findings: Findings) -> Cut:
    """Remove the idle steps from each episode's start or end. One that is all idle is rejected."""
    active = np.flatnonzero(~_idle(cut, trim))
    stops = cut.starts + cut.lengths
    if trim.idle == "still":  # What an episode's last row leads to is not in the next row.
        active = np.setdiff1d(active, (stops - 1)[cut.lengths > 1])
    low, high = active.searchsorted(cut.starts), active.searchsorted(stops)
    for i in np.flatnonzero(low == high).tolist():
        row, length = int(cut.source_rows[i]), int(cut.lengths[i])
        expected = "a step that is not idle"
        findings.reject(row, length, "steps", trim.field, expected=expected, found="none")
    busy = np.flatnonzero(low < high)
    cut = cut.take(busy)
    stops = stops[busy]
    starts = active[low[busy]] if trim.start else cut.starts
    ends = active[high[busy] - 1] + 1
    if trim.idle == "still":  # The row that a movement arrives at is kept with it.
        ends += 1
    ends = np.minimum(ends, stops) if trim.end else stops
    findings.rows["trimmed"] += int(cut.lengths.sum() - (ends - starts).sum())
    had_ended = cut.endings.terminated | cut.endings.truncated
    return replace(
        cut,
        starts=starts,
        lengths=ends - starts,
        source_rows=cut.source_rows + starts - cut.starts,
        endings=_cut_short(cut.endings, (ends < stops) & had_ended),
    )


def _idle(cut: Cut, trim: TrimSettings) -> Bools:
    """For each row, whether the trimmed field is zero, or for "still" equals the next row's."""
    arrays = [a for name, a in cut.fields.items() if under(name, trim.field) and not is_text(a)]
    if not arrays:
        raise SourceError(
            f"The recipe trims by '{trim.field}', and there is no such field of numbers. "
            f"Set trim.field to one of {listing(cut.fields)}."
        )
    idle = np.ones(len(arrays[0]), bool)
    still = trim.idle == "still"
    ahead = 1 if still else 0
    for array in arrays:
        for span in slabs(array, 0, len(array) - ahead):
            rows = array[span.start : span.stop + ahead].astype(np.result_type(array.dtype, "f4"))
            movement = np.diff(rows, axis=0) if still else rows
            idle[span] &= all_in_row(np.abs(movement) <= trim.tolerance)
    return idle


def _shorten(cut: Cut, longest: int) -> Cut:
    """Divide each episode into parts of at most `longest` steps."""
    counts = -(-cut.lengths // longest)  # Rounded up.
    skipped = ranges(np.zeros_like(counts), counts) * longest
    cut = cut.take(np.repeat(np.arange(len(counts)), counts))
    return replace(
        cut,
        starts=cut.starts + skipped,
        lengths=np.minimum(cut.lengths - skipped, longest),
        source_rows=cut.source_rows + skipped,
        skipped=cut.skipped + skipped,
        endings=_cut_short(cut.endings, cut.lengths - skipped > longest),
    )


def _cut_short(endings: Endings, short: Bools) -> Endings:
    """The endings with the `short` episodes truncated: they did not terminate where they stop."""
    names = np.where(short, "truncated", endings.names)
    return Endings(
        names=names, terminated=endings.terminated & ~short, truncated=endings.truncated | short
    )


def _strip_indicator(cut: Cut) -> list[Cut]:
    """Remove the observation's indicator dimension.

    Without it the absorbing state would be a state of zeros. So the episodes that end in that state
    get no final observation, and make a cut of their own.
    """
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
