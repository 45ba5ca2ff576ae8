"""Plant faults at random in the public logs, and see where `rollstore.audit` ranks them.

    python benchmarks/audit_faults.py

Each trial plants one fault of each kind that a log can have, in episodes of their own. A fault is
found if its episode has a finding of its kind. It is at the top if that episode is also among the
first n, where n is the number of spoiled episodes.
"""

import argparse
import tempfile
import timeit
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from public_logs import public_stores

import rollstore
from rollstore.cameras.shapes import is_image
from rollstore.storage.store import selection_of

MOST_EPISODES = 60  # Of each log, in a trial.
EPISODES_PER_FAULT = 3
FEWEST_STEPS = 10  # In a log's average episode.
LONGEST_SIDE = 128  # Larger frames are thinned out, to save time.


def numbers_under(store, *roles):
    fields = store.fields.items()
    return [name for name, f in fields if name.split(".")[0] in roles and f.dtype != "string"]


def some_steps(rng, steps, least=0.3):
    length = int(steps * rng.uniform(least, 1))
    start = rng.integers(steps - length + 1)
    return slice(start, start + length)


class Planter:
    """The faults that can be planted in some episodes. Each method spoils one in place."""

    def __init__(self, store, episodes, rng):
        self.rng, self.episodes = rng, episodes
        self.cameras = [
            name
            for name, field in store.fields.items()
            if is_image(field) and all(np.diff(each[name], axis=0).any() for each in episodes)
        ]
        self.action = numbers_under(store, "action")[0]
        actions = [self.actions(each) for each in episodes]
        self.std = np.concatenate(actions).std(axis=0)
        self.extent = np.ptp(np.concatenate(actions), axis=0)
        self.moving = np.flatnonzero(np.all([np.ptp(each, axis=0) > 0 for each in actions], axis=0))
        self.continuous = len(np.unique(np.concatenate(actions))) > 20

    def kinds(self):
        kinds = ["idle", "length", "duplicate"]
        kinds += ["stuck"] * bool(len(self.moving))
        kinds += ["spike", "jerk"] * self.continuous
        return kinds + ["frozen", "blank"] * bool(self.cameras)

    def actions(self, episode):
        return episode[self.action].reshape(len(episode[self.action]), -1)

    def spike(self, episode):
        actions, entry = self.actions(episode), self.rng.choice(np.flatnonzero(self.std))
        size = self.rng.choice([-1, 1]) * self.rng.uniform(2, 5) * self.extent[entry]
        actions[self.rng.integers(len(actions)), entry] += size

    def jerk(self, episode):
        actions = self.actions(episode)
        actions = actions[some_steps(self.rng, len(actions), least=0.5)]
        actions += self.rng.uniform(0.5, 1.5) * self.std * self.rng.normal(size=actions.shape)

    def stuck(self, episode):
        actions, entry = self.actions(episode), self.rng.choice(self.moving)
        actions[:, entry] = actions[0, entry]

    def idle(self, episode):
        steps = len(episode[self.action])
        repeats = np.ones(steps, int)
        repeats[self.rng.integers(steps)] += int(steps * self.rng.uniform(0.4, 1))
        episode.update({name: rows.repeat(repeats, axis=0) for name, rows in episode.items()})

    def length(self, episode):
        steps = max(int(len(episode[self.action]) * self.rng.uniform(0.05, 0.2)), 2)
        episode.update({name: rows[:steps] for name, rows in episode.items()})

    def frozen(self, episode):
        frames = episode[self.rng.choice(self.cameras)]
        frames = frames[some_steps(self.rng, len(frames))]
        frames[:] = frames[0]

    def blank(self, episode):
        frames = episode[self.rng.choice(self.cameras)]
        frames[some_steps(self.rng, len(frames))] = 0

    def duplicate(self, episode):
        """Gives a copy, with noise of a hundredth of each entry's standard deviation."""
        return {
            name: rows + (0.01 * rows.std(0) * self.rng.normal(size=rows.shape)).astype(rows.dtype)
            if rows.dtype.kind == "f" and name != "reward"
            else rows + (name == "reward")  # An exact copy would not be stored twice.
            for name, rows in episode.items()
        }


