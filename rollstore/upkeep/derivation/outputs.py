"""Checking what a derivation's function gave for one episode, and sorting it by kind."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import FLAGS, NEXT, Episodes, Field, Schema, Values, under
from rollstore.errors import UsageError
from rollstore.steps import arrays_of, leaves
from rollstore.storage.catalog.tables import META
from rollstore.upkeep.derivation.inputs import LOGGED, InputEpisode

_LARGEST_INTEGER = 2**63 - 1  # The catalog holds integers as int64.


class Outputs(NamedTuple):
    steps: Episodes  # One episode, with only the fields that were given. There may be none.
    meta: dict[str, Any]

    @property
    def fields(self) -> Schema:
        """The fields that every episode must get alike. Only some may store a `next_` twin."""
        fields = self.steps.signature.fields
        twins = {NEXT + name for name in fields}
        return {name: field for name, field in fields.items() if name not in twins}


def checked_outputs(given: object, episode: InputEpisode) -> Outputs:
    if not isinstance(given, Mapping):
        raise UsageError(f"It gave {given!r:.80}. Return a dict of fields and single values.")
    values = [(name, value) for name, value in leaves(given) if value is not None]
    twins = {NEXT + name for name, _ in values} - episode.holders.keys()
    # A `next_` value is masked in its last row if the log had nothing after the last step.
    unknown_finals = {name for name, value in values if np.ma.is_masked(value)}
    for name, value in values:
        if name in unknown_finals and not (name in twins and _only_last_is_masked(value)):
            raise UsageError(
                f"'{name}' has masked values, as when the log has no '{NEXT}' value for the last "
                "step. Choose what they are with .filled(value)."
            )
    values = [(n, np.ma.getdata(value) if n in unknown_finals else value) for n, value in values]
    data, meta = {}, {}
    for name, array in arrays_of(values, {}, text=True).items():
        rows = np.asarray(array, object if isinstance(array, str) else None)
        _require_unicode(name, rows)
        if name.startswith(META) or not rows.ndim:
            meta[name.removeprefix(META)] = _meta_value(name, rows)
        else:
            data[name] = np.ascontiguousarray(_field_values(name, rows, episode))
    final = _take_finals(data, unknown_finals, episode)
    return Outputs(Episodes(np.array([episode.place.length]), data, final), meta)


def _only_last_is_masked(value: Values) -> bool:
    return not np.atleast_1d(np.ma.getmaskarray(value))[:-1].any()


def _require_unicode(name: str, values: Values) -> None:
    try:
        "".join([name, *(values.flat if values.dtype.hasobject else ())]).encode()
    except UnicodeEncodeError:
        raise UsageError(f"{name!r} has text that is not valid Unicode. Mend it.") from None


def _meta_value(name: str, value: Values) -> Any:
    kind = value.dtype.kind
    if kind == "c" or (kind == "u" and (value > _LARGEST_INTEGER).any()):
        raise UsageError(
            f"'{name}' is {value.dtype}, and a value for a whole episode is a bool, an int64, a "
            "float or text. Convert it."
        )
    return value.tolist()


def _field_values(name: str, rows: Values, episode: InputEpisode) -> Values:
    length = episode.place.length
    if name in FLAGS or name.startswith(LOGGED):
        raise UsageError(
            f"'{name}' cannot be replaced: an episode keeps its ending and its logged values. "
            "Give it another name."
        )
    if len(rows) != length or not rows.size:
        remedy = f"Give a row for each step, or a single value, or call it '{META}{name}'."
        if len(rows) == length + 1:
            remedy = (
                f"If the last is its value after the last step, give rows[:-1] as '{name}' and "
                f"rows[1:] as '{NEXT}{name}'."
            )
        raise UsageError(
            f"'{name}' has shape {rows.shape}, and the episode's length is {length}. {remedy}"
        )
    for stored in episode.holders:
        if name not in episode.holders and (under(name, stored) or under(stored, name)):
            raise UsageError(
                f"'{name}' cannot stand beside the field '{stored}', because one would be nested "
                "in the other. Give it another name."
            )
    return _reward(rows, episode) if name.removeprefix(NEXT) == "reward" else rows


def _reward(rows: Values, episode: InputEpisode) -> Values:
    """Rewards in the floating dtype that they had, so that a running loader can take them up."""
    if rows.dtype.kind not in "biuf":
        raise UsageError(f"'reward' is {Field.of(rows)}. Give real numbers.")
    if holder := episode.holders.get("reward"):
        dtype = holder.info.signature.fields["reward"].numpy_dtype
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                rows = rows.astype(dtype)
    if not np.isfinite(rows).all():
        raise UsageError(f"'reward' has NaN or infinity, as {rows.dtype}. Give finite numbers.")
    return rows[..., 0] if rows.shape[1:][-1:] == (1,) else rows


def _take_finals(
    data: dict[str, Values], unknown: set[str], episode: InputEpisode
) -> dict[str, Values]:
    """Remove each `next_` twin from `data`, and give the final values that they hold.

    A twin stays a field of its own if the episode stores it as one.
    """
    final, stored = {}, episode.holders
    for name in sorted({*data, *stored}):
        twin = NEXT + name
        if name in data and twin not in data:
            if twin in stored or (name in stored and name in stored[name].info.signature.finals):
                raise UsageError(
                    f"It replaces '{name}', whose value after the last step would be left behind. "
                    f"Give '{twin}' too, worked out from episode['{twin}']."
                )
        elif twin in data and twin not in stored:
            if name not in data:
                raise UsageError(f"'{twin}' is '{name}' one step later. Give '{name}' too.")
            following = data.pop(twin)
            _require_shifted(name, data[name], following)
            if twin not in unknown:
                final[name] = following[-1:]
    return final


def _require_shifted(name: str, rows: Values, following: Values) -> None:
    if Field.of(rows) != Field.of(following) or not np.array_equal(
        rows[1:], following[:-1], equal_nan=rows.dtype.kind in "fc"
    ):
        raise UsageError(
            f"'{NEXT}{name}' is not exactly '{name}' one step later, in the same dtype. Work out "
            "T+1 rows at once, and give rows[:-1] and rows[1:]."
        )
