import pickle

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from tests.support import assert_episodes, episode, episodes, flat, rows

SPACE = gymnasium.spaces.Box(-1e6, 1e6, (2,))
STREAMS = [
    flat([episode(0, 4), episode(1, 5, "truncated"), episode(2, 9)], twin=True),
    flat([episode(3, 7, "truncated"), episode(4, 3), episode(5, 8)], twin=True),
]


def sb3_buffer(size, steps, as_dict=False, **options):
    kind = DictReplayBuffer if as_dict else ReplayBuffer
    space = gymnasium.spaces.Dict({"x": SPACE}) if as_dict else SPACE
    buffer = kind(2 * size, space, gymnasium.spaces.Discrete(9999), "cpu", n_envs=2, **options)
    for t in range(steps):
        step = {key: np.stack([stream[key][t] for stream in STREAMS]) for key in STREAMS[0]}
        seen = [
            {"x": step[k]} if as_dict else step[k] for k in ("observations", "next_observations")
        ]
        infos = [{"TimeLimit.truncated": flag} for flag in step["truncated"]]
        buffer.add(
            *seen, step["actions"], step["rewards"], step["terminated"] | step["truncated"], infos
        )
    return pickle.dumps(buffer, pickle.HIGHEST_PROTOCOL)


def actions(found):
    return [one["action"].ravel().tolist() for one in found]


def span(first, last):
    return list(range(first, last + 1))


@pytest.mark.parametrize("as_dict", [False, True])
def test_stable_baselines3_part_full(work, as_dict):
    found = work.read(sb3_buffer(20, 11, as_dict))
    assert actions(found) == [
        span(1, 4),
        span(1001, 1005),
        [2001, 2002],
        span(3001, 3007),
        span(4001, 4003),
        [5001],
    ]
    assert work.column("ending") == [
        "terminated",
        "truncated",
        "unfinished",
        "truncated",
        "terminated",
        "unfinished",
    ]
    assert work.summary["rows"]["padding"] == 18
    [following] = work.store.read(1, ["next_observation"]).values()
    assert following[-1].tolist() == [1005.5, -1005]


def test_stable_baselines3_wrapped_around(work):
    found = work.read(sb3_buffer(8, 14))
    assert actions(found) == [
        span(1003, 1005),
        span(2001, 2005),
        [3007],
        span(4001, 4003),
        span(5001, 5004),
    ]


def test_stable_baselines3_sharing_its_observations_with_the_next(work):
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    found = work.read(sb3_buffer(8, 14, **options))
    assert actions(found)[0] == [1004, 1005]
    assert all(np.array_equal(one["observation"][:, 0] + 0.5, one["action"][:, 0]) for one in found)


def test_a_vector_ring_that_is_saved_again_and_again_stores_each_episode_once(work):
    for steps in (3, 6, 9, 12, 15, 18):
        work.read(sb3_buffer(12, steps))
    assert sorted(work.column("length")) == [3, 4, 5, 7, 8, 9]


def ring(log, capacity):
    count = len(log["actions"])
    held = {key: np.zeros((capacity, *v.shape[1:]), v.dtype) for key, v in log.items()}
    for key, values in log.items():
        held[key][np.arange(count) % capacity] = values
    return held


LOG = flat(episodes(4, 5, 3), twin=True)


@pytest.mark.parametrize(
    "pointer",
    [
        lambda n, size: {"ptr": n % size, "size": min(n, size), "max_size": size},
        lambda n, size: {"idx": n % size, "full": n >= size},
        lambda n, size: {"insert_index": n % size, "capacity": size},
        lambda n, size: {"mem_cntr": n},
    ],
)
@pytest.mark.parametrize(("capacity", "first"), [(20, 0), (12, 0), (8, 1)])
def test_a_flat_ring_is_read_oldest_first(work, pointer, capacity, first):
    work.read({**ring(LOG, capacity), **pointer(12, capacity)})
    assert_episodes(work, episodes(4, 5, 3)[first:])
    assert work.summary["rows"]["padding"] == max(capacity - 12, 0)


def test_tianshou_rings_lie_end_to_end_and_repeat_in_buffers(work):
    halves = [ring(LOG, 8), ring(rows(flat(episodes(2, 3, first=3), twin=True), 0, 5), 8)]
    log = {
        "maxsize": 16,
        "_offset": np.array([0, 8]),
        "_lengths": np.array([8, 5]),
        "last_index": np.array([3, 12]),
        "_indices": np.arange(16),
        "_meta": {key: np.concatenate([half[key] for half in halves]) for key in LOG},
        "buffers": [{"maxsize": 8, "_meta": half} for half in halves],
    }
    work.read(log)
    assert_episodes(work, episodes(5, 3, 2, 3, first=1))


def test_timeouts_that_were_never_recorded_say_nothing(work):
    work.read(sb3_buffer(20, 9, handle_timeout_termination=False))
    assert work.column("ending") == ["done", "done", "done", "unfinished"]


def test_cleanrl_marks_first_rows_with_dones(fresh):
    log = {key: np.ones((6, 2)) for key in ("obs", "actions", "logprobs", "values")}
    log["dones"] = np.tile(np.arange(6)[:, None] == 4, 2)
    assert 'roles.first = "dones"' in fresh().refusal(log, 'read.layout = "vector"')
    found = fresh().read(log, 'read.layout = "vector"\nroles.first = "dones"')
    assert [len(one["action"]) for one in found] == [4, 2, 4, 2]
