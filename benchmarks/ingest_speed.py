"""How fast logs go in, and how that holds up as they and the store grow."""

import itertools
import os
import pickle
from functools import partial

import ingest_memory
import numpy as np
import peers
import simulated
from timing import Row, compare, microseconds

import rollstore
from rollstore.loaders import SegmentLoader

ONCE = {"calls": 1, "rounds": 5}


def afresh(convert, path, scratch):
    """Each call writes a new folder. They are removed outside the timed part, at the end."""
    numbers = itertools.count()
    return lambda: convert(path, scratch / f"{convert.__name__}-{path.stem}-{next(numbers)}")


def saved(log, path):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **log)
    return path


def ingestion(data, scratch):
    logs = {
        "state": simulated.halfcheetah(data, 1_000_000),
        "pixels": simulated.atari(data, 54_000),
    }
    ours = {name: afresh(rollstore.ingest, path, scratch) for name, path in logs.items()}
    for name, path in logs.items():
        theirs = afresh(peers.zarr_conversion, path, scratch)
        yield compare(f"Ingesting {name}", ours[name], "zarr-python alone", theirs, 1, **ONCE)
    state = simulated.arrays(logs["state"])
    variants = {
        "Ingesting 20-step episodes": (simulated.in_episodes_of(state, 20), 3),
        "Ingesting 10 times the data": (simulated.repeated(state, 10), 11),
    }
    for name, (log, target) in variants.items():
        run = afresh(rollstore.ingest, saved(log, scratch / f"{target}.npz"), scratch)
        yield compare(name, run, "ingesting state", ours["state"], target, calls=1, rounds=3)


def exports(data, scratch):
    """Minari is left out, because these logs lack the final observations that it needs."""
    logs = {
        "state": simulated.halfcheetah(data, 1_000_000),
        "pixels": simulated.atari(data, 54_000),
    }
    for name, path in logs.items():
        rollstore.ingest(path, store := scratch / name)
        for format in ("npz", "zarr2", "parquet"):
            out = scratch / f"{name}.{format}"
            export = partial(rollstore.export, store, out, format=format, overwrite=True)
            ingest = afresh(rollstore.ingest, path, scratch / format)
            work = f"Exporting {name} as {format}"
            yield compare(work, export, "ingesting it", ingest, calls=1, rounds=1)


def many_episodes(data, scratch):
    state = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    large, small = scratch / "large", scratch / "small"
    rollstore.ingest(
        saved(simulated.in_episodes_of(simulated.repeated(state, 4), 4), scratch / "a.npz"), large
    )
    rollstore.ingest(simulated.halfcheetah(data, 1_000_000), small)
    assert len(rollstore.open(large)) == 1_000_000

    def first_batch():
        return next(SegmentLoader(rollstore.open(large), 2, 256))

    times = microseconds({"": first_batch}, 5, calls=1)[""]
    yield Row("Opening 1M episodes, to the first batch", times, "a second", [1e6] * 5, 1)

    times = microseconds({"": lambda: rollstore.report(large, scratch / "a.html")}, 3, calls=1)[""]
    size = (scratch / "a.html").stat().st_size / 1e6
    yield Row(f"A report of {size:.1f} MB on 1M episodes", times, "a second", [1e6] * 3)

    def appender(store):
        log = {key: values[:10_000] for key, values in state.items()}
        files = [
            saved(log | {"actions": log["actions"] - n}, store.with_suffix(".logs") / f"{n}.npz")
            for n in range(1, 11)
        ]
        return lambda: rollstore.ingest(files.pop(), store)

    yield compare(
        "Appending a file to 1M episodes",
        appender(large),
        "to 1,000",
        appender(small),
        2,
        calls=1,
        rounds=9,
    )

    def adder(store):
        writer, shifts = rollstore.writer(store), itertools.count(100)

        def add():
            steps = {role: state[f"{role}s"][:100] for role in ("observation", "action", "reward")}
            writer.add(steps | {"action": steps["action"] + next(shifts)})
            writer.flush()

        return add

    yield compare(
        "Committing a writer's episode to 1M episodes",
        adder(large),
        "to 1,000",
        adder(small),
        2,
        calls=1,
        rounds=9,
    )


