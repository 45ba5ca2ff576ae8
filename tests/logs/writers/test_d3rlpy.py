from tests.logs.writers.make_files import EPISODES, FILES


def test_an_episode_that_did_not_terminate_was_truncated(work):
    found = work.read((FILES / "d3rlpy-2.8.1.h5").read_bytes())
    assert [e["action"][:, 0].tolist() for e in found] == [e["actions"].tolist() for e in EPISODES]
    assert work.column("ending") == ["terminated", "truncated", "terminated"]
    assert found[1]["truncated"].tolist() == [False] * 4 + [True]
