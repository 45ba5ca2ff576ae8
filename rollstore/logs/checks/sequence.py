"""Checks that an episode's steps make sense together."""

from collections.abc import Iterator

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.logs.arrays import any_in_row
from rollstore.logs.checks.base import CheckInput, Failure, first_rows
from rollstore.logs.layouts.helpers.vocabulary import plain

_AVAILABILITY = ("avactions", "availactions", "availableactions", "actionmask", "actionmasks")


def time_order(block: CheckInput) -> Iterator[Failure]:
    episodes, name = block.episodes, block.clock
    if name is None or name not in episodes.data or episodes.data[name].dtype.kind not in "iuf":
        return
    clock = episodes.data[name]
    backwards = np.append(False, any_in_row(clock[1:] < clock[:-1]))
    backwards[episodes.starts] = False
    # A `time` that mostly wanders or falls is a duration or a countdown, unless the recipe says.
    if block.recipe.roles.time or "stamp" in name.lower() or backwards.mean() < 0.25:
        for episode, row, step in first_rows(episodes, np.flatnonzero(backwards)):
            found = f"{clock[row]} after {clock[row - 1]} at step {step}"
            yield Failure(episode, name, "time that runs forwards", found)


def available_action(block: CheckInput) -> Iterator[Failure]:
    data = block.episodes.data
    for name in data if "action" in data else ():
        if plain(name.rpartition(".")[2]) not in _AVAILABILITY or data[name].dtype == object:
            continue
        if (forbidden := _forbidden(data["action"], data[name] != 0)) is None:
            continue
        if "alive" in data and data["alive"].shape == forbidden.shape:
            forbidden &= data["alive"]
        warning = f"Some actions are ones that '{name}' forbids."
        for episode, _, step in first_rows(block.episodes, np.flatnonzero(any_in_row(forbidden))):
            found = f"another at step {step}"
            yield Failure(episode, "action", f"what '{name}' allows", found, warning)


def _forbidden(action: Values, allowed: Bools) -> Bools | None:
    """For one-hot actions or for their numbers. None for any other kind."""
    if action.dtype == object or allowed.ndim < 2:
        return None
    if action.shape == allowed.shape:
        one_hot = np.isin(action, (0, 1)).all()
        return np.asarray(((action != 0) & ~allowed).any(axis=-1)) if one_hot else None
    if action.shape not in (allowed.shape[:-1], (*allowed.shape[:-1], 1)):
        return None
    chosen = action.reshape(*allowed.shape[:-1], 1) == np.arange(allowed.shape[-1])
    return np.asarray(~(chosen & allowed).any(axis=-1))


def unfinished(block: CheckInput) -> Iterator[Failure]:
    for i in np.flatnonzero(block.endings == "unfinished").tolist():
        yield Failure(
            i, None, "an end flag", "none", "Its last episode is unfinished. It was kept."
        )
