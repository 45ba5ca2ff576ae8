import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollstore.logs import arrays
from rollstore.logs.containers import recognise
from rollstore.recipe import Limits
from tests.support import assert_identical, episode, episodes, flat, flip_bit

both_ways = pytest.mark.parametrize("compressed", [False, True])


def big_log(rows=3000, length=100):
    frames = np.random.default_rng(0).integers(0, 4, (rows, 24, 24), np.uint8)
    return {
        "obs": frames,
        "actions": np.arange(rows),
        "dones": np.arange(1, rows + 1) % length == 0,
    }


def test_stored_members_are_mapped_and_not_copied(work):
    log = big_log()
    path = work.save("log.npz", log)
    with recognise(path).open(path, Limits(), print) as tree:
        with path.open("r+b") as file:
            file.seek(path.read_bytes().index(log["obs"][0].tobytes()))
            file.write(b"\xff")
        assert tree["obs"][0, 0, 0] == 255


@both_ways
def test_a_large_log_is_never_held_in_memory(work, compressed):
    log = big_log(4000)
    log["obs"] = np.broadcast_to(np.arange(4000, dtype=np.uint8)[:, None, None], (4000, 256, 256))
    work.save("log.npz", log, compressed)
    tracemalloc.start()
    try:
        work.ingest()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < log["obs"].nbytes / 3
    assert_identical(work.store.read(39)["observation"], log["obs"][3900:])


def test_an_episode_too_long_for_memory_goes_through_a_temporary_file(work, monkeypatch):
    monkeypatch.setattr(arrays, "_LARGEST_IN_MEMORY", 1000)
    log = big_log(length=3000)
    work.save("log.npz", log, compressed=True)
    work.ingest()
    assert_identical(work.store.read(0)["observation"], log["obs"])


@given(spans=st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000)), max_size=6))
def test_a_streamed_member_can_be_sliced_in_any_order(work, spans):
    log, path = big_log(), work.logs / "log.npz"
    if not path.exists():
        work.save("log.npz", log, compressed=True)
    with recognise(path).open(path, Limits(), print) as tree:
        assert isinstance(tree["obs"], arrays.LazyArray)
        for start, stop in spans:
            assert_identical(tree["obs"][start:stop], log["obs"][start:stop])


@both_ways
@pytest.mark.parametrize("odd", [np.asfortranarray, lambda values: values.astype(">f4")])
def test_memory_order_and_byte_order_change_nothing(work, odd, compressed):
    log = flat(episodes(3, 4))
    work.save("a.npz", log)
    work.save("b.npz", {**log, "observations": odd(log["observations"])}, compressed)
    assert work.ingest()["episodes"]["duplicate"] == 2


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions_in_a_zip64_archive(work, version):
    log, data = flat(episodes(3, 4)), io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for key, values in log.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, version)
    found = work.read(data.getvalue(), name="no extension")
    assert_identical(found[1]["observation"], log["observations"][3:])


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("log", [episodes(3, 4), flat(episodes(3, 4))])
def test_a_list_or_a_dict_that_numpy_boxed(work, save, log):
    save(data := io.BytesIO(), log)
    work.read(data.getvalue())
    assert work.column("length") == [3, 4]


def test_a_structured_array(work):
    steps = np.zeros(4, [("obs", "f4", 2), ("action", "i1"), ("done", "?")])
    steps["obs"], steps["done"] = np.arange(8).reshape(4, 2), [0, 1, 0, 1]
    np.save(data := io.BytesIO(), steps)
    assert_identical(work.read(data.getvalue())[1]["observation"], np.float32([[4, 5], [6, 7]]))


def test_arrays_appended_to_one_npy_are_not_dropped_silently(work):
    data = io.BytesIO()
    np.save(data, episode(0, 3))
    np.save(data, episode(1, 3))
    assert "More data follows" in work.refusal(data.getvalue())


@both_ways
def test_a_flipped_bit_is_caught_and_nothing_of_the_file_is_stored(work, compressed):
    path = work.save("bad.npz", big_log(), compressed)
    flip_bit(path, path.stat().st_size // 2)
    work.save("good.npz", big_log(200))
    bad, good = work.ingest()["sources"]
    assert (bad["status"], good["status"]) == ("refused", "ingested")
    assert "corrupt" in bad["reason"]
    assert work.column("source") == ["good.npz"] * 2


def test_a_header_that_claims_more_than_the_member_holds(work):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive, archive.open("obs.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    assert "'obs.npy' is truncated" in work.refusal(data.getvalue())


def test_a_truncated_archive(work):
    whole = work.save("log.npz", flat(episodes(3))).read_bytes()
    assert "truncated" in work.refusal(whole[:-30], name="log.npz")
