"""The loops that most trainers run: single transitions, online learning and many environments."""

import itertools

import numpy as np
import peers
import simulated
from batch_speed import ingested
from timing import compare

from rollstore.loaders import Goal, NStep, ReplayBuffer, SegmentLoader

TRANSITION = ["observation", "action", "reward", "next_observation", "terminated"]


def squeezed(source, fields=TRANSITION):
    loader = SegmentLoader(source, 1, 256, fields=fields)
    return lambda: list(next(loader).squeeze().values())


def transitions(data, scratch):
    log = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    store = ingested(log, scratch / "state")
    plain = squeezed(store)
    yield compare("256 transitions", plain, "NumPy's take", peers.numpy_transitions(log, 256), 1)
    for derived in (NStep(3, 0.99), Goal()):
        draw = squeezed(store, [*TRANSITION, derived])
        yield compare(f"With {type(derived).__name__}", draw, "plain transitions", plain, 1.5)


def steps_of(log, envs, length):
    """Steps of so many environments without end, in episodes that end at different times."""
    count = len(log["rewards"]) // envs // length * length
    seen, actions, rewards = (
        log[key][: count * envs].reshape(count, envs, *log[key].shape[1:])
        for key in ("observations", "actions", "rewards")
    )
    ends = (np.arange(count)[:, None] + np.arange(envs)) % length == length - 1
    for t in itertools.cycle(range(count)):
        yield {
            "observation": seen[t],
            "action": actions[t],
            "reward": rewards[t],
            "next_observation": seen[(t + 1) % count],
            "terminated": ends[t],
        }


def online(data, scratch):
    log = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    for capacity, length in ((100_000, 1000), (1_000_000, 1000), (1_000_000, 20)):
        rounds = list(itertools.islice(steps_of(log, 1, length), 20_000))
        rounds[-1]["terminated"] = np.ones(1, bool)
        singles = [{name: values[0] for name, values in step.items()} for step in rounds]
        buffer = ReplayBuffer(capacity)
        for step in itertools.islice(itertools.cycle(singles), capacity):
            buffer.add_step(step)
        draw, following = squeezed(buffer), itertools.cycle(singles).__next__
        theirs = peers.stable_baselines3_buffer(log, capacity, 1)
        add = peers.stable_baselines3_add(theirs, rounds)
        yield compare(
            f"add_step and 256 transitions, {capacity:,} steps in episodes of {length:,}",
            lambda b=buffer, f=following, d=draw: (b.add_step(f()), d()),
            "Stable-Baselines3",
            lambda a=add, t=theirs: (a(), t.sample(256)),
            1,
        )
    for ring in (False, True):
        rounds = list(itertools.islice(steps_of(log, 1024, 100), 900))
        buffer, following = ReplayBuffer(1_000_000, ring=ring), itertools.cycle(rounds).__next__
        for _ in range(2000):
            buffer.add_steps(following())
        yield compare(
            f"add_steps of 1,024 environments{', to a ring' * ring}",
            lambda b=buffer, f=following: b.add_steps(f()),
            "Stable-Baselines3",
            peers.stable_baselines3_add(
                peers.stable_baselines3_buffer(log, 1_000_000, 1024), rounds
            ),
            3,
        )
