import json
import os
import shutil

import numpy as np
import pytest
import torch

import rollstore
from rollstore.loaders import Epoch, SegmentLoader
from rollstore.storage.cache.folder import Cache, mark_used
from rollstore.storage.store import selection_of
from tests.support import cli, episodes, flip_bit

pytestmark = pytest.mark.usefixtures("cache")


def loader_of(store, fields=("action",), **options):
    return SegmentLoader(store, 2, 64, fields=fields, **options)


def assert_right(loader, episodes_seen):
    batch = next(loader)
    first = 1000 * batch.episode + batch.start
    assert set(batch.episode.tolist()) == episodes_seen
    assert torch.equal(batch["action"][:, 0], first + 1)
    if "observation" in batch:
        assert torch.equal(batch["observation"][:, 0, 0], first + 0.5)


def test_a_new_version_decodes_only_its_new_parts(work):
    work.read(episodes(5))
    old = loader_of(work.store)
    [first_part] = (work.path / "parts").iterdir()
    work.read(episodes(5, 6))
    shutil.rmtree(first_part)
    assert_right(loader_of(work.store), {0, 1})
    assert_right(old, {0})


def test_fields_that_entered_the_cache_in_different_orders_stay_aligned(work):
    work.read(episodes(5))
    work.read(episodes(5, 6))
    loader_of(work.store.select(ids=[1]))
    assert_right(loader_of(work.store, ["action", "observation"]), {0, 1})


def test_damage_fails_the_build_and_the_half_built_cache_is_not_trusted(work):
    work.read(episodes(5))
    loader_of(work.store)
    work.read(episodes(5, 6))
    before = set(work.path.glob("parts/*/data/action/c.0"))
    work.read(episodes(5, 6, 7))
    [shard] = set(work.path.glob("parts/*/data/action/c.0")) - before
    flip_bit(shard, 3)
    with pytest.raises(rollstore.DamagedStoreError, match="fails its checksum"):
        loader_of(work.store)
    flip_bit(shard, 3)
    assert_right(loader_of(work.store.select(ids=[2])), {2})
    assert_right(loader_of(work.store), {0, 1, 2})


