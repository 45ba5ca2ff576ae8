"""The section on findings: an audit of every episode, or of a sample if that would take long."""

from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from rollstore.auditing import audited_fields, examine
from rollstore.auditing.findings import Finding, by_episode, exclude_command
from rollstore.cameras.shapes import is_image
from rollstore.episode import Ints
from rollstore.storage.parts.zarr_array import chunking
from rollstore.storage.selection import Selection

_LISTED = 12  # Episodes. Each gets a close-up, so this bounds the size of the page.
_BUDGET = 20e9  # In decoded bytes of pixels, of which an audit takes about 1e9 a second.
_NUMBER_COST = 10  # A byte of numbers takes as long as this many of pixels.
_EPISODE_COST = 2000  # In the same unit, for what is measured of an episode however short it is.


@dataclass(frozen=True)
class FindingsSection:
    audited: Ints  # The ids of the episodes that were compared.
    flagged: dict[int, list[Finding]]  # By id, with the worst episode first.
    listed: dict[int, list[Finding]]  # The first of those.
    warnings: list[str]
    command: str  # It excludes the listed episodes.


def findings_section(selection: Selection, requested: list[int]) -> FindingsSection:
    audited = _affordable(selection, requested)
    findings, warnings = examine(audited)
    flagged = by_episode(findings)
    listed = dict(islice(flagged.items(), _LISTED))
    command = exclude_command(selection.snapshot.backend.location, [*chain(*listed.values())])
    return FindingsSection(audited.ids, flagged, listed, warnings, command)


def _affordable(selection: Selection, requested: list[int]) -> Selection:
    """Every episode, or else those requested and a random sample that fits the budget."""
    fields = audited_fields(selection, []).values()
    step_cost = sum(f.row_bytes * (1.0 if is_image(f) else _NUMBER_COST) for f in fields)
    costs = selection.lengths * step_cost + _EPISODE_COST
    if costs.sum() <= _BUDGET:
        return selection
    # An episode that is read without its neighbours still decodes whole chunks.
    costs += sum(chunking(field)[0] * field.row_bytes for field in fields)
    fits = costs <= _BUDGET
    wanted = fits & np.isin(selection.ids, requested)
    others = np.random.default_rng(0).permutation(np.flatnonzero(fits & ~wanted))
    wanted[others[np.cumsum(costs[others]) <= _BUDGET]] = True
    return selection.narrow(np.flatnonzero(wanted))
