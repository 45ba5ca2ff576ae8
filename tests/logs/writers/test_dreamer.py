"""Chunks as DreamerV3's `Replay` and its earlier `Saver` write them."""

import resource

import numpy as np
import pytest

import rollstore
from tests.support import flip_bit, noise, rows

NONE = "0" * 22
ONE_SPLIT = "split.val = 0"  # Or a small store warns that a split is empty.


def stream(*lengths, first=0, side=2):
    """An environment's rows. `clock` is `100 * episode + t`, and so is the action there, plus 1."""
    clock = np.concatenate([100 * e + np.arange(n + 1) for e, n in enumerate(lengths, first)])
    is_first = clock % 100 == 0
    is_last = np.roll(is_first, -1)
    return {
        "image": noise(len(clock), side, side, seed=first),
        "clock": clock,
        "action": np.where(is_last, 0, clock + 1).astype(np.int32),
        "reward": np.float32(clock % 100),
        "is_first": is_first,
        "is_last": is_last,
        "is_terminal": is_last & (clock // 100 % 2 == 0),
    }


def save(work, log, size, env=0, stop=None, folder="replay"):
    """Write a stream's chunks up to a row. The last has its unwritten rows, and no successor."""
    paths = []
    stop = len(log["clock"]) if stop is None else stop
    for n, start in enumerate(range(0, stop, size)):
        own, successor = (f"{env}x{997 * k % 1009:020}" for k in (n, n + 1))
        length = min(size, stop - start)
        chunk = {
            key: np.concatenate([values, np.ones((size - length, *values.shape[1:]), values.dtype)])
            for key, values in rows(log, start, start + length).items()
        }
        name = f"20260101T000000F{n:06}-{own}-{successor if length == size else NONE}-{length}.npz"
        paths.append(work.save(f"{folder}/{name}", chunk, compressed=env % 2 == 0))
    return paths


def spans(work):
    """Each episode's first clock and length, once its rows are seen to belong together."""
    found = []
    for number in work.column("id"):
        one = work.store.read(number, ["clock", "next_clock", "action", "reward"])
        assert one["action"].tolist() == one["next_clock"].tolist() == (one["clock"] + 1).tolist()
        assert one["reward"].tolist() == (one["action"] % 100).tolist()
        found.append((int(one["clock"][0]), len(one["clock"])))
    return sorted(found)


@pytest.mark.parametrize("size", [1, 4, 5, 9, 64])
@pytest.mark.parametrize("side", [2, 80])
def test_episodes_run_on_along_each_chain(work, size, side):
    logs = [stream(8, 13, 1, 10, side=side), stream(6, 12, first=4, side=side)]
    for env, log in enumerate(logs):
        save(work, log, size, env)
    work.save("replay/notes.txt", b"beside the chunks")
    summary = work.ingest(ONE_SPLIT)
    assert spans(work) == [(0, 8), (100, 13), (200, 1), (300, 10), (400, 6), (500, 12)]
    assert work.column("ending") == ["terminated", "truncated"] * 3
    assert [source["path"] for source in summary["sources"]] == ["replay", "replay/notes.txt"]
    assert summary["warnings"] == []
    images = [work.store.read(number)["observation"] for number in work.column("id")]
    expected = [log["image"][~log["is_last"]] for log in logs]
    assert np.array_equal(np.concatenate(images), np.concatenate(expected))


def test_sparse_rewards_and_a_first_action_of_zero_leave_no_doubt(work):
    log = stream(5, 6)
    log["action"][log["is_first"]], log["reward"][:] = 0, 0
    save(work, log, 4)
    assert work.ingest(ONE_SPLIT)["warnings"] == []
    assert work.store.read(0)["action"].tolist() == [0, 2, 3, 4, 5]


def test_a_replay_that_grows_keeps_earlier_copies_of_its_chunks(work):
    log = stream(8, 13, 10)
    for stop in (3, 6, 13, 14, 27, 34):
        save(work, log, 10, stop=stop)
        work.ingest()
    assert spans(work) == [(0, 8), (100, 13), (200, 10)]


@pytest.mark.parametrize("damage", ["lost", "cut", "empty", "flipped"])
def test_nothing_is_joined_across_a_gap(work, damage):
    path = save(work, stream(8, 13, 10, side=80), 7)[2]
    whole = path.read_bytes()
    if damage == "lost":
        path.unlink()
    elif damage == "flipped":
        flip_bit(path, len(whole) // 2)
    else:
        path.write_bytes(whole[: len(whole) // 2 if damage == "cut" else 0])
    assert "the chunk before it is missing" in str(work.ingest(ONE_SPLIT)["warnings"])
    assert spans(work) == [(0, 8), (100, 4), (112, 1), (200, 10)]
    assert len(work.store.quarantine) == (damage != "lost")
    work.save(f"replay/{path.name}", whole)
    assert work.ingest()["warnings"] == []
    assert spans(work) == [(0, 8), (100, 13), (200, 10)]


def test_a_broken_copy_gives_way_to_a_shorter_one(work):
    save(work, stream(4, 4), 20, stop=5)
    save(work, stream(4, 4), 20)[0].write_bytes(b"PK\3\4")
    assert "was set aside" in str(work.ingest()["warnings"])
    assert spans(work) == [(0, 4)]


def test_one_chunk_alone_has_only_its_written_rows(work):
    [_, last] = save(work, stream(8, 4), 8)
    [report] = rollstore.inspect(save(work, stream(3, 2), 50, folder="other")[0].parent)["sources"]
    assert (report["container"], report["lengths"]) == ("dreamer", [3, 2])
    [report] = rollstore.inspect(last)["sources"]
    assert report["lengths"] == [4]
    assert "Ingest the whole replay folder" in str(report["warnings"])


@pytest.mark.parametrize("middle", ["walker-seed{}", "0-{}", "{}-0"])
def test_other_names_of_that_shape_are_files_of_their_own(work, middle):
    for n in range(2):
        log = {"obs": noise(6, 2, seed=n), "action": noise(6, 2)}
        work.save(f"20260101T000000-{middle.format(n)}-5.npz", log)
    assert len(work.ingest()["sources"]) == 2
    assert work.column("length") == [6, 6]


def test_more_chunks_than_may_be_open_at_once(work):
    save(work, stream(*[59] * 5, side=80), 1, env=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (250, limits[1]))
    try:
        [report] = rollstore.inspect(work.logs)["sources"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert report["lengths"] == [59] * 5