def read_episodes(store, rng):
    ids = rng.permutation(store.episodes["id"].to_numpy())[:MOST_EPISODES]
    images = [name for name, field in store.fields.items() if is_image(field)]
    numbers = numbers_under(store, "observation", "action", "reward")
    episodes = [store.read(each, numbers + images) for each in ids]
    for episode in episodes:
        for name in images:
            stride = -(-episode[name].shape[1] // LONGEST_SIDE)
            episode[name] = episode[name][:, ::stride, ::stride].copy()
    return episodes


def trial(store, folder, rng):
    """For each fault that is planted: its kind, whether it is found, and whether at the top."""
    episodes = read_episodes(store, rng)
    planter = Planter(store, episodes, rng)
    kinds = rng.permutation(planter.kinds())[: len(episodes) // EPISODES_PER_FAULT].tolist()
    spoiled = {}
    for number, kind in enumerate(kinds):
        spoiled[number] = kind
        if (copy := getattr(planter, kind)(episodes[number])) is not None:
            spoiled[len(episodes)] = kind
            episodes.append(copy)
    (recipe := folder / "recipe.toml").write_text("split.val = 0.3")
    with rollstore.writer(folder / "store", recipe=recipe) as writer:
        for episode in episodes:
            steps = len(episode[planter.action])
            writer.add(episode | {"truncated": np.arange(steps) == steps - 1})
    planted = rollstore.open(folder / "store")
    splits = planted.episodes["split"].to_pylist()
    findings = rollstore.audit(planted)["findings"]
    top = list(dict.fromkeys(each["id"] for each in findings))[: len(spoiled)]
    for number, kind in enumerate(kinds):
        if kind == "duplicate" and splits[number] == splits[-1]:
            continue
        # An action of one entry that is stuck is an idle action too.
        alike = {kind, "idle"} if kind == "stuck" else {kind}
        found = any(each["id"] == number and each["check"] in alike for each in findings)
        yield kind, found, found and number in top


def costs_in_reads(store):
    """The time of an audit, over that of reading each episode, and of reading each field whole."""

    def read_each():
        for each in store.episodes["id"].to_pylist():
            store.read(each)

    def read_whole():
        for name in store.fields:
            for _ in selection_of(store).blocks(name):
                pass

    audit, *reads = (
        min(timeit.repeat(work, number=1, repeat=3))
        for work in (lambda: rollstore.audit(store), read_each, read_whole)
    )
    return [audit / read for read in reads]


def main(folder, names, trials, seed):
    results, flagged, total = defaultdict(Counter), Counter(), 0
    print(f"{'Unspoiled log':24}{'episodes':>9}{'flagged':>9}{'reads':>9}{'bulk':>9}   Missed")
    for name, store in public_stores(folder, names):
        if len(store) < EPISODES_PER_FAULT:
            continue
        findings, missed = rollstore.audit(store)["findings"], Counter()
        flagged.update({each["id"]: each["check"] for each in reversed(findings)}.values())
        total += len(store)
        can_spoil = numbers_under(store, "action") and store.num_steps >= FEWEST_STEPS * len(store)
        for number in range(trials if can_spoil else 0):
            rng = np.random.default_rng([seed, number, *name.encode()])
            with tempfile.TemporaryDirectory() as scratch:
                for kind, found, top in trial(store, Path(scratch), rng):
                    results[kind].update(planted=1, found=found, top=top)
                    missed[kind] += not found
        count = len({each["id"] for each in findings})
        costs = "".join(f"{cost:9.1f}" for cost in costs_in_reads(store))
        row = f"{name:24}{len(store):9,}{count:9,}{costs}"
        print(f"{row}   {dict(+missed) or ''}", flush=True)
    print(f"{flagged.total():,} of {total:,} flagged, by their worst finding: {dict(flagged)}\n")
    print(f"{'Fault':24}{'planted':>9}{'found':>9}{'at top':>9}")
    for kind, counts in [*sorted(results.items()), ("all", sum(results.values(), Counter()))]:
        planted = counts["planted"]
        print(f"{kind:24}{planted:9}{counts['found'] / planted:9.0%}{counts['top'] / planted:9.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("logs", nargs="*", help="Names of public logs. The default is all.")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the logs' stores.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.keep or Path(scratch), arguments.logs, arguments.trials, arguments.seed)
