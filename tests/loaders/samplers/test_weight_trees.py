import numpy as np
import pytest

from rollstore.loaders.samplers.weight_trees import SumTree, VisitTree

LEAVES = 40 * 32**2  # Three levels lie above them.


def evenly(count):
    """Fractions spread from 0 up to 1, with both extremes."""
    return np.append(np.arange(count) / count, np.nextafter(1, 0))


@pytest.mark.parametrize("kind", ["sums", "visits"])
def test_even_fractions_give_each_leaf_its_share_through_every_level(kind):
    random = np.random.default_rng(0)
    weights = random.random(LEAVES) * (random.random(LEAVES) < 0.1)
    weights[:100] = weights[-100:] = 0
    with np.errstate(divide="ignore"):
        tree = SumTree(weights) if kind == "sums" else VisitTree(-np.log(weights), 1.0)
    drawn = np.bincount(tree.draw(evenly(10**6)), minlength=LEAVES)
    assert np.abs(drawn - 10**6 * weights / weights.sum()).max() <= 2
    assert not drawn[weights == 0].any()


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 1, 1e280])
def test_rounding_never_leads_to_a_leaf_without_weight(scale):
    weights = np.zeros(LEAVES)
    weights[[40, 41, 5000, 5001, 30_000]] = scale * np.array([1e16, 3, 1, 1e3, 7])
    assert weights[SumTree(weights).draw(evenly(1000))].all()
    weights[[40, 5001]] = 0
    assert set(SumTree(weights).draw(evenly(1000))) == {41, 5000, 30_000}
