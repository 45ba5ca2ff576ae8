import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollstore.loaders.samplers.lookup import WindowIndex


@given(st.lists(st.integers(0, 3) | st.integers(0, 3000), min_size=1, max_size=30).filter(any))
def test_every_window_is_found_in_its_episode(counts):
    index = WindowIndex(np.array(counts))
    owners = np.repeat(np.arange(len(counts)), counts)
    assert np.array_equal(index.episodes(np.arange(index.total)), owners)
