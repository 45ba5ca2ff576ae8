"""Turning the warnings of many sources into a list that is short enough to read."""

import re
from collections import defaultdict
from collections.abc import Mapping

from rollstore.errors import listing
from rollstore.logs.cutting.cut import NO_BOUNDARIES
from rollstore.logs.vocabulary import names_episode

_MOST_ALIKE = 3  # More warnings than this that differ only in names and numbers become one.
_FEWEST_DEMOS = 3  # So many logs without boundaries are taken for an episode each.
_NAME = re.compile(r"(?<!\w)'([^']*)'")
_NUMBER = re.compile(r"\d[\d,.]*")


def merged(sources_by_warning: Mapping[str, list[str]]) -> list[str]:
    """Each kind of warning once, after the first source that has it."""
    kinds: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for warning, sources in sources_by_warning.items():
        if warning == NO_BOUNDARIES:
            sources = [] if len(sources) >= _FEWEST_DEMOS else list(filter(_may_be_many, sources))
        if sources:
            kinds[_NUMBER.sub("", _NAME.sub("", warning))][warning] = sources
    lines = []
    for alike in kinds.values():
        if len(alike) <= _MOST_ALIKE:
            lines += [_line(warning, sources) for warning, sources in alike.items()]
            continue
        first, *others = alike
        names = dict.fromkeys(name for each in others for name in _NAME.findall(each))
        names = {name: None for name in names if name not in _NAME.findall(first)}
        sources = list(dict.fromkeys(source for each in alike.values() for source in each))
        lines.append(
            f"{_line(first, sources)} {len(others):,} more warnings are like this one"
            f"{f', about {listing(names)}' if names else ''}. `rollstore inspect` shows each."
        )
    return lines


def _line(warning: str, sources: list[str]) -> str:
    more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
    return f"{sources[0]}{more}: {warning}"


def _may_be_many(source: str) -> bool:
    """Whether a log may hold many episodes. One that is named as `demo_3.npz` is does not."""
    name = source.rpartition("/")[2]
    return not (names_episode(name) and re.match(r"[a-z]+(?<!s)[_-]?\d", name, re.I))
