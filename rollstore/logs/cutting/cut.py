"""Cutting a tape into episodes, without its absorbing rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rollstore.episode import Edge, Ints
from rollstore.logs.cutting.absorbing import find_absorbing
from rollstore.logs.cutting.absorbing.rows import rows_before
from rollstore.logs.cutting.boundaries import flags_end_episodes, unflagged_ends
from rollstore.logs.cutting.endings import Endings, decide_endings
from rollstore.logs.cutting.episode_numbers import episodes_of
from rollstore.logs.cutting.fields import choose_fields, choose_finals, observation_breaks
from rollstore.logs.cutting.recipe_edits import reshape
from rollstore.logs.cutting.sidecar_cameras import add_cameras
from rollstore.logs.cutting.sidecar_meta import add_meta
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.cutting.unmatched_steps import without_unmatched
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.evidence import preceding
from rollstore.logs.layouts.helpers.flags import Flags, read_flags
from rollstore.logs.layouts.helpers.meta import fits_catalog
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.sidecars.files import Sidecars
from rollstore.recipe import Recipe

# A log whose end flags are never set may be in its first episode. Once it makes more pieces than
# this, it is taken for a task that never ends.
_MOST_PIECES_UNFINISHED = 10
NO_BOUNDARIES = (
    "Nothing in it marks where episodes end, so it was read as one episode. If a key does, name it "
    "in a recipe with roles.episode_id, roles.done, roles.not_done or roles.first, or with "
    "roles.time if it counts each episode's steps. If none does, cut.max_length makes several "
    "episodes of it."
)


def cut_tapes(
    tapes: list[Tape], files: Sidecars, recipe: Recipe, findings: Findings
) -> Iterator[Cut]:
    """The episodes of a log, with what its sidecars add, and as the recipe edits them."""
    cuts: Iterable[Cut] = (cut for tape in tapes if (cut := _cut_tape(tape, recipe, findings)))
    if files.files or recipe.cameras.files:
        cuts = list(cuts)
        if episodes := episodes_of(cuts, findings):
            cuts = add_cameras(cuts, episodes, files, recipe, findings)
            cuts = add_meta(cuts, episodes, files, recipe, findings)
    for cut in cuts:
        yield from reshape(without_unmatched(cut, findings), recipe, findings)


def _cut_tape(tape: Tape, recipe: Recipe, findings: Findings) -> Cut | None:
    """The episodes of a tape. None if every row is absorbing."""
    flags = read_flags(tape, recipe)
    if flags.doubt:
        findings.doubt(flags.doubt)
    absorbing = find_absorbing(tape, flags, recipe, findings)
    findings.rows["absorbing"] += int(absorbing.rows.sum())
    real = ~absorbing.rows
    if not real.any():
        findings.warn("All the rows of some episodes are absorbing.")
        return None

    is_last = (flags.edges | rows_before(absorbing.rows)) & real
    is_last[-1] = real[-1]
    if absorbing.terminal is not None:
        is_last |= absorbing.terminal
    breaks = observation_breaks(tape, recipe)
    inner = flags.ended & real & ~is_last
    flags_cut = flags_end_episodes(tape, flags, inner, is_last, breaks, recipe)
    if inner.any() and flags.edges.any():
        reason = f"flags inside its episodes {'end them' if flags_cut else 'are kept as a field'}"
        findings.decided("cut.boundary", "flags" if flags_cut else "layout", reason)
    if flags_cut:
        is_last |= inner
    # Ends that were found by a break say nothing on whether the writer recorded resets.
    joins = is_last & preceding(real) & (recipe.cut.next_observation != "final")
    if breaks is not None:
        is_last |= unflagged_ends(real & ~is_last, breaks, recipe, findings)

    last = np.flatnonzero(is_last)
    starts = np.flatnonzero(real & np.append(True, (is_last | absorbing.rows)[:-1]))
    lengths = last + 1 - starts
    marks_ends = flags.recorded or flags.edges.any() or absorbing.rows.any()
    if len(last) == 1 and not marks_ends and not recipe.cut.max_length:
        findings.warn(NO_BOUNDARIES, "no_boundaries")
    lacks_start = (starts == 0) & tape.wrapped
    endings = decide_endings(last, lengths, lacks_start, flags, absorbing, recipe, findings)
    following, derived = choose_finals(tape, real & ~is_last, joins, breaks, findings)
    fields = choose_fields(tape, flags, None if flags_cut else inner, findings, derived)
    following = {  # A reward that has lost its axis of size 1 loses it here too.
        name: array if array.ndim == fields[name].ndim else array[:][..., 0]
        for name, array in following.items()
        if name in fields
    }
    return Cut(
        starts=starts,
        lengths=lengths,
        source_rows=tape.source_rows(starts),
        endings=endings,
        edges=_edges(tape, flags, endings, lengths, recipe),
        skipped=np.zeros_like(starts),
        meta=_meta(tape, starts, endings.names[-1] == "unfinished", findings),
        fields=fields,
        following=following,
        clock=_clock(tape, recipe, findings),
    )


def _clock(tape: Tape, recipe: Recipe, findings: Findings) -> str | None:
    """The field that holds the times of the steps. Streams that were aligned follow their own."""
    aligned = findings.settings.get("align", {}).get("clock")
    if isinstance(aligned, str) and recipe.roles.time is None:
        return tape.roles.name(aligned)
    return tape.roles.key.get("time")


def _edges(tape: Tape, flags: Flags, endings: Endings, lengths: Ints, recipe: Recipe) -> Ints:
    """What the tape leaves open: the start of its first episode, and the ends that have no flag."""
    edges, last_ending = np.zeros_like(lengths), endings.names[-1]
    if flags.recorded:  # A list may hold an open episode for each of several environments.
        edges[endings.names == "unknown"] |= Edge.MAY_LACK_END
    if {"terminated", "truncated"} <= tape.roles.key.keys():  # Any end would have set one.
        edges[endings.names == "unknown"] |= Edge.MAY_LACK_END | Edge.LACKS_END
    edges[0] |= Edge.MAY_LACK_START
    if tape.wrapped:
        edges[0] |= Edge.LACKS_START
    unmarked = last_ending == "unknown" and not flags.edges.any()
    if last_ending == "unfinished" or unmarked:
        edges[-1] |= Edge.MAY_LACK_END | Edge.LACKS_END
        if len(edges) == 1:
            edges[0] |= Edge.UNBOUNDED
            piece = recipe.cut.max_length
            if piece and (unmarked or lengths[0] > _MOST_PIECES_UNFINISHED * piece):
                edges[0] |= Edge.BY_PIECES
    elif last_ending in ("unknown", "truncated"):
        edges[-1] |= Edge.MAY_LACK_END
    return edges


def _meta(tape: Tape, starts: Ints, unfinished: bool, findings: Findings) -> dict[str, list[Any]]:
    """The per-episode values, as a list for each key. An unfinished last episode may lack one."""
    count = len(starts)
    finished = count - 1 if unfinished else count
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
        elif len(array) not in (count, finished):
            findings.left_out(key, "it has neither a row per step nor a row per episode")
            continue
        if fits_catalog(key, array, findings, skip_axes=1):
            values = [*array[:].tolist(), None]
            meta[key] = [values[i] for i in owners]
    return meta
