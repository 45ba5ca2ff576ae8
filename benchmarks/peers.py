"""What people use instead, each set up to be as fast as it goes."""

import itertools
import logging
import os
import warnings

import numpy as np
import torch


def torchrl_slices(log, segments, length):
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

    logging.getLogger("torchrl").setLevel(logging.WARNING)
    # One flag holds both kinds of end, so that it gathers no more fields than rollstore does.
    steps = log | {"timeouts": log["timeouts"] | log["terminals"]}
    rows = len(steps["rewards"])
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(rows),
        sampler=SliceSampler(
            slice_len=length, end_key="timeouts", cache_values=True, truncated_key=None
        ),
        batch_size=segments * length,
    )
    buffer.extend(TensorDict({k: torch.from_numpy(v) for k, v in steps.items()}, batch_size=[rows]))
    batch = buffer.sample().reshape(segments, length)
    assert not batch["timeouts"][:, :-1].any(), "a slice crosses the end of an episode"
    return buffer.sample


def contiguous_copy(batch):
    """Of as many bytes as a batch has, from one array that stays as warm as its size allows."""
    return np.ones(sum(values.nbytes for values in batch.values()), np.uint8).copy


def per_sample_dataset(log, segments, length):
    """The usual hand-written loader: one slice of arrays in RAM for each item."""
    ends = np.flatnonzero(log["timeouts"] | log["terminals"]) + 1
    starts = np.concatenate(
        [np.arange(a, b - length + 1) for a, b in zip([0, *ends], ends, strict=False)]
    )

    class Windows(torch.utils.data.Dataset):
        def __len__(self):
            return len(starts)

        def __getitem__(self, index):
            return {key: values[starts[index] :][:length] for key, values in log.items()}

    sampler = torch.utils.data.RandomSampler(Windows(), replacement=True, num_samples=10**9)
    return iter(torch.utils.data.DataLoader(Windows(), segments, sampler=sampler)).__next__


def minari_slices(log, segments, length, folder):
    """Minari serves whole episodes, so a segment is cut from each."""
    import gymnasium
    import minari

    os.environ["MINARI_DATASETS_PATH"] = str(folder.resolve())
    pieces = {key: values.reshape(-1, 1000, *values.shape[1:]) for key, values in log.items()}
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.concatenate([seen, seen[-1:]]),
            actions=actions,
            rewards=rewards,
            terminations=terminals,
            truncations=timeouts,
        )
        for seen, actions, rewards, terminals, timeouts in zip(*pieces.values(), strict=True)
    ]
    spaces = {
        f"{name}_space": gymnasium.spaces.Box(-np.inf, np.inf, log[f"{name}s"].shape[1:])
        for name in ("observation", "action")
    }
    with warnings.catch_warnings(
        action="ignore"
    ):  # Of the descriptions that a real one would have.
        dataset = minari.create_dataset_from_buffers("bench-v0", buffers, **spaces)
    rng, keys = (
        np.random.default_rng(0),
        ("observations", "actions", "rewards", "terminations", "truncations"),
    )

    def draw():
        cuts = list(
            zip(
                dataset.sample_episodes(segments),
                rng.integers(0, 1001 - length, segments),
                strict=True,
            )
        )
        return {
            k: torch.from_numpy(np.stack([getattr(e, k)[t : t + length] for e, t in cuts]))
            for k in keys
        }

    return draw


def cpprb_cycle(log, batch_size, priorities):
    from cpprb import PrioritizedReplayBuffer

    fields = {
        key: {"shape": values.shape[1:] or 1, "dtype": values.dtype} for key, values in log.items()
    }
    buffer = PrioritizedReplayBuffer(len(log["rewards"]), fields, alpha=0.6)
    buffer.add(**log)

    def cycle():
        batch = buffer.sample(batch_size, beta=0.4)
        buffer.update_priorities(batch["indexes"], priorities())

    return cycle


def numpy_transitions(log, batch_size):
    """The five lines that people write, on arrays in RAM. It does not mind the ends of episodes."""
    rng, seen = np.random.default_rng(0), log["observations"]
    arrays = seen, log["actions"], log["rewards"], np.roll(seen, -1, axis=0), log["terminals"]

    def draw():
        rows = rng.integers(0, len(seen), batch_size)
        return [torch.from_numpy(values.take(rows, axis=0)) for values in arrays]

    return draw


def stable_baselines3_buffer(log, capacity, envs):
    """A full `ReplayBuffer`, all of whose memory has been written."""
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    spaces = (Box(-np.inf, np.inf, log[key].shape[1:]) for key in ("observations", "actions"))
    buffer = ReplayBuffer(capacity, *spaces, device="cpu", n_envs=envs)
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        getattr(buffer, name)[:] = 1
    buffer.full = True
    return buffer


def stable_baselines3_add(buffer, steps):
    keys = ("observation", "next_observation", "action", "reward", "terminated")
    infos = [{} for _ in range(buffer.n_envs)]
    following = itertools.cycle([[step[key] for key in keys] for step in steps]).__next__
    return lambda: buffer.add(*following(), infos)


def zarr_conversion(path, into):
    """Load the file and write it: sharded, zstd 3 and crc32c, with no cutting and no checks."""
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    group = zarr.open_group(into, mode="w")
    with np.load(path) as log:
        for key, values in log.items():
            rows = min(max((2 << 20) // values[0].nbytes, 1), len(values))  # It likes large chunks.
            group.create_array(
                key,
                data=values,
                chunks=(rows, *values.shape[1:]),
                shards=(16 * rows, *values.shape[1:]),
                compressors=[ZstdCodec(level=3), Crc32cCodec()],
            )
