"""Pickled pandas frames and series."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rollstore.logs.layouts.helpers.columns import flatten
from rollstore.logs.tree import Opaque
from tests.logs.containers.trees import tree_of
from tests.support import episodes, flat

LOG = flat(episodes(3, 5, 2))
COLUMNS = {
    "float": np.array([1.5, 2, 3], "f4"),
    "int": [1, 2, 3],
    "other float": np.array([4, 5, 6], "f4"),
    "text": ["a", "bé", ""],
    "python text": pd.array(["a", "b", "c"], "string[python]"),
    "category": pd.Categorical(["up", "down", "up"]),
    "nullable": pd.array([1, 2, 3], "Int16"),
    "arrow": pd.array([[1.0, 2], [3, 4], [5, 6]], pd.ArrowDtype(pa.list_(pa.float32(), 2))),
}


def pickled(tmp_path, value, protocol=5):
    pd.to_pickle(value, tmp_path / "log.pkl", protocol=protocol)
    return tree_of(tmp_path / "log.pkl")


def as_lists(tree):
    return {key: np.asarray(column).tolist() for key, column in tree.items()}


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(None, None, -1)])
def test_a_frame_is_a_dict_of_columns(tmp_path, protocol, rows):
    frame = pd.DataFrame(COLUMNS).iloc[rows]
    tree = pickled(tmp_path, frame, protocol)
    assert as_lists(tree) == as_lists({key: list(column) for key, column in frame.items()})
    assert (tree["float"].dtype, tree["nullable"].dtype) == ("f4", "i2")


def test_gaps_are_nan_among_floats_and_leave_out_other_columns(tmp_path):
    columns = {
        "float": pd.array([1, None], "Float32"),
        "int": pd.array([1, None], "Int64"),
        "category": pd.Categorical(["a", None]),
        "arrow": pd.array(["a", None], "string[pyarrow]"),
        "date": pd.to_datetime([1, 2]),
    }
    tree = pickled(tmp_path, pd.DataFrame(columns))
    np.testing.assert_array_equal(tree.pop("float"), np.array([1, np.nan], "f4"), strict=True)
    assert [type(column) for column in flatten(tree).values()] == [Opaque] * 4


def test_levels_of_columns_are_dotted_and_those_of_the_index_are_columns(tmp_path):
    piece = pd.DataFrame({("obs", "x"): [1, 2], ("action", ""): [3, 4]})
    frame = pd.concat([piece, piece], keys=[7, 9], names=["episode", None])
    assert as_lists(pickled(tmp_path, frame)) == {
        "obs.x": [1, 2, 1, 2],
        "action": [3, 4, 3, 4],
        "episode": [7, 7, 9, 9],
        "level_1": [0, 1, 0, 1],
    }


def test_two_columns_of_one_name_are_not_merged(tmp_path):
    tree = pickled(tmp_path, pd.DataFrame([[1, 2]], columns=["obs", "obs"]))
    assert "two columns named 'obs'" in tree.what


def frame_of(log):
    return pd.DataFrame({key: list(values) for key, values in log.items()})


@pytest.mark.parametrize(
    "log",
    [
        frame_of(LOG),
        dict(frame_of(LOG).items()),
        [row for _, row in frame_of(LOG).iterrows()],
        [frame_of(LOG)[start:stop] for start, stop in [(0, 3), (3, 8), (8, 10)]],
    ],
    ids=["frame", "series of columns", "series of rows", "frames of episodes"],
)
def test_episodes_are_read(work, log):
    found = work.read(log)
    assert work.column("length") == [3, 5, 2]
    assert np.array_equal(np.concatenate([each["action"] for each in found]), LOG["actions"])


def test_a_pickle_in_zstd_is_read(work):
    with pa.output_stream(work.logs / "frame.pkl.zst") as file:
        pd.DataFrame({"obs": [0.5, 1.5], "action": [1, 2]}).to_pickle(file)
    work.ingest()
    assert work.store.read(0)["action"].tolist() == [1, 2]
