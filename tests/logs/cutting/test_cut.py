import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollstore.logs.cutting import spans
from tests.support import assert_identical, episode, episodes, flat, unflagged

DTYPES = arrays.boolean_dtypes() | st.one_of(
    [
        kind(endianness="=")
        for kind in (
            arrays.integer_dtypes,
            arrays.unsigned_integer_dtypes,
            arrays.floating_dtypes,
            arrays.complex_number_dtypes,
        )
    ]
)


@given(data=st.data(), form=st.sampled_from(["pickle", "stored", "deflated", "list"]))
def test_values_survive_bit_for_bit(fresh, monkeypatch, data, form):
    monkeypatch.setattr(spans, "BLOCK_BYTES", data.draw(st.sampled_from([64, 1 << 20])))
    lengths = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=5))
    ends = np.cumsum(lengths).tolist()

    def column(finite):
        dtype, shape = data.draw(DTYPES), data.draw(arrays.array_shapes(min_dims=0, max_side=3))
        if finite or dtype.kind == "b":
            values = arrays.from_dtype(dtype, allow_nan=False, allow_infinity=False)
            return data.draw(arrays.arrays(dtype, (ends[-1], *shape), elements=values))
        raw = data.draw(arrays.arrays(np.uint8, (ends[-1], *shape, dtype.itemsize)))
        return raw.view(dtype)[..., 0]  # Any bits at all, such as NaNs with payloads.

    log = {"observation": column(True), "action": column(True), "extra": column(False)}
    pieces = [
        {k: v[end - n : end] for k, v in log.items()} for n, end in zip(lengths, ends, strict=True)
    ]
    work = fresh()
    if form == "list":
        work.save("log.pkl", pieces)
    else:
        name = "log.pkl" if form == "pickle" else "log.npz"
        work.save(name, {**log, "traj_lengths": lengths}, compressed=form == "deflated")
    every_row = 'cut.absorbing = "none"\nread.padding = "none"\nread.dummy_row = "none"'
    work.ingest(f'read.layout = "{"episodes" if form == "list" else "flat"}"\n{every_row}')
    for number, piece in enumerate(pieces):
        for name, values in piece.items():
            assert_identical(work.store.read(number)[name], values)


def test_next_observations_are_derived_and_not_stored(work):
    pieces = episodes(3, 4)
    found = work.read(flat(pieces, twin=True))
    assert "next_observation" not in found[0]
    following = work.store.read(0, ["next_observation"])["next_observation"]
    assert_identical(following, pieces[0]["observations"][1:])


def test_other_twins_are_derived_when_they_can_be_and_kept_when_not(work):
    log = flat(episodes(3, 4))
    twins = {
        "next_actions": log["actions"] + 1,
        "goal": np.arange(7),
        "next_goal": np.zeros(7, int),
    }
    found = work.read({**log, **twins})
    assert [name for name in found[0] if name.startswith("next_")] == ["next_goal"]
    assert work.store.read(0, ["next_action"])["next_action"].tolist() == [2, 3, 4]


def test_twins_are_compared_at_the_narrower_dtype(work):
    pieces = [
        {**one, "observations": np.float64(one["observations"]) / 3} for one in episodes(9, 9)
    ]
    log = flat(pieces, twin=True)
    work.read({**log, "next_observations": np.float32(log["next_observations"])})
    assert work.column("length") == [9, 9]


def test_a_missing_flag_is_found_by_the_break(work):
    work.read(flat([episode(0, 20, None), episode(1, 30)], twin=True))
    assert (work.column("length"), work.column("ending")) == ([20, 30], ["unknown", "terminated"])
    assert "were cut there" in work.warnings


def test_shuffled_rows_are_refused_until_the_recipe_decides(fresh):
    log = {key: values[::-1] for key, values in unflagged(episodes(6), twin=True).items()}
    assert 'cut.next_observation = "keep"' in fresh().refusal(log)
    [kept] = fresh().read(log, 'cut.next_observation = "keep"')
    assert_identical(kept["next_observation"], log["next_observations"])
    assert len(fresh().read(log, 'cut.next_observation = "cut"')) == 6


def test_a_recorded_reset_is_not_a_final_observation(work):
    log = flat(episodes(3, 4, 5))
    work.read({**log, "next_observations": np.roll(log["observations"], -1, axis=0)})
    following = work.store.read(0, ["next_observation"])["next_observation"]
    assert following.mask[:, 0].tolist() == [False, False, True]
    assert "treated as missing" in work.warnings


@pytest.mark.parametrize(
    ("recipe", "endings"),
    [
        ("cut.time_limit = 5", ["truncated", "terminated", "truncated", "truncated"]),
        ('cut.done_means = "truncated"', ["truncated"] * 4),
        ('cut.done_means = "terminated"', ["terminated"] * 4),
    ],
)
def test_the_recipe_says_what_done_means(work, recipe, endings):
    log = flat(episodes(5, 2, 5, 5), without=["truncated"])
    log["dones"] = log.pop("terminated")
    work.read(log)
    assert "cut.time_limit = 5" in work.warnings
    work.ingest(recipe)
    assert work.column("ending") == endings
    flags = [work.store.read(number)["truncated"][-1] for number in work.column("id")]
    assert flags == [ending == "truncated" for ending in endings]


@pytest.mark.parametrize(
    ("recipe", "oldest"), [("", "done"), ('cut.done_means = "truncated"', "truncated")]
)
def test_a_time_limit_does_not_judge_an_episode_that_a_ring_has_shortened(work, recipe, oldest):
    log = flat(episodes(2, 5, 3, 5), without=["truncated"])
    log["dones"] = log.pop("terminated")
    ring = {key: np.roll(values, 4, axis=0) for key, values in log.items()}
    work.read(ring | {"ptr": 4, "full": True}, f"cut.time_limit = 5\n{recipe}")
    assert work.column("ending") == [oldest, "truncated", "terminated", "truncated"]
