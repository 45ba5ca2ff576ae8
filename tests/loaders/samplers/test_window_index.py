import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollstore.loaders.kernels import find
from rollstore.loaders.samplers.window_index import WindowIndex


@given(st.lists(st.integers(0, 3) | st.integers(0, 3000), min_size=1, max_size=30).filter(any))
def test_every_window_is_found_in_its_episode(counts):
    index = WindowIndex(np.array(counts))
    owners = np.repeat(np.arange(len(counts)), counts)
    for size in (100, index.total + 4096):  # Few are searched for, and many are looked up.
        windows = np.arange(size) % index.total
        assert np.array_equal(index.episodes(windows), owners[windows])


@given(st.sets(st.integers(-50, 50)), st.lists(st.integers(-60, 60)))
def test_a_number_is_found_only_where_it_is(held, wanted):
    ascending = sorted(held)
    positions, found = find(np.array(ascending, np.int64), np.array(wanted, np.int64))
    assert found.tolist() == [number in held for number in wanted]
    assert positions[found].tolist() == [ascending.index(n) for n in wanted if n in held]
