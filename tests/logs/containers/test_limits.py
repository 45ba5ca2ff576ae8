import gzip
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest

from tests.support import episode, episodes


def nested(depth):
    node = episode(0, 3)["actions"]
    for _ in range(depth):
        node = {"x": node}
    return node


def doubling(times):
    node = [0.0, 0.0]
    for _ in range(times):
        node = [node, node]
    return node


def sparse_hdf5(work):
    with h5py.File(work.folder / "sparse", "w") as file:
        file.create_dataset("obs", (10**10, 100), "f4", chunks=(10, 100))
    return (work.folder / "sparse").read_bytes()


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (lambda _: {**episode(0, 3), "deep": nested(40)}, "limits.depth"),
        (lambda _: b"\x80\x02" + b"]" * 50_000 + b"a" * 49_999 + b".", "nested too deeply"),
        (lambda _: {**episode(0, 3), **dict.fromkeys(map(str, range(5000)), 1)}, "limits.fields"),
        (lambda _: {"obs": doubling(29)}, "limits.expansion"),
        (lambda _: {"obs": [np.zeros(50_000)] * 50_000}, "limits.expansion"),
        (sparse_hdf5, "limits.expansion"),
        (lambda _: b"\x80\x05\x8e" + (1 << 40).to_bytes(8, "little"), "truncated"),
        (lambda _: b"\x80\x05\x96" + (1 << 33).to_bytes(8, "little"), "truncated"),
        (lambda _: b"\x80\x02]r\xff\xff\xff\x7f.", "holds nothing"),
    ],
)
def test_a_small_file_never_causes_a_large_allocation(work, log, words):
    log = log(work)
    tracemalloc.start()
    try:
        assert words in work.refusal(log)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_limits_can_be_raised_and_lowered(fresh):
    assert len(fresh().read({**episode(0, 3), "deep": nested(40)}, "limits.depth = 50")) == 1
    wrapped = gzip.compress(pickle.dumps(episodes(500)))
    assert "limits.decoded_bytes" in fresh().refusal(wrapped, "limits.decoded_bytes = 1000")


def test_frames_that_deflate_a_thousand_times_are_within_the_limits(work):
    path = work.save("log.npz", {"obs": np.zeros((1000, 300, 300), np.uint8)}, compressed=True)
    assert path.stat().st_size < 90e6 / 900
    assert work.ingest()["rows"]["kept"] == 1000
