import pytest

from rollstore.tasks import worker
from tests.support import episodes


@pytest.mark.parametrize("bug", [TypeError, AttributeError, IndexError])
def test_a_bug_of_ours_is_reported_as_one_and_is_not_held_against_the_log(work, monkeypatch, bug):
    real = worker.read_source

    def buggy(path, *arguments):
        if path.name == "b.pkl":
            raise bug("a slip")
        return real(path, *arguments)

    work.save("a.pkl", episodes(2))
    work.save("b.pkl", episodes(3, first=1))
    with monkeypatch.context() as patch:
        patch.setattr(worker, "read_source", buggy)
        good, failed = work.ingest()["sources"]
    assert (good["status"], failed["status"]) == ("ingested", "refused")
    for words in ("a bug in rollstore", "in buggy", f"{bug.__name__}: a slip"):
        assert words in failed["reason"]
    assert work.ingest()["episodes"]["added"] == 1
