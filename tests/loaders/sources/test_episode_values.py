import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollstore.loaders.sources.episode_values import EpisodeValues

CHANGE = st.tuples(st.integers(0, 7), st.integers(0, 9), st.integers(-1, 40))


@given(st.lists(st.lists(CHANGE, max_size=4), max_size=25))
def test_values_stay_with_their_numbers(rounds):
    episode_values, spans, model = EpisodeValues(np.array(-1.0)), {}, {}
    for changes in rounds:
        for key, lost, gained in changes:
            low, high = spans.get(key, (0, 0))
            spans[key] = (min(low + lost, high + gained), high + gained) if gained >= 0 else None
            if spans[key] is None:
                break
        spans = {key: span for key, span in sorted(spans.items()) if span}
        keys, low, high = np.array([(k, *s) for k, s in spans.items()], np.int64).reshape(-1, 3).T
        before = episode_values.values.copy()
        places = episode_values.follow(keys, low, high, 0.5).places
        if places is not None:
            assert set(np.flatnonzero(before != episode_values.values)) <= set(places)

        held = np.flatnonzero(episode_values.values != -1)
        episodes, numbers = episode_values.owners(held)
        owners = list(zip(keys[episodes].tolist(), (low[episodes] + numbers).tolist(), strict=True))
        expected = {(k, n): model.get((k, n), 0.5) for k, s in spans.items() for n in range(*s)}
        assert dict(zip(owners, episode_values.values[held].tolist(), strict=True)) == expected
        episode_values.values[held] = [1000 * key + number for key, number in owners]
        model = dict(zip(owners, episode_values.values[held].tolist(), strict=True))
