"""The ways in which programs write episodes down.

Each takes a world and its episodes, and gives a `Log`. One that would give the same file for other
episodes too raises `UndecidedError`, since then no reader and no recipe can be right.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np


class UndecidedError(Exception):
    """The file would not settle which episodes it holds."""


@dataclass
class Log:
    tree: object
    episodes: list
    causes: bool = True  # Whether it tells terminations from time limits.
    finals: bool = False  # Whether it has the final observations.


CONVENTIONS = {}
NAMES = [("observations", "actions", "rewards"), ("obs", "action", "reward")]
FLAGS = {
    "gymnasium": lambda own, late: {"terminated": own, "truncated": late},
    "minari": lambda own, late: {"terminations": own, "truncations": late},
    "d4rl": lambda own, late: {"terminals": own, "timeouts": late},
    "done": lambda own, late: {"dones": np.float32(own | late)},
    "not_done": lambda own, late: {"not_done": np.float32(~(own | late))},
    "none": lambda own, late: {},
}
FLAGGED = list(FLAGS)[:-1]
TWO_FLAGS = FLAGGED[:3]


def convention(write):
    CONVENTIONS[write.__name__] = write
    return write


def require(condition):
    if not condition:
        raise UndecidedError


def require_two_steps(episodes):
    """Episodes of one step each are also a list of steps, from a batch of one environment."""
    require(max(map(len, episodes)) > 1)


class Style:
    """The keys of a log, and where it has the next observations."""

    def __init__(self, world, flags=FLAGGED, nexts=("none", "twin")):
        self.observation, self.action, self.reward = world.pick(NAMES)
        self.flags, self.nexts = world.pick(flags), world.pick(nexts)

    def rows(self, episode):
        last = np.arange(len(episode)) == len(episode) - 1
        flags = (last & (episode.ending == ending) for ending in ("terminated", "truncated"))
        seen = episode.observations
        return {
            self.observation: seen if self.nexts == "extra_row" else seen[:-1],
            **({f"next_{self.observation}": seen[1:]} if self.nexts == "twin" else {}),
            self.action: episode.actions,
            self.reward: episode.rewards,
            **FLAGS[self.flags](*flags),
        }

    def flat(self, episodes):
        return joined([self.rows(episode) for episode in episodes])

    def log(self, tree, episodes):
        return Log(tree, episodes, self.flags in TWO_FLAGS, self.nexts != "none")


def joined(logs, join=np.concatenate):
    return {key: join([log[key] for log in logs]) for key in logs[0]}


def stacked(logs):
    return joined(logs, np.stack)


def window(episodes, start, stop):
    """What rows `start` to `stop` hold of episodes that lie end to end."""
    pieces, at = [], 0
    for episode in episodes:
        low, high = max(start - at, 0), min(stop - at, len(episode))
        pieces += [episode.steps(low, high)] if low < high else []
        at += len(episode)
    return pieces


def cut_anywhere(world, episodes, head=True):
    rows = sum(map(len, episodes))
    start = int(world.rng.integers(rows)) if head and world.chance(0.2) else 0
    stop = int(world.rng.integers(start, rows)) + 1 if world.chance(0.4) else rows
    return window(episodes, start, stop)


def lengths_of(episodes):
    return np.array([len(episode) for episode in episodes])


def extras(world, episodes):
    """Columns that ordinary logs have, and that some writers use as marks."""
    goes_on = np.concatenate(
        [(np.arange(len(e)) < len(e) - 1) | (e.ending is None) for e in episodes]
    )
    name = world.pick([None, None, None, "discount", "masks"])
    # A discount beside first rows that are blank by a wild coincidence is just what DrQ writes.
    require(name != "discount" or (world.action, world.reward) != ("rest_first", "none_at_first"))
    return {name: np.float32(goes_on)} if name else {}


# Every row is a step.


@convention
def flat_arrays(world, episodes):
    style, episodes = Style(world), cut_anywhere(world, episodes)
    return style.log(style.flat(episodes) | extras(world, episodes), episodes)


@convention
def flat_with_stray_scalars(world, episodes):
    style = Style(world)
    rows = sum(map(len, episodes))
    numbers = [0, 1, 2, 5, rows // 2, rows - 1, rows, rows + 3]
    pointer = world.pick(["idx", "index", "pos", "position", "top", "ptr"])
    scalars = {pointer: world.pick(numbers), world.pick(["size", "count"]): world.pick(numbers)}
    return style.log(style.flat(episodes) | scalars, episodes)


@convention
def flat_with_an_index(world, episodes):
    style, lengths = Style(world, list(FLAGS), ("none", "twin", "extra_row")), lengths_of(episodes)
    ends = np.cumsum(lengths)
    key, index = world.pick(
        [
            ("episode_ends", ends),
            ("traj_lengths", lengths),
            ("episode_id", np.repeat(np.arange(len(ends)), lengths)),
            ("episode_starts", np.isin(np.arange(ends[-1]), ends - lengths)),
        ]
    )
    return style.log(style.flat(episodes) | {key: index}, episodes)


@convention
def flat_with_recorded_resets(world, episodes):
    require(len(episodes) > 1)
    style = Style(world, nexts=["twin"])
    tree = style.flat(episodes)
    tree[f"next_{style.observation}"][:-1] = tree[style.observation][1:]
    return replace(style.log(tree, episodes), finals=False)


@convention
def list_of_episodes(world, episodes):
    require_two_steps(episodes)
    style = Style(world, list(FLAGS), ("none", "twin", "extra_row"))
    return style.log(_alike(world, style, episodes), episodes)


@convention
def dict_of_lists(world, episodes):
    require_two_steps(episodes)
    style = Style(world, list(FLAGS), ("none", "twin", "extra_row"))
    return style.log(joined([style.rows(e) for e in episodes], list), episodes)


@convention
def list_of_steps(world, episodes):
    style, episodes = Style(world), cut_anywhere(world, episodes)
    rows = style.flat(episodes)
    steps = [dict(zip(rows, step, strict=True)) for step in zip(*rows.values(), strict=True)]
    return style.log(steps, episodes)


@convention
def list_of_tuples(world, episodes):
    """Steps with no names, in the orders that replay buffers use, and perhaps with a priority."""
    style = Style(world, ["gymnasium", "done", "not_done"], ["twin"])
    episodes = cut_anywhere(world, episodes)
    s, n, a, r, *flags = style.flat(episodes).values()
    # Without states that tell steps apart, any two positions could follow on from each other.
    require(len(s) > 10 and world.observation != "cell")
    columns = world.pick([(s, a, r, n), (s, a, n, r), (s, n, a, r)])
    infos = [[{}] * len(s)] if world.chance(0.3) else []
    steps = list(zip(*columns, *flags, *infos, strict=True))
    return style.log([steps, 0.5] if world.chance(0.2) else steps, episodes)


@convention
def groups_with_success_flags(world, episodes):
    require_two_steps(episodes)
    style = Style(world, ["none"], ("none", "twin", "extra_row"))
    groups = {}
    for number, episode in enumerate(episodes):
        success = np.arange(len(episode)) >= len(episode) - world.pick([0, 1, 3, 4])
        groups[f"demo_{number}"] = style.rows(episode) | {"dones": success}
    return style.log({"data": groups} if world.chance(0.5) else list(groups.values()), episodes)


@convention
def block(world, episodes):
    style = Style(world, list(FLAGS), ("none", "twin", "extra_row"))
    episodes = [episode for episode in episodes if len(episode) == len(episodes[0])]
    # Without a second axis that something vouches for, these are flat arrays too.
    require(len(episodes[0]) > 1)
    return style.log(stacked(_alike(world, style, episodes)), episodes)


def _alike(world, style, episodes):
    """The rows of each episode, with the same extra column in all."""
    more = extras(world, episodes)
    columns = {k: np.split(v, np.cumsum(lengths_of(episodes))[:-1]) for k, v in more.items()}
    return [style.rows(e) | {k: v[i] for k, v in columns.items()} for i, e in enumerate(episodes)]


def streams(world, episodes):
    """The episodes of several environments, each cut off after the same number of steps."""
    each = [episodes, *(world.episodes() for _ in range(world.pick([1, 2])))]
    rows = min(sum(map(len, stream)) for stream in each)
    return [window(stream, 0, rows) for stream in each]


@convention
def vector(world, episodes):
    style, each = Style(world), streams(world, episodes)
    tree = joined([style.flat(stream) for stream in each], lambda arrays: np.stack(arrays, 1))
    return style.log(tree | {"n_envs": len(each)}, [e for stream in each for e in stream])


@convention
def interleaved(world, episodes):
    style, each = Style(world), streams(world, episodes)
    require(max(map(len, each[0])) > 1)  # Episodes of one step have no order to restore.
    tree = joined([style.flat(stream) for stream in each], lambda arrays: np.stack(arrays, 1))
    tree = {key: values.reshape(-1, *values.shape[2:]) for key, values in tree.items()}
    ids = np.arange(len(tree[style.action])) % len(each)
    key = world.pick(["env_id", "env_idx", "env"])
    return style.log(tree | {key: ids}, [e for stream in each for e in stream])


# Some rows are filler.


def is_plain(values):
    """Whether a row could be filler."""
    return len(set(np.ravel(values).tolist())) == 1 and np.ravel(values)[0] in (0, -1)


def padded(style, episode, width, fill):
    """An episode's rows, with each array filled up. Flags stay set at an edge, and else are 0."""
    rows = {}
    for key, values in style.rows(episode).items():
        room = [(0, width - len(episode))] + [(0, 0)] * (values.ndim - 1)
        is_data = key.removeprefix("next_") in (style.observation, style.action)
        if fill == "edge" and key != style.reward:
            rows[key] = np.pad(values, room, "edge")
        else:
            value = -1 if fill == -1 and is_data and values.dtype != "u1" else 0
            rows[key] = np.pad(values, room, constant_values=value)
    return rows


