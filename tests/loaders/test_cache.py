import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rollstore
from rollstore.loaders import SegmentLoader
from tests.support import episodes, flip_bit, python


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSTORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def loader_of(store, fields=("action",)):
    return SegmentLoader(store, 2, 64, fields=fields)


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


def test_processes_that_start_together_build_one_cache(work, cache):
    work.read(episodes(500, 600))
    script = (
        "import rollstore, sys; from rollstore.loaders import SegmentLoader\n"
        "loader = SegmentLoader(rollstore.open(sys.argv[1]), 2, 64, fields=['action'])\n"
        "print(next(loader)['action'].tolist())"
    )
    with ThreadPoolExecutor(3) as pool:
        outputs = set(pool.map(lambda _: python("-c", script, work.path).stdout, range(3)))
    assert outputs == {f"{next(loader_of(work.store))['action'].tolist()}\n"}
    assert [path.stat().st_size for path in cache.rglob("*.bin")] == [1100 * 8]


def test_an_unusable_cache_folder_names_the_setting(work, cache):
    work.read(episodes(5))
    cache.write_text("a file")
    with pytest.raises(rollstore.RollstoreError, match="ROLLSTORE_CACHE"):
        loader_of(work.store)
