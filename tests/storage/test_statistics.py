import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rollstore
from rollstore.storage import quantiles, statistics
from rollstore.storage.parts import rows
from tests.support import episodes, noise


def of(work, values, **options):
    work.read({"obs": values, "acts": np.arange(len(values))})
    return work.store.statistics("observation", **options)


def test_bytes_do_not_overflow(work):
    found = of(work, np.repeat(np.uint8([0, 255]), 500))
    assert (found.count, found.mean, found.std, found.min, found.max) == (
        1000,
        127.5,
        127.5,
        0,
        255,
    )


def test_a_large_mean_does_not_drown_the_spread(work):
    assert of(work, np.float32([10000, 10001, 10002])).std == pytest.approx(0.8165, abs=1e-4)


def test_quantiles_are_of_the_selected_episodes_across_parts(work):
    for number, value in enumerate([0, 100, 5000]):
        work.read({"obs": np.full(100, float(value)), "acts": np.arange(100)}, name=f"{number}.npz")
    found = work.store.select(ids=[0, 1]).statistics("observation")
    assert found.quantiles == {0.01: 0, 0.5: 50, 0.99: 100}
    assert work.store.statistics("observation").max == 5000


def test_data_beyond_memory_gives_what_numpy_does(work, monkeypatch):
    monkeypatch.setattr(statistics, "_KEPT_BYTES", 0)
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 37)
    monkeypatch.setattr(quantiles, "_MOST_COUNTERS", 2048)
    values = noise(300, 4, 3) * 10 + 3
    work.read({"obs": values, "acts": np.arange(300), "terminals": np.arange(300) % 50 == 49})
    kept = np.delete(values, np.s_[50:100], axis=0).astype(np.float64)
    for axes, pooled in {(): (0,), (0,): (0, 1), (-1, 0): (0, 1, 2)}.items():
        found = work.store.select(ids=[0, 2, 3, 4, 5]).statistics("observation", axes=axes)
        for name in ("mean", "std", "min", "max"):
            expected = getattr(kept, name)(pooled, keepdims=True)[0]
            np.testing.assert_allclose(getattr(found, name), expected, strict=True)
        for level, ours in found.quantiles.items():
            np.testing.assert_allclose(ours, np.quantile(kept, level, pooled, keepdims=True)[0])


@given(
    st.sampled_from(["?", "u1", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"]).flatmap(
        lambda dtype: arrays.arrays(
            dtype,
            st.tuples(st.integers(1, 30), st.integers(1, 3)),
            elements={"min_value": -1e4, "max_value": 1e4} if "f" in dtype else None,
        )
    ),
    st.lists(st.floats(0, 1), min_size=1, max_size=3),
)
def test_quantiles_are_exact_for_every_dtype(values, levels):
    blocks = np.array_split(values, min(3, len(values))).__iter__
    found = quantiles.exact_quantiles(blocks, values.dtype, *values.shape, levels)
    wide = values.astype(np.float64)
    np.testing.assert_allclose(found, np.quantile(wide, levels, 0), atol=1e-12 * abs(wide).max())


def test_statistics_are_cached_and_a_broken_entry_is_measured_again(work, cache):
    work.read(episodes(5))
    first = work.store.statistics("action")
    [entry] = cache.rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:100])
    assert work.store.statistics("action").mean == first.mean == 3
    shutil.rmtree(work.path / "parts")
    assert work.store.statistics("action").quantiles == first.quantiles


def test_statistics_need_no_cache(work, cache):
    work.read(episodes(5))
    cache.write_text("a file")
    assert work.store.statistics("action").max == 5


def test_a_nan_shows_in_its_own_entry_only(work):
    values = np.array([[1, np.nan], [3, 4]])
    work.read({"obs": values, "acts": np.arange(2)}, "[checks]\nfinite = 'off'")
    found = work.store.statistics("observation")
    np.testing.assert_array_equal([found.mean, found.quantiles[0.5]], [[2, np.nan]] * 2)


@pytest.mark.parametrize(
    ("field", "options", "words"),
    [
        ("actions", {}, "Did you mean 'action'"),
        ("action", {"quantiles": [50]}, "from 0 to 1"),
        ("action", {"axes": [0]}, r"whose shape is \(\)"),
    ],
)
def test_a_mistake_is_explained(work, field, options, words):
    work.read(episodes(5))
    with pytest.raises(rollstore.RollstoreError, match=words):
        work.store.statistics(field, **options)
    with pytest.raises(rollstore.RollstoreError, match="no episodes to measure"):
        work.store.select(ids=[]).statistics("action")
