"""Logs whose every value shows where it came from, and ways to run the command."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def episode(number, length, ending="terminated"):
    """`observation[t]` is `1000 * number + t` and its negative, with T+1 rows."""
    steps = 1000 * number + np.arange(length + 1, dtype=np.float32)
    last = np.arange(length) == length - 1
    return {
        "observations": np.stack([steps + 0.5, -steps], axis=1),
        "actions": steps[:-1].astype(np.int64) + 1,
        "rewards": np.full(length, number + 1.0),
        "terminated": last & (ending == "terminated"),
        "truncated": last & (ending == "truncated"),
    }


def episodes(*lengths, first=0):
    return [episode(number, length) for number, length in enumerate(lengths, first)]


def flat(pieces, twin=False, without=()):
    """Episodes end to end, with a row per step."""
    log = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    log["observations"] = np.concatenate([piece["observations"][:-1] for piece in pieces])
    if twin:
        log["next_observations"] = np.concatenate([piece["observations"][1:] for piece in pieces])
    return {key: values for key, values in log.items() if key not in without}


def unflagged(pieces, **options):
    return flat(pieces, without=("terminated", "truncated"), **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_episodes(work, pieces, finals=True):
    """The store holds just these episodes, in this order."""
    store = work.store
    assert len(store) == len(pieces)
    for number, piece in zip(work.column("id"), pieces, strict=True):
        found = store.read(number, ["observation", "action", "reward", "next_observation"])
        assert_identical(found["observation"], piece["observations"][:-1])
        assert_identical(found["action"], piece["actions"])
        assert_identical(found["reward"], piece["rewards"])
        if finals:
            assert_identical(found["next_observation"], piece["observations"][1:])


def rows(log, start, stop=None):
    return {key: values[start:stop] for key, values in log.items()}


def assert_identical(found, expected):
    """The same dtype, shape and bits."""
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def flip_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def python(*arguments, env=None, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )


def cli(*arguments, **options):
    return python(Path(sys.executable).with_name("rollstore"), *arguments, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    """A connection that is refused counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if condition():
                return
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.3)


def ask(api, route, query):
    """A POST to a Prefect server."""
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{api}/{route}", json.dumps(query).encode(), headers)
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)