@pytest.mark.parametrize("pattern", ["*.bin", "*.json"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_broken_cache_is_built_again(work, cache, pattern, harm):
    work.read(episodes(5, 6))
    loader_of(work.store)
    harm(next(cache.rglob(pattern)))
    assert_right(loader_of(work.store), {0, 1})


def test_a_running_loader_outlives_its_cache_and_its_store(work, cache):
    work.read(episodes(5, 6))
    loader = loader_of(work.store)
    shutil.rmtree(cache)
    shutil.rmtree(work.path)
    assert_right(loader, {0, 1})
    work.read(episodes(9))  # Another store at the same path.
    assert_right(loader_of(work.store), {0})


def test_an_unusable_cache_folder_names_the_setting(work, cache):
    work.read(episodes(5))
    cache.write_text("a file")
    with pytest.raises(rollstore.RollstoreError, match="ROLLSTORE_CACHE"):
        loader_of(work.store)


def sizes(cache):
    return sorted(path.stat().st_size for path in cache.rglob("*.bin"))


def test_idle_files_make_room_oldest_first_and_files_in_use_stay(fresh, cache, monkeypatch):
    monkeypatch.setenv("ROLLSTORE_CACHE_LIMIT", "30K")
    stores = []
    for length in (1000, 1001, 1002, 1003, 1004):
        (work := fresh()).read(episodes(length))
        stores.append(work.store)
    held = loader_of(stores[0])
    for number in (1, 2, 1, 3):
        loader_of(stores[number])
    assert sizes(cache) == [8000, 8008, 8024]
    assert_right(held, {0})

    others = [loader_of(stores[1]), loader_of(stores[3])]
    with pytest.raises(rollstore.RollstoreError, match=r"ROLLSTORE_CACHE_LIMIT.*compressed"):
        loader_of(stores[4], placement="mmap")
    assert sizes(cache) == [8000, 8008, 8024]
    assert_right(others[0], {0})


def test_auto_leaves_compressed_what_does_not_fit(work, monkeypatch):
    work.read(episodes(1000))
    monkeypatch.setenv("ROLLSTORE_CACHE_LIMIT", "10K")
    with pytest.warns(UserWarning, match="'observation' takes 8.0 KB .* decoded for each batch"):
        loader = loader_of(work.store, ["observation", "action"])
    assert loader.placement == {"action": "mmap", "observation": "compressed"}
    assert_right(loader, {0})


def test_a_full_disk_is_noticed_before_anything_is_decoded(work, cache, monkeypatch):
    work.read(episodes(1000))
    usage = shutil.disk_usage(work.folder)._replace(free=8000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(rollstore.RollstoreError, match="too little free space"):
        loader_of(work.store, placement="mmap")
    assert sizes(cache) == []


def test_a_file_full_of_parts_that_are_no_longer_wanted_starts_afresh(work, cache, monkeypatch):
    monkeypatch.setenv("ROLLSTORE_CACHE_LIMIT", "20K")
    for count in (1, 2, 3):
        work.read(episodes(*[999] * count))
    old = loader_of(work.store.select(ids=[0, 1]))
    assert_right(loader_of(work.store.select(ids=[1, 2]), placement="mmap"), {1, 2})
    assert sizes(cache) == [2 * 999 * 8]
    assert_right(old, {0, 1})


@pytest.mark.parametrize("placement", ["compressed", "device"])
def test_the_other_placements_need_no_cache(work, cache, placement):
    work.read(episodes(5))
    assert_right(loader_of(work.store, placement=placement), {0})
    assert not cache.exists()


def test_the_command_shows_the_cache_and_clears_only_its_own_files(work, cache):
    work.read(episodes(1000))
    loader = loader_of(work.store)
    stranger = next(cache.rglob("*.bin")).with_name("weights.bin")
    stranger.write_text("mine")
    assert f"{cache} holds 8.3 KB of 100.0 GB" in cli("cache").stdout
    report = json.loads(cli("cache", "--clear", "--json").stdout)
    assert (report["bytes"], report["cleared"] > 8000) == (0, True)
    assert list(cache.rglob("*.bin")) == [stranger]
    assert_right(loader, {0})


def test_a_limit_that_is_no_size_is_explained(work, monkeypatch):
    work.read(episodes(5))
    monkeypatch.setenv("ROLLSTORE_CACHE_LIMIT", "plenty")
    with pytest.raises(rollstore.RollstoreError, match="such as 500M"):
        loader_of(work.store)


def test_uses_in_quick_succession_keep_their_order(cache):
    (shared := Cache()).folder.mkdir(parents=True)
    files = [shared.folder / f"{number:032x}.bin" for number in range(50)]
    for file in files:
        file.write_bytes(b"x")
    for file in files:
        mark_used(file)
    with shared, shared.writing():
        shared.limit = 50
        shared.make_room(25, "A test")
    assert sorted(shared.folder.glob("*.bin")) == files[25:]


def zero(path, start, stop, keeping_its_time=False):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(stop - start))
    time = before.st_mtime_ns + (0 if keeping_its_time else 1)
    os.utime(path, ns=(time, time))


def assert_all_right(store):
    expected = np.concatenate([store.read(i)["action"] for i in store.episodes["id"].to_pylist()])
    loader = SegmentLoader(store, 1, len(expected), fields=["action"], sampler=Epoch())
    assert np.array_equal(np.sort(next(loader)["action"][:, 0]), np.sort(expected))


BETWEEN_SAMPLES = 1000, 1008


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: zero(path, 0, path.stat().st_size, keeping_its_time=True),
        lambda path: zero(path, 50_000, 60_000, keeping_its_time=True),
        lambda path: zero(path, *BETWEEN_SAMPLES),
        lambda path: os.truncate(path, 100),
    ],
)
def test_a_damaged_file_is_noticed_and_replaced(work, cache, caplog, harm):
    work.read(episodes(*[999] * 20))
    loader_of(work.store)
    harm(next(cache.rglob("*.bin")))
    assert_all_right(work.store)
    assert f"'action' in {cache} was damaged, and is decoded again" in caplog.text
    assert sizes(cache) == [20 * 999 * 8]


