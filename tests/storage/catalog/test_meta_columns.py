import pytest

from tests.support import episode


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, 2], [1, 2]),
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([True, 2, 0.5, "x"], ["1", "2", "0.5", "x"]),
        ([1, "one"], ["1", "one"]),
        ([[1, 2], [0.5]], [[1.0, 2.0], [0.5]]),
        ([[1, 2], 3], ["[1, 2]", "3"]),
        ([2**64, 1], [str(2**64), "1"]),
    ],
)
@pytest.mark.parametrize("apart", ["episodes", "files", "versions"])
def test_meta_values_of_different_types_share_a_column(work, values, expected, apart):
    pieces = [{**episode(number, 9), "x": value} for number, value in enumerate(values)]
    for number, log in enumerate([pieces] if apart == "episodes" else [[one] for one in pieces]):
        work.save(f"{number}.pkl", log)
        if apart == "versions":
            work.ingest()
    work.ingest()
    assert repr(work.column("meta.x")) == repr(expected)
