"""Checks. Each has a stable name and a default level, which the recipe can change."""

from collections.abc import Callable, Iterator

import numpy as np

from rollstore.cameras.decoding import pixels
from rollstore.episode import Bools, Ints
from rollstore.logs import plugins
from rollstore.logs.checks import sequence, values
from rollstore.logs.checks.base import CheckInput, Failure
from rollstore.logs.findings import Findings

_QUARANTINES = ["quarantine", "refuse", "warn", "off"]
_WARNS = ["warn", "quarantine", "refuse", "off"]
_UNSTORABLE = ["quarantine", "refuse"]  # An episode that fails cannot be stored at all.
_OF_A_SOURCE = ["warn", "refuse", "off"]  # No one episode is at fault, so none is quarantined.
PLUGIN_LEVELS = _QUARANTINES

_ON_EPISODES: dict[str, Callable[[CheckInput], Iterator[Failure]]] = {
    "frames": values.frames,
    "finite": values.finite,
    "length": values.length,
    "bounds": values.bounds,
    "time_order": sequence.time_order,
    "time_gap": sequence.time_gap,
    "available_action": sequence.available_action,
    "unfinished": sequence.unfinished,
}
# The levels that each check can have. The first is its default.
LEVELS = {
    **dict.fromkeys(["steps", "rows", "schema", "file", "frames"], _UNSTORABLE),
    **dict.fromkeys(["finite", "length", "bounds", "time_order"], _QUARANTINES),
    **dict.fromkeys(["time_gap", "available_action", "unfinished"], _WARNS),
    **dict.fromkeys(
        ["time_limit", "constant", "not_stored", "padding", "missing_flags"], _OF_A_SOURCE
    ),
    **dict.fromkeys(["missing_final", "absorbing", "no_boundaries", "own_splits"], _OF_A_SOURCE),
    **dict.fromkeys(["missing_chunks", "missing_episodes"], _OF_A_SOURCE),
    "empty_split": ["warn", "off"],
}


def validate(block: CheckInput, source_rows: Ints, findings: Findings) -> Bools:
    """Which episodes pass. Each of the others is quarantined for the first check that it fails."""
    passed = np.ones(len(block.episodes), bool)
    custom = {name: _each_episode(name, check) for name, check in plugins.checks().items()}
    for name, check in (_ON_EPISODES | custom).items():
        level = findings.levels.get(name, LEVELS.get(name, PLUGIN_LEVELS)[0])
        if level == "off":
            continue
        for failure in check(block):
            i = failure.episode
            if not passed[i]:
                continue
            if level == "warn":
                subject = f"'{failure.field}'" if failure.field else "An episode"
                general = f"{subject} fails the {name} check, which expects {failure.expected}."
                findings.warn(failure.warning or general)
            else:
                passed[i] = False
                start, length = int(source_rows[i]), int(block.episodes.lengths[i])
                findings.reject(start, length, name, failure.field, failure.expected, failure.found)
    return passed


def _each_episode(name: str, check: plugins.Check) -> Callable[[CheckInput], Iterator[Failure]]:
    """A plugin's check, which takes one episode, as a check that takes many."""

    def run(inputs: CheckInput) -> Iterator[Failure]:
        episodes = inputs.episodes
        for i, (start, length) in enumerate(zip(episodes.starts, episodes.lengths, strict=True)):
            episode = {
                key: pixels(rows[start : start + length]) for key, rows in episodes.data.items()
            }
            for view in episode.values():
                view.flags.writeable = False
            if problem := plugins.call("check", name, check, episode):
                warning = f"The check '{name}' says: {problem}"
                yield Failure(i, None, expected="no complaint", found=str(problem), warning=warning)

    return run
