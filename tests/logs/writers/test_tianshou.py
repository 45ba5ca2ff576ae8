import pytest

from tests.logs.writers.make_files import EPISODES, FILES
from tests.support import assert_episodes

VERSIONS = ["0.5.1", "2.1.0"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_buffer_from_data_begins_at_its_first_row(work, version):
    work.read((FILES / f"tianshou-{version}-from-data.pkl").read_bytes())
    assert_episodes(work, EPISODES)
    assert work.column("ending") == ["terminated", "truncated", "terminated"]


@pytest.mark.parametrize("version", VERSIONS)
def test_steps_that_are_added_to_it_replace_the_oldest(work, version):
    work.read((FILES / f"tianshou-{version}-wrapped.h5").read_bytes())
    assert_episodes(work, [*EPISODES[1:], EPISODES[0]])
