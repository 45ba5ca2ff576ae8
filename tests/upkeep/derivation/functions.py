"""Functions for derivations, in a module that other processes can import."""

import numpy as np


def relabel(episode):
    """Each reward becomes minus the action, which shows the episode and the step."""
    return {"reward": -episode["action"], "steps": len(episode["action"])}


def value(episode):
    return {"value": np.cumsum(episode["reward"][::-1])[::-1]}


def fails_on_two(episode):
    return {"share": np.ones(len(episode["action"])) * (1 / (episode["id"] - 2))}


def assert_relabelled(store):
    for row in store.episodes.to_pylist():
        found = store.read(row["id"])
        assert found["reward"].tolist() == (-found["action"]).tolist()
        assert (row["return"], row["meta.steps"]) == (-found["action"].sum(), row["length"])


def contents(store):
    """Every value of every episode, with the values after the last steps."""

    def read(number):
        names = list(store.read(number))
        found = store.read(number, [*names, *(f"next_{name}" for name in names)])
        return {name: values.tolist() for name, values in found.items()}

    return {row["id"]: (row, read(row["id"])) for row in store.episodes.to_pylist()}