def changed_logs(data, scratch):
    """Each round saves the log anew, on both sides, and ingests it."""
    state = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    state, numbers = simulated.in_episodes_of(state, 100), itertools.count(1)

    def grown(number):
        return {key: values[: 900_050 + 1000 * number] for key, values in state.items()}

    def relabelled(number):
        return state | {"rewards": state["rewards"] + number}

    for change, name in ((grown, "a log that has grown"), (relabelled, "a log with new rewards")):
        log, store = scratch / change.__name__ / "log.npz", scratch / f"{change.__name__}.store"
        rollstore.ingest(saved(change(0), log), store)

        def ingest(into=None, change=change, log=log):
            number = next(numbers)
            rollstore.ingest(saved(change(number), log), into or scratch / str(number))

        again = partial(ingest, store)
        yield compare(f"Re-ingesting {name}", again, "into a new store", ingest, **ONCE)


def many_files(data, scratch):
    state, logs = simulated.arrays(simulated.halfcheetah(data, 1_000_000)), scratch / "files"
    state = simulated.in_episodes_of(state, 100)
    for number in range(10_000):
        saved({k: v[100 * number :][:100] for k, v in state.items()}, logs / f"{number}.npz")
    rollstore.ingest(logs, scratch / "of-files")

    def listing():
        return [entry.stat() for entry in os.scandir(logs)]

    def again():
        assert not rollstore.ingest(logs, scratch / "of-files")["committed"]

    yield compare(
        "Re-ingesting 10,000 unchanged files",
        again,
        "listing and stat",
        listing,
        5,
        calls=1,
        rounds=9,
    )


def small_pieces(data, scratch):
    """Logs in which the cost of each step, file or row shows, and not that of their bytes."""
    state = simulated.arrays(simulated.halfcheetah(data, 1_000_000))
    yield from step_tuples(state, scratch)
    yield episode_files(state, scratch)
    fewer, more = ingest_memory.state_peaks(scratch, rounds=3).values()
    yield Row("Memory to ingest 10M steps", more, "1M steps", fewer, 1.3, is_memory=True)


def step_tuples(state, scratch):
    """As a loop appends them: a step's next observation is the very array of the following step."""
    count, path = 200_000, scratch / "steps.pkl"
    observations = [row.copy() for row in state["observations"][: count + 1]]
    actions = [row.copy() for row in state["actions"][:count]]
    rewards, dones = state["rewards"][:count].tolist(), state["timeouts"][:count].tolist()
    following = [-row if done else row for row, done in zip(observations[1:], dones, strict=True)]
    steps = zip(observations[:-1], actions, rewards, following, dones, strict=True)
    path.write_bytes(pickle.dumps(list(steps)))

    def load():
        with path.open("rb") as file:
            return pickle.load(file)

    work, ingest = "a pickle of 200,000 step tuples", afresh(rollstore.ingest, path, scratch)
    yield compare(f"Ingesting {work}", ingest, "pickle.load", load, 8, **ONCE)
    ours = ingest_memory.ingestion_peaks(path, scratch / "of-steps", rounds=1)
    theirs = [ingest_memory.peak_megabytes(path, "", ingest_memory.UNPICKLE)]
    yield Row(f"Memory to ingest {work}", ours, "pickle.load", theirs, 2, is_memory=True)


def episode_files(state, scratch):
    state, logs = simulated.in_episodes_of(state, 50), scratch / "episodes"
    files = [
        saved({k: v[50 * number :][:50] for k, v in state.items()}, logs / f"{number}.npz")
        for number in range(20_000)
    ]

    def load():
        for path in files:
            simulated.arrays(path)

    work, ingest = "Ingesting 20,000 one-episode NPZ files", afresh(rollstore.ingest, logs, scratch)
    times = microseconds({"ours": ingest, "theirs": load}, rounds=1, calls=1, warm_up=False)
    return Row(work, times["ours"], "np.load", times["theirs"], 3)
