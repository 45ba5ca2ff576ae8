"""What an audit finds, the order in which it is told, and the words for it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypedDict

from rollstore.units import counted

SCORE_LABEL = "audit_score"
SHOWN = 20  # Episodes in the text of an audit.

# An idle field has stuck entries, a blank camera is frozen too, and jerks are many spikes.
_EXPLAINED_BY = {"stuck": "idle", "frozen": "blank", "spike": "jerk"}
_COVERED = 0.8  # The share of a finding's steps that another must span to explain it.


class Finding(TypedDict):
    id: int
    check: str
    field: str | None  # None if it concerns the episode as a whole.
    score: float
    detail: str
    steps: list[int]  # The first step in question, and the one after the last.
    entries: list[int]  # Those in question, as indices into a flattened step, worst first.
    twin: int | None  # The id of the episode that this one nearly repeats.


class Audit(TypedDict):
    store: str
    version: int
    episodes: int
    findings: list[Finding]
    warnings: list[str]
    labelled_version: int | None


def finding(
    episode: int,
    check: str,
    field: str | None,
    score: float,
    detail: str,
    steps: tuple[int, int],
    entries: Iterable[int] = (),
    twin: int | None = None,
) -> Finding:
    """A finding of plain Python values, from those of NumPy."""
    return Finding(
        id=int(episode),
        check=check,
        field=field,
        score=round(float(score), 1),
        detail=detail,
        steps=list(map(int, steps)),
        entries=list(map(int, entries)),
        twin=twin,
    )


def span(start: int, stop: int) -> str:
    return f"at step {start:,}" if stop == start + 1 else f"from step {start:,} to {stop - 1:,}"


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, worst first, without those that repeat another or follow from it."""
    worst_of_kind: dict[int, dict[object, Finding]] = defaultdict(dict)
    for each in sorted(findings, key=lambda each: -each["score"]):
        worst_of_kind[each["id"]].setdefault((each["check"], each["field"]), each)
    kept = [
        each
        for found in worst_of_kind.values()
        for each in found.values()
        if not any(_explains(other, each) for other in found.values())
    ]
    return sorted(kept, key=lambda each: -each["score"])


def _explains(cause: Finding, effect: Finding) -> bool:
    if (cause["check"], cause["field"]) != (_EXPLAINED_BY.get(effect["check"]), effect["field"]):
        return False
    (start, stop), (first, last) = effect["steps"], cause["steps"]
    return min(stop, last) - max(start, first) >= _COVERED * (stop - start)


def by_episode(findings: Iterable[Finding]) -> dict[int, list[Finding]]:
    """The findings of each episode, with the worst episode first."""
    found = defaultdict(list)
    for each in findings:
        found[each["id"]].append(each)
    return dict(found)


def worst(findings: Iterable[Finding], episodes: int = SHOWN) -> list[Finding]:
    """All the findings of the worst episodes, one episode after another."""
    return [each for found in list(by_episode(findings).values())[:episodes] for each in found]


def exclude_command(store: str, findings: Sequence[Finding]) -> str:
    """The command that excludes these findings' episodes, but only one of two duplicates."""
    ids: dict[int, None] = {}
    for each in findings:
        if each["twin"] not in ids:
            ids[each["id"]] = None
    return f"rollstore exclude {shlex.quote(store)} {','.join(map(str, ids))} --reason audit"


def headline(audit: Audit) -> str:
    count, total = len(by_episode(audit["findings"])), counted(audit["episodes"], "episode")
    if not count:
        return f"Nothing stands out among {total}."
    return f"{count:,} of {total} stand{'s' * (count == 1)} out."


def describe_audit(audit: Audit, most: int = SHOWN) -> str:
    """The `most` worst episodes, and last of all the command that would exclude them."""
    episodes = by_episode(audit["findings"])
    shown = list(episodes.values())[:most]
    lines = [headline(audit), *(f"warning: {each}" for each in audit["warnings"])]
    if (version := audit["labelled_version"]) is not None:
        lines.append(f"Version {version} has each episode's score as meta.{SCORE_LABEL}.")
    for found in shown:
        lines.append(f"\nEpisode {found[0]['id']}")
        lines += [f"  {each['score']:5.1f}  {each['check']:9}  {each['detail']}" for each in found]
    if len(episodes) > most:
        lines.append(f"\nAnd {len(episodes) - most:,} more. --top or --json shows them.")
    if shown:
        lines.append("\nLook at them with `rollstore report`, then edit the ids here and run it:")
        lines.append(f"  {exclude_command(audit['store'], worst(audit['findings'], most))}")
    return "\n".join(lines)