def test_an_index_with_a_wrong_digit_is_noticed(work, cache):
    work.read(episodes(5))
    loader_of(work.store)
    [index] = cache.rglob("*.json")
    index.write_text(index.read_text().replace("[0, ", "[8, "))
    assert_all_right(work.store)


def test_a_copied_cache_is_used_and_is_checked_in_full_only_once(work, cache):
    work.read(episodes(5))
    loader_of(work.store)
    [file] = cache.rglob("*.bin")
    built = file.stat().st_mtime_ns
    os.utime(file, ns=(built + 1, built + 1))
    shutil.rmtree(work.path / "parts")
    assert_right(loader_of(work.store), {0})
    assert file.stat().st_mtime_ns == built


def test_the_full_check_finds_what_samples_miss(work, cache):
    work.read(episodes(*[999] * 20))
    loader_of(work.store, ["action", "observation"])
    assert "Checked 2 files, and found none damaged" in cli("cache", "--verify").stdout
    for file in cache.rglob("*.bin"):
        zero(file, *BETWEEN_SAMPLES, keeping_its_time=True)
    found = cli("cache", "--verify", "--json")
    assert (found.returncode, json.loads(found.stdout)["damaged"]) == (1, 2)
    assert_all_right(work.store)


def test_the_cache_of_a_capped_store_stays_small(tmp_path, cache):
    with rollstore.writer(tmp_path / "store", max_episodes=5) as writer:
        for number in range(40):
            writer.add({"observation": np.zeros(100), "action": np.full(100, float(number))})
            writer.flush()
            if not number:
                loader = loader_of(rollstore.open(tmp_path / "store"))
            loader.refresh()
            batch = next(loader)
            assert torch.equal(batch["action"][:, 0], batch.episode.double())
            assert sum(sizes(cache)) <= 2 * 5 * 800


@pytest.mark.parametrize("writable", [True, False])
def test_the_cache_shrinks_with_a_store_that_gains_nothing(work, cache, writable):
    for number in range(3):
        work.read(episodes(99, first=number), name=f"{number}.pkl")
    loader = loader_of(work.store)
    for number in (1, 2):
        (work.logs / f"{number}.pkl").unlink()
    work.ingest(mirror=True)
    if not writable:
        (lock := cache / "v1" / "lock").unlink(missing_ok=True)
        lock.mkdir()
    loader.refresh()
    assert_right(loader, {0})
    assert sizes(cache) == [99 * 8 * (1 if writable else 3)]


def cached_and_then_mostly_dropped(path, cache):
    """Leaves a file with four episodes, of which the store keeps the last, and adds a fifth."""
    with rollstore.writer(path) as writer:
        for number in range(4):
            writer.add({"observation": np.zeros(9999), "action": np.arange(9999.0) + number})
            writer.flush()
    loader_of(rollstore.open(path))
    with rollstore.writer(path, max_episodes=2) as writer:
        writer.add({"observation": np.zeros(9), "action": np.ones(9)})
    return rollstore.open(path)


def test_the_parts_that_stay_are_not_decoded_again(tmp_path, cache):
    store = cached_and_then_mostly_dropped(tmp_path / "store", cache)
    kept = selection_of(store.select(ids=[3])).parts.names[0]
    shutil.rmtree(tmp_path / "store" / "parts" / f"{kept}.zarr")
    loader_of(store)
    assert sizes(cache) == [(9999 + 9) * 8]


def test_unseen_damage_is_not_copied_to_the_smaller_file(tmp_path, cache):
    store = cached_and_then_mostly_dropped(tmp_path / "store", cache)
    zero(next(cache.rglob("*.bin")), 3 * 9999 * 8 + 800, 3 * 9999 * 8 + 808, keeping_its_time=True)
    assert_all_right(store)
    assert sizes(cache) == [(9999 + 9) * 8]


def test_the_folder_is_listed_once_however_many_fields_are_added(tmp_path, monkeypatch):
    with rollstore.writer(tmp_path / "store") as writer:
        writer.add({"observation": np.ones(5), **{f"f{i}": np.arange(5) for i in range(20)}})
    listings, listed = [], Cache._list
    monkeypatch.setattr(Cache, "_list", lambda self: listings.append(self) or listed(self))
    assert len(loader_of(rollstore.open(tmp_path / "store"), None).placement) > 20
    assert len(listings) == 1
