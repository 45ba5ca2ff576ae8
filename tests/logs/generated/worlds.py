"""Known episodes, with content that is ordinary but looks like filler or like a writer's marks."""

from dataclasses import dataclass

import numpy as np

OBSERVATIONS = ["smooth", "scalar", "one_hot", "cell", "grid", "goal", "from_origin", "image"]
ACTIONS = ["vector", "rest_first", "rest_last", "zero", "discrete", "stop", "one_hot"]
REWARDS = ["dense", "constant", "sparse", "cost", "zero", "coin", "none_at_first"]


@dataclass
class Episode:
    observations: np.ndarray  # T+1 rows.
    actions: np.ndarray
    rewards: np.ndarray
    ending: str  # "terminated", "truncated", or None where the log stops.

    def __len__(self):
        return len(self.actions)

    def steps(self, start, stop):
        ending = self.ending if stop == len(self) else None
        rows = slice(start, stop)
        return Episode(
            self.observations[start : stop + 1], self.actions[rows], self.rewards[rows], ending
        )


class World:
    """One kind of observation, action and reward, and a time limit."""

    def __init__(self, rng):
        self.rng = rng
        self.observation, self.action, self.reward = map(
            self.pick, (OBSERVATIONS, ACTIONS, REWARDS)
        )
        # Small sizes, so that they often equal each other, a length or the number of episodes.
        self.width, self.choices = self.pick([2, 3, 4, 5]), self.pick([2, 3, 4])
        self.limit = self.pick([2, 3, 4, 5, 8, 12, 30])
        self.rests = self.chance(0.25)

    def __repr__(self):
        rests = ", resting" * self.rests
        return f"{self.observation} states, {self.action} actions, {self.reward} rewards{rests}"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return bool(self.rng.random() < share)

    def episodes(self):
        timeouts = self.pick([0, 0.3, 0.3, 1])
        count = self.pick([1, 2, 3, 4, 5, 9])
        return [
            self.episode(self.limit, "truncated")
            if self.chance(timeouts)
            else self.episode(int(self.rng.integers(1, self.limit)), "terminated")
            for _ in range(count)
        ]

    def episode(self, length, ending):
        rest = int(self.rng.integers(min(length, 4))) if self.rests else 0
        observations = self._observations(length + 1 - rest)
        observations = observations[np.minimum(np.arange(length + 1), length - rest)]
        actions, rewards = self._actions(length), self._rewards(length, ending == "truncated")
        if rest and self.action in ("rest_last", "stop"):
            actions[-rest:] = 0
        if rest and self.reward == "cost":
            rewards[-rest:] = 0
        return Episode(observations, actions, rewards, ending)

    def _observations(self, rows):
        rng, kind = self.rng, self.observation
        if kind in ("one_hot", "cell"):
            cells = np.append(0, rng.integers(self.width, size=rows - 1))
            return cells if kind == "cell" else np.eye(self.width, dtype="f4")[cells]
        if kind == "grid":
            return rng.integers(-1, 2, (rows, 2)).astype("f4")
        if kind == "image":
            return rng.integers(256, size=(rows, self.choices, 4, 3), dtype="u1")
        walk = np.cumsum(rng.normal(size=(rows, self.width)), axis=0).astype("f4")
        if kind == "goal":  # The way to the goal, and whether it is reached.
            way = walk[:, :2] - walk[-1, :2] * self.chance(0.6)
            way = np.round(way) if self.width > 3 else way
            return np.c_[way + 0, ~way.any(axis=1)].astype("f4")
        return {"smooth": walk, "scalar": walk[:, 0], "from_origin": walk - walk[0]}[kind]

    def _actions(self, length):
        rng, kind = self.rng, self.action
        if kind == "one_hot":
            return np.eye(self.choices, dtype="f4")[rng.integers(self.choices, size=length)]
        if kind == "discrete":
            return rng.integers(self.choices, size=length)
        if kind == "stop":
            return np.append(rng.integers(1, self.choices, length - 1), 0)
        actions = rng.normal(size=(length, self.choices)).astype("f4")
        actions[
            {"rest_first": 0, "rest_last": -1, "zero": slice(None), "vector": slice(0)}[kind]
        ] = 0
        return actions

    def _rewards(self, length, timed_out):
        won = (np.arange(length) == length - 1) & (not timed_out)
        dense = self.rng.normal(size=length)
        return {
            "dense": dense,
            "constant": np.ones(length),
            "sparse": won * 1.0,
            "cost": won - 1.0,
            "zero": np.zeros(length),
            "coin": (dense > 0) * 1.0,
            "none_at_first": np.append(0, dense[1:]),
        }[self.reward]