def ends_plainly(style, episode):
    """Whether the last step could be taken for padding: it is blank, or it repeats a step."""
    seen = episode.observations[1:] if style.nexts == "extra_row" else episode.observations[:-1]
    repeats = len(episode) > 1 and np.array_equal(seen[-1], seen[-2])
    return is_plain(seen[-1]) or repeats


@convention
def padded_episodes(world, episodes):
    style = Style(world, list(FLAGS), ("none", "twin", "extra_row"))
    width, fill = world.limit + world.pick([0, 0, 2]), world.pick([0, 0, -1, "edge"])
    mark = world.pick([None, "lengths", "mask", "attention_mask"])
    flags_tell = style.flags not in ("none", "not_done")  # Padding's `not_done` is 0 too.
    require(mark or flags_tell or not any(ends_plainly(style, e) for e in episodes))
    logs = [padded(style, episode, width, fill) for episode in episodes]
    for log, episode in zip(logs, episodes, strict=True):
        if mark:
            log[mark] = len(episode) if mark == "lengths" else np.arange(width) < len(episode)
    return style.log(stacked(logs) if world.chance(0.5) else logs, episodes)


@convention
def padding_between_flat_episodes(world, episodes):
    style, fill = Style(world), world.pick([0, 0, -1, "edge"])
    logs = [padded(style, episode, world.limit, fill) for episode in episodes]
    if mark := world.pick([None, "valid"]):
        for log, episode in zip(logs, episodes, strict=True):
            log[mark] = np.arange(world.limit) < len(episode)
    else:
        firsts = [episode.observations[0] for episode in episodes]
        lasts = [episode.observations[-2] for episode in episodes]
        require(not any(map(is_plain, firsts)))
        require(not any(map(np.array_equal, firsts[1:], lasts)))
        # One idle step and its repeats are just what repeats of a final state are.
        require(fill != "edge" or all(len(e) > 1 or e.rewards[0] for e in episodes))
    return style.log(joined(logs), episodes)


