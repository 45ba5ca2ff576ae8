"""What becomes of the steps for which some stream has no row that is recent enough."""

from dataclasses import replace

import numpy as np

from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.streams import UNMATCHED


def without_unmatched(cut: Cut, findings: Findings) -> Cut:
    """Trim the steps before all streams have begun. Any other such step rejects its episode."""
    marks = {key: array[:] for key, array in cut.fields.items() if key.startswith(UNMATCHED)}
    if not marks:
        return cut
    unmatched = np.logical_or.reduce(list(marks.values()))
    skipped, kept = np.zeros_like(cut.starts), []
    for i, (start, length) in enumerate(zip(cut.starts, cut.lengths.tolist(), strict=True)):
        own = unmatched[start : start + length]
        first = int(own.argmin())
        if 2 * first > length:  # More likely, its clocks do not count from the same moment.
            first = 0
        if own[first:].any():
            step = first + int(own[first:].argmax())
            clock = next(key for key in marks if marks[key][start + step]).removeprefix(UNMATCHED)
            expected = "a time at or before each step's, within align.tolerance"
            row = int(cut.source_rows[i])
            findings.reject(row, length, "rows", clock, expected, found=f"none for step {step}")
        else:
            skipped[i] = first
            kept.append(i)
    findings.rows["trimmed"] += int(skipped.sum())
    if skipped.any() or findings.unused_rows:
        findings.warn(
            "Its streams were aligned by time. The rows that no step uses, and the steps before "
            "every stream had begun, were left out and count as trimmed."
        )
    return replace(
        cut,
        starts=cut.starts + skipped,
        lengths=cut.lengths - skipped,
        source_rows=cut.source_rows + skipped,
        fields={key: array for key, array in cut.fields.items() if key not in marks},
        following={key: array for key, array in cut.following.items() if key not in marks},
    ).take(np.array(kept, np.int64))
