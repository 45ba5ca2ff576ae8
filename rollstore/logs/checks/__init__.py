"""Checks. Each has a stable name and a default level, which the recipe can change."""

from collections.abc import Callable, Iterator

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.logs import plugins
from rollstore.logs.checks import sequence, values
from rollstore.logs.checks.base import CheckInput, Failure
from rollstore.logs.findings import Findings

_QUARANTINES, _WARNS = (
    ["quarantine", "refuse", "warn", "off"],
    ["warn", "quarantine", "refuse", "off"],
)
_UNSTORABLE, _OF_A_SOURCE = ["quarantine", "refuse"], ["warn", "refuse", "off"]

_ON_EPISODES: dict[str, Callable[[CheckInput], Iterator[Failure]]] = {
    "finite": values.finite,
    "length": values.length,
    "bounds": values.bounds,
    "time_order": sequence.time_order,
    "available_action": sequence.available_action,
    "unfinished": sequence.unfinished,
}
# The levels that each check can have. The first is its default.
LEVELS = {
    **dict.fromkeys(["steps", "rows", "schema"], _UNSTORABLE),
    **dict.fromkeys(["finite", "length", "bounds", "time_order"], _QUARANTINES),
    **dict.fromkeys(["available_action", "unfinished"], _WARNS),
    **dict.fromkeys(
        ["time_limit", "constant", "not_stored", "padding", "missing_flags"], _OF_A_SOURCE
    ),
    **dict.fromkeys(["missing_final", "absorbing", "no_boundaries"], _OF_A_SOURCE),
    "empty_split": ["warn", "off"],
}


def validate(block: CheckInput, source_rows: Ints, findings: Findings) -> Bools:
    """Which episodes pass. Each of the others is quarantined for the first check that it fails."""
    episodes, passed = block.episodes, np.ones(len(block.episodes), bool)
    custom = {name: _each_episode(name, check) for name, check in plugins.checks().items()}
    for name, check in (_ON_EPISODES | custom).items():
        level = findings.levels.get(name, LEVELS.get(name, _QUARANTINES)[0])
        for i, field, expected, found, warning in () if level == "off" else check(block):
            if passed[i] and level == "warn":
                subject = f"'{field}'" if field else "An episode"
                findings.warn(
                    warning or f"{subject} fails the {name} check, which expects {expected}."
                )
            elif passed[i]:
                passed[i] = False
                start, length = int(source_rows[i]), int(episodes.lengths[i])
                findings.reject(start, length, name, field, expected, found)
    return passed


def _each_episode(name: str, check: plugins.Check) -> Callable[[CheckInput], Iterator[Failure]]:
    def run(block: CheckInput) -> Iterator[Failure]:
        episodes = block.episodes
        for i, (start, length) in enumerate(zip(episodes.starts, episodes.lengths, strict=True)):
            episode = {field: rows[start : start + length] for field, rows in episodes.data.items()}
            for view in episode.values():
                view.flags.writeable = False
            if problem := plugins.call("check", name, check, episode):
                yield Failure(
                    i, None, "no complaint", str(problem), f"The check '{name}' says: {problem}"
                )

    return run