@convention
def preallocated(world, episodes):
    style, episodes = Style(world), cut_anywhere(world, episodes, head=False)
    last, room = episodes[-1], world.pick([1, 2, 5, 40])
    require((last.ending and style.flags != "not_done") or not is_plain(last.observations[-2]))
    # Only the length of a long run of blank vectors tells it from blank first steps.
    firsts = ([e.observations[0], e.actions[0], e.rewards[0]] for e in episodes[1:])
    long_run = room > 5 and last.observations.ndim > 1
    require(long_run or not any(all(map(is_plain, step)) for step in firsts))
    logs = [*map(style.rows, episodes[:-1]), padded(style, last, len(last) + room, 0)]
    return style.log(joined(logs), episodes)


@convention
def ring(world, episodes):
    style, episodes = Style(world), cut_anywhere(world, episodes, head=False)
    rows, steps = style.flat(episodes), sum(map(len, episodes))
    size = max(steps + world.pick([-7, -3, -1, 0, 1, 2, 20]), 2)
    pointers = [
        {"ptr": steps % size, "size": min(steps, size), "max_size": size},
        {"idx": steps % size, "full": steps >= size},
        {"ptr": steps % size, "size": min(steps, size)},
        {"ptr": steps % size, "max_size": size},
        {"mem_cntr": steps},
    ]
    fill, pointer = world.pick([0, 0, 1, -1, "stale"]), world.pick(pointers)
    stale = style.flat(world.episodes())
    tree = {}
    for key, values in rows.items():
        shape = (size, *values.shape[1:])
        unwritten = np.resize(stale[key], shape) if fill == "stale" else np.full(shape, fill)
        tree[key] = unwritten.astype(values.dtype)
        tree[key][np.arange(steps) % size] = values
    return style.log(tree | pointer, window(episodes, steps - size, steps))


