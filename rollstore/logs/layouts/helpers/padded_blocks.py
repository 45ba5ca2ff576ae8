"""Evidence that a log's arrays have the shape (episodes, steps, ...), and of their padding."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, flat_rows, is_text, slabs
from rollstore.logs.compare import MOST_BREAKS, rows_differ
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.evidence import has_few_states
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.layouts.helpers.tape import first_array, lead_array, twin_arrays
from rollstore.logs.vocabulary import (
    END_FLAGS,
    MASKS,
    SIGNALS,
    may_be_returns,
    plain,
)

# If this share of a block's rows is flagged at the very end, each row is an episode. Environments
# that run side by side seldom finish together.
_FEWEST_ENDED = 0.5
_FEWEST_FOLLOWING = 20  # Where there are few states, fewer than this may follow on by chance.
_RETURN_TOLERANCE = 1e-4  # Relative. The writer may have summed in another order or precision.
_CHANNELS = (3, 4)  # RGB and RGBA.


class Lengths(NamedTuple):
    """The number of real steps in each episode of a padded block, and how that is known."""

    values: Ints | None  # None if a mask gives them, which is applied to the tape.
    evidence: str
    key: str | None  # The key that gave them, which need not be stored.


def _follows_on(now: Array, then: Array) -> bool:
    """Whether the next observations are those that come next along the second axis."""
    span = next(iter(slabs(now)))
    own, following = (
        each.reshape(-1, *now.shape[2:]) for each in (then[span][:, :-1], now[span][:, 1:])
    )
    fewest = _FEWEST_FOLLOWING if has_few_states([flat_rows(own)]) else 1
    return len(own) >= fewest and bool(rows_differ(own, following).mean() <= MOST_BREAKS)


class PaddedBlock:
    """A log's arrays, seen as a block of shape (episodes, steps, ...) that may be padded.

    Its methods weigh whether that is what they are, and find the length of each episode.
    """

    def __init__(self, log: Mapping[str, LogValue], roles: Roles) -> None:
        self._log = log
        self._roles = roles
        self._observation = first_array(log, roles, "observation")
        self._action = first_array(log, roles, "action")
        self._reward = first_array(log, roles, "reward")
        self.lead = lead_array(log, roles)

    def has_second_axis(self) -> bool:
        """Whether a second axis needs explaining. A reward or a flag is otherwise one number."""
        widest = self.lead if self._observation is None else self._observation
        marks = [first_array(self._log, self._roles, role) for role in SIGNALS]
        marks += [c for k, c in self._log.items() if plain(k) in MASKS and isinstance(c, ARRAYS)]
        witnesses = [self._reward, *marks]
        if (given := self._given_lengths()) is not None:
            if self.lead.ndim > 1 and 1 < given.max() <= self.lead.shape[1]:
                witnesses.append(self.lead)
        elif all(mark is None for mark in marks) and self._actions_are_block():
            witnesses.append(self._action)
        widths = {array.shape[1] for array in witnesses if array is not None and array.ndim > 1}
        return widest.ndim > 1 and any(w > 1 and widest.shape[1] - w in (0, 1) for w in widths)

    def is_padded(self) -> bool:
        """Whether the log has a mask of its real steps, or gives each episode's length."""
        masks = any(plain(key) in MASKS for key in self._log)
        return masks or self._given_lengths() is not None

    def lengths(self) -> Lengths | None:
        """Each episode's length, by a key or by a mask that can mean nothing else."""
        return self._from_key() or self._from_mask()

    def evidence_of_episodes(self) -> str | None:
        """Why time runs along the second axis, in a block with no padding."""
        if self.lead.ndim < 2:
            return None
        count, width = self.lead.shape[:2]
        observation = self._observation
        # Vectors of d+1 and d numbers have these shapes too, so it takes a further sign.
        if observation is not None and observation.shape[:2] == (count, width + 1):
            rewarded = self._reward is not None and self._reward.shape[:2] == (count, width)
            if observation.ndim > 2 and (rewarded or self.lead.ndim > 2):
                return "its observations have one more row than its actions, along the second axis"
        for now, then in twin_arrays(self._log, self._roles):
            if now.ndim > 2 and now.shape[1] > 1 and _follows_on(now, then):
                return "its next observations follow on along the second axis"
        if self._reward is not None and self._grid(self._reward) is not None:
            blank = np.isnan(flat_rows(self._reward[:]))
            if blank[:, 0].all() and not blank[:, 1:].any():
                return "its rewards are NaN at the start of the second axis"
        if (key := self._key_of_returns()) is not None:
            return f"'{key}' is the sum of its rewards along the second axis"
        ended = self._ended()
        if ended is not None and ended[:, -1].mean() >= _FEWEST_ENDED and not ended[:, :-1].any():
            return "its flags are set only at the end of the second axis"
        return None

    def is_unflagged(self, padding: Bools | None = None) -> bool:
        """Whether no flag contradicts the reading that each row of the block is one episode."""
        if "first" in self._roles.key or (ended := self._ended()) is None:
            return "first" not in self._roles.key
        real = True if padding is None else ~padding.reshape(ended.shape)[:, 1:]
        return not (ended[:, :-1] & real).any()

    def flagged_rows(self) -> Bools:
        """The rows of the block that have an end flag."""
        ended = self._ended()
        return np.zeros(len(self.lead), bool) if ended is None else np.asarray(ended.any(axis=1))

    def _key_of_returns(self) -> str | None:
        if self._reward is None or self._grid(self._reward) is None:
            return None
        sums = flat_rows(self._reward[:]).sum(axis=1)
        for key, value in self._log.items():
            fits = may_be_returns(key) and isinstance(value, ARRAYS) and value.shape == sums.shape
            if fits and sums.any() and np.allclose(np.asarray(value), sums, rtol=_RETURN_TOLERANCE):
                return key
        return None

    def _actions_are_block(self) -> bool:
        observation, action = self._observation, self._action
        if observation is None or action is None or observation.ndim < 3:
            return False
        if {"ends", "indices", "episode_id"} & self._roles.key.keys():
            return False
        # Three-channel images beside three-number actions share their second axis by chance.
        channels = observation.ndim == 4 and observation.shape[1] in _CHANNELS
        return action.ndim > 2 or (self._reward is None and not channels)

    def _given_lengths(self) -> Ints | None:
        given = first_array(self._log, self._roles, "lengths")
        count = len(self.lead)
        if given is None or given.shape not in ((count,), (count, 1)) or is_text(given):
            return None
        return given[:].reshape(-1)

    def _from_key(self) -> Lengths | None:
        if (given := self._given_lengths()) is None:
            return None
        key = self._roles.key["lengths"]
        width = self.lead.shape[1]
        if not ((given >= 0) & (given <= width) & (given % 1 == 0)).all():
            raise SourceError(f"'{key}' is not within the {width} steps of its arrays. Correct it.")
        return Lengths(given.astype(np.int64), f"'{key}' gives each padded episode's length", key)

    def _from_mask(self) -> Lengths | None:
        for key, value in self._log.items():
            if plain(key) in MASKS and self._grid(value) is not None:
                return Lengths(None, f"'{key}' marks the real steps of each episode", None)
        return None

    def _ended(self) -> Bools | None:
        keys = self._roles.keys_of(*(role for role in END_FLAGS if role != "not_done"))
        grids = [grid for key in keys if (grid := self._grid(self._log[key])) is not None]
        return np.logical_or.reduce(grids) if grids else None

    def _grid(self, value: LogValue) -> Bools | None:
        """A flag of shape (episodes, steps), if this is one."""
        shape = self.lead.shape[:2]
        if not isinstance(value, ARRAYS) or is_text(value) or len(shape) < 2:
            return None
        return flat_rows(value[:] != 0) if value.shape in (shape, (*shape, 1)) else None
