import re

import numpy as np

from rollstore.reporting.lines import HEIGHT, STRETCHES, WIDTH, line


def test_spikes_survive_the_thinning_at_their_own_steps():
    values = np.zeros(100_001)
    values[[25_000, 75_000]] = 1, -1
    path = line(np.arange(len(values)), values, len(values)).path
    points = np.array(re.findall(r"-?\d+", path), int).reshape(-1, 2).cumsum(axis=0)
    assert len(points) <= 2 * STRETCHES + 2
    assert points[points[:, 1] != HEIGHT / 2].tolist() == [[WIDTH / 4, 0], [WIDTH * 3 / 4, HEIGHT]]


def test_what_is_not_finite_leaves_a_gap():
    drawn = line(np.arange(5), np.array([0, 1, np.nan, np.inf, 2]), 5)
    assert drawn == ("M60 90l120-45M540 0l0 0", 0, 2, True)