@convention
def reset_rows(world, episodes):
    """Gymnasium's vector environments. The row after an end only resets, and has no reward."""
    style = Style(world, TWO_FLAGS)
    as_vector = world.chance(0.5) and style.flags != "d4rl"
    # In flat arrays with no next observations, only the rewards can show a reset row.
    require(as_vector or style.nexts == "twin" or world.reward in ("dense", "constant"))
    require(len(episodes) > 1)
    logs = []
    for episode, after in pairwise(episodes):
        seen = np.stack([episode.observations[-1], after.observations[0]])
        reset = type(episode)(seen, after.actions[-1:], np.zeros(1), None)
        logs += [style.rows(episode), style.rows(reset)]
    last = episodes[-1].steps(0, int(world.rng.integers(len(episodes[-1]))) + 1)
    tree, episodes = joined([*logs, style.rows(last)]), [*episodes[:-1], last]
    if as_vector:
        tree = {key: values[:, None] for key, values in tree.items()} | {"n_envs": 1}
    return style.log(tree, episodes)


@convention
def absorbing_state(world, episodes):
    """DAC's: a dimension more, and after each termination a loop in the state [0, ..., 0, 1]."""
    require(world.observation in ("smooth", "from_origin", "grid", "one_hot"))
    style, masked, logs, told = Style(world, ["done"]), world.chance(0.5), [], []
    for episode in episodes:
        seen = np.pad(episode.observations, ((0, 0), (0, 1)))
        absorbed = episode.ending == "terminated"
        seen[-1] = np.eye(seen.shape[1])[-1] if absorbed else seen[-1]
        told.append(replace(episode, observations=seen))
        mask = np.append(np.ones(len(episode) - 1), 1 - absorbed)
        logs.append(style.rows(told[-1]) | {"mask": mask})
        if absorbed:
            loop = type(episode)(seen[[-1, -1]], episode.actions[:1] * 0, np.zeros(1), None)
            logs.append(style.rows(loop) | {"mask": -np.ones(1)})
    tree = {key: values for key, values in joined(logs).items() if masked or key != "mask"}
    return style.log(tree, told)


# Each observation has a row, so one action and one reward in each episode are dummies.


def with_dummies(episode, action, reward, fill=0):
    def pad(values, side):
        room = [(1, 0) if side == "first" else (0, 1)] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, room, constant_values=fill)

    rows = np.arange(len(episode) + 1)
    terminal = (rows == len(episode)) & (episode.ending == "terminated")
    return {
        "observation": episode.observations,
        "action": pad(episode.actions, action),
        "reward": pad(episode.rewards, reward),
        "is_first": rows == 0,
        "is_last": (rows == len(episode)) & (episode.ending is not None),
        "is_terminal": terminal,
        "discount": np.float32(~terminal),
    }


