import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollstore.loaders.samplers.lookup import WindowIndex


@given(st.lists(st.integers(0, 3) | st.integers(0, 3000), min_size=1, max_size=30).filter(any))
def test_every_window_is_found_in_its_episode(counts):
    index = WindowIndex(np.array(counts))
    owners = np.repeat(np.arange(len(counts)), counts)
    for size in (100, index.total + 4096):  # Few are searched for, and many are looked up.
        windows = np.arange(size) % index.total
        assert np.array_equal(index.episodes(windows), owners[windows])
