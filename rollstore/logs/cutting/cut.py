"""Cutting a tape into episodes, without its absorbing rows."""

from typing import Any

import numpy as np

from rollstore.episode import Ints
from rollstore.logs.cutting.absorbing import find_absorbing
from rollstore.logs.cutting.absorbing.rows import rows_before
from rollstore.logs.cutting.boundaries import flags_end_episodes, unflagged_ends
from rollstore.logs.cutting.endings import decide_endings
from rollstore.logs.cutting.fields import choose_fields, choose_finals, observation_breaks
from rollstore.logs.cutting.recipe_edits import reshape
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.flags import read_flags
from rollstore.logs.layouts.helpers.meta import fits_catalog
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def cut_tape(tape: Tape, recipe: Recipe, findings: Findings) -> list[Cut]:
    """One cut, unless the tape is all filler or its episodes come to differ in their fields."""
    flags = read_flags(tape, recipe)
    filler = find_absorbing(tape, flags, recipe, findings)
    findings.rows["absorbing"] += int(filler.rows.sum())
    real = ~filler.rows
    if not real.any():
        findings.warn("All the rows of some episodes are absorbing.")
        return []

    is_last = (flags.edges | rows_before(filler.rows)) & real
    is_last[-1] = real[-1]
    if filler.terminal is not None:
        is_last |= filler.terminal
    breaks = observation_breaks(tape, recipe)
    inner = flags.ended & real & ~is_last
    flags_cut = flags_end_episodes(tape, flags, inner, is_last, breaks, recipe)
    if inner.any() and flags.edges.any():
        reason = f"flags inside its episodes {'end them' if flags_cut else 'are kept as a field'}"
        findings.decided("cut.boundary", "flags" if flags_cut else "layout", reason)
    if flags_cut:
        is_last |= inner
    # Ends that were found by a break say nothing on whether the writer recorded resets.
    joins = is_last & np.append(real[1:], False)
    if breaks is not None:
        is_last |= unflagged_ends(real & ~is_last, breaks, recipe, findings)

    last = np.flatnonzero(is_last)
    starts = np.flatnonzero(real & np.append(True, (is_last | filler.rows)[:-1]))
    lengths = last + 1 - starts
    if (
        len(last) == 1
        and not recipe.cut.max_length
        and not (flags.recorded or flags.edges.any() or filler.rows.any())
    ):
        findings.warn(
            "Nothing in it marks where episodes end, so it was read as one episode. If a key does, "
            "name it in a recipe with roles.done, roles.not_done or roles.first. If none does, "
            "cut.max_length makes several episodes of it.",
            "no_boundaries",
        )
    endings = decide_endings(last, lengths, flags, filler, recipe, findings)
    following, derived = choose_finals(tape, real & ~is_last, joins, breaks, findings)
    fields = choose_fields(tape, flags, None if flags_cut else inner, findings, derived)
    following = {
        name: array if array.ndim == fields[name].ndim else array[:][..., 0]
        for name, array in following.items()
        if name in fields
    }
    meta = _meta(tape, starts, endings.names[-1] == "unfinished", findings)
    clock = tape.roles.key.get("time")
    cut = Cut(starts, lengths, tape.source_rows(starts), endings, meta, fields, following, clock)
    return reshape(cut, recipe, findings)


def _meta(tape: Tape, starts: Ints, unfinished: bool, findings: Findings) -> dict[str, list[Any]]:
    count = len(starts)
    pieces = tape.piece_of(starts).tolist()
    meta = {key: [value] * count for key, value in tape.constants.items()}
    meta |= {key: [values[i] for i in pieces] for key, values in tape.per_piece.items()}
    for key, array in tape.spare.items():
        owners: list[int] | range = range(count)
        if tape.ends is not None and len(array) == len(tape.ends):
            owners = pieces
        elif count == 1 and len(array) > 1:  # Such as the initial state of a file's one episode.
            if fits_catalog(key, array, findings):
                meta[key] = [array[:].tolist()]
            continue
        elif len(array) not in (count, count - unfinished):
            findings.left_out(key, "it has neither a row per step nor a row per episode")
            continue
        if fits_catalog(key, array, findings, skip_axes=1):
            values = [*array[:].tolist(), None]
            meta[key] = [values[i] for i in owners]
    return meta