@convention
def dreamer_or_rlds(world, episodes):
    sides = world.pick([("first", "first"), ("last", "last"), ("last", "first")])
    logs = [with_dummies(episode, *sides) for episode in episodes]
    if sides == ("last", "last") and world.chance(0.3):  # RLDS lets the last action be anything.
        for log in logs:
            log["action"][-1] = log["action"][0]
    return Log(joined(logs) if world.chance(0.5) else logs, episodes, finals=True)


@convention
def rlds_flags_on_real_steps(world, episodes):
    require_two_steps(episodes)
    # A blank last action and reward are just what RLDS's own dummy row is.
    require(any(e.actions[-1].any() or e.rewards[-1] for e in episodes))
    # A blank first reward that is a wild coincidence is just what Dreamer's dummy row has.
    require(world.reward != "none_at_first")
    style, logs = Style(world, ["none"], ["none"]), []
    for episode in episodes:
        rows = np.arange(len(episode))
        last = rows == rows[-1]
        flags = {"is_first": rows == 0, "is_last": last}
        flags["is_terminal"] = last & (episode.ending == "terminated")
        logs.append(style.rows(episode) | flags)
    return Log(joined(logs) if world.chance(0.5) else logs, episodes, causes=False)


@convention
def drq(world, episodes):
    keys = ("observation", "action", "reward", "discount")
    logs = [with_dummies(episode, "first", "first") for episode in episodes]
    logs = [{key: log[key] for key in keys} for log in logs]
    one = world.chance(0.5)
    return Log(logs[0] if one else logs, episodes[:1] if one else episodes, finals=True)


@convention
def nan_first_row(world, episodes):
    require(episodes[0].actions.dtype.kind == "f")
    logs = [with_dummies(episode, "first", "first", np.nan) for episode in episodes]
    logs = [{key: log[key] for key in ("observation", "action", "reward")} for log in logs]
    return Log(logs, episodes, causes=False, finals=True)


@convention
def flags_before_a_dummy_row(world, episodes):
    """Minari's Parquet files."""
    style, logs = Style(world, ["minari"], ["extra_row"]), []
    for episode in episodes:
        rows = style.rows(episode)
        blank = {k: np.concatenate([v, 0 * v[:1]]).astype(v.dtype) for k, v in rows.items()}
        logs.append(blank | {style.observation: episode.observations})
    one = world.chance(0.5)
    return style.log(logs[0] if one else logs, episodes[:1] if one else episodes)


@convention
def flagged_final_state(world, episodes):
    """OGBench's: episodes of one length with no rewards, whose last action leads nowhere."""
    episodes = [replace(e, rewards=None) for e in episodes if len(e) == len(episodes[0])]
    require(len(episodes) > 1)
    logs = [
        {
            "observations": episode.observations,
            "actions": episode.actions[np.arange(len(episode) + 1) % len(episode)],
            "terminals": np.arange(len(episode) + 1) == len(episode),
        }
        for episode in episodes
    ]
    return Log(joined(logs), episodes, causes=False, finals=True)


# Several agents.


@convention
def agents(world, episodes):
    count, held = world.pick([2, 3]), world.chance(0.5)
    style, logs, told = Style(world, ["none"]), [], []
    for episode in episodes:
        each = [world.episode(len(episode), episode.ending) for _ in range(count)]
        arrays = (
            [e.observations for e in each],
            [e.actions for e in each],
            [e.rewards for e in each],
        )
        told.append(type(episode)(*(np.stack(values, 1) for values in arrays), episode.ending))
        ends = world.rng.permutation(
            [len(episode), *world.rng.integers(1, len(episode) + 1, count - 1)]
        )
        rows = np.arange(1, len(episode) + 1)[:, None]
        logs.append(style.rows(told[-1]) | {"dones": rows >= ends if held else rows == ends})
    return style.log(joined(logs), told)
