import pytest

from rollstore import RollstoreError
from rollstore.recipe import load_recipe


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cut.timelimit = 5", "Did you mean 'cut.time_limit'"),
        ("time_limit = 5", "Did you mean 'cut.time_limit'"),
        ('cut.time_limit = "5"', "cut.time_limit: Input should be a valid integer"),
        ('cut.absorbing = "yes"', "'indicator'"),
        ("[split]\ntrain = 0.5\nval = 0.1", "add up to 1"),
        ("[cut", "not valid TOML"),
    ],
)
def test_mistakes_are_explained(work, text, words):
    with pytest.raises(RollstoreError, match=words):
        load_recipe(work.recipe(text))


@pytest.mark.parametrize(
    ("text", "fractions"),
    [
        ("", (0.9, 0.1, 0)),
        ("split.train = 0.8", (0.8, 0.2, 0)),
        ("split.train = 1", (1, 0, 0)),
        ("split.test = 0.2", (0.7, 0.1, 0.2)),
    ],
)
def test_fractions_that_are_not_given_take_up_the_rest(work, text, fractions):
    assert load_recipe(work.recipe(text)).split.fractions == fractions


def test_a_recipe_saved_on_windows(tmp_path):
    (tmp_path / "recipe.toml").write_bytes(b"\xef\xbb\xbf[cut]\r\ntime_limit = 5\r\n")
    assert load_recipe(tmp_path / "recipe.toml").settings() == {"cut": {"time_limit": 5}}
