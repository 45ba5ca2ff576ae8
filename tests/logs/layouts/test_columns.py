import numpy as np
import pytest

from tests.support import episodes, unflagged


@pytest.mark.parametrize(
    "blob",
    [
        [b"\xff", b"\\xff"],
        np.array([b"\xff", b"a"]),
        np.array([b"\xff", b"a"], object),
        [[b"a", b"\xff"], [b"b", b"c"]],
        ["\udc80", "a"],
        b"\xff",
    ],
)
def test_bytes_that_are_no_text_are_left_out_and_not_escaped(work, blob):
    [found] = work.read([episodes(2)[0] | {"blob": blob}])
    assert "blob" not in found
    assert "meta.blob" not in work.store.episodes.column_names
    assert "'blob' was not stored: it holds bytes that are not UTF-8 text" in work.warnings


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["é".encode(), b"a\0"], ["é", "a\0"]),
        ([[b"a\0"], [b"a"]], [["a\0"], ["a"]]),
        ([np.array(b"a"), np.array(b"b")], ["a", "b"]),
    ],
)
def test_bytes_that_are_text_are_kept_whole(work, given, stored):
    [found] = work.read([episodes(2)[0] | {"note": given}])
    assert found["note"].tolist() == stored


def test_binary_episode_ids_still_mark_episodes(work):
    ids = np.repeat([b"\xff\x01", b"\xfe\x02"], [3, 2])
    found = work.read(unflagged(episodes(3, 2)) | {"episode_id": ids})
    assert [each["episode_id"].tolist() for each in found] == [["ff01"] * 3, ["fe02"] * 2]
