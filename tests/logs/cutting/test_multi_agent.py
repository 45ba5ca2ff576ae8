import numpy as np
import pytest

from tests.support import assert_identical


def mamba(lengths, agents, timeouts=(), flag_real_row=True):
    """The rows that MAMBA's buffer holds: two fake rows follow each true termination."""
    pieces = []
    for number, length in enumerate(lengths):
        rows = length + (0 if number in timeouts else 2)
        step = np.arange(rows)[:, None, None] * np.ones((1, agents, 1), np.float32)
        fakes = step >= length
        pieces.append(
            {
                "observations": np.tile(1000 * number + step + 1, 4) * ~fakes,
                "actions": np.tile(step, 3),
                "av_actions": np.ones((rows, agents, 3), np.float32),
                "rewards": np.float32(~fakes * np.arange(1, agents + 1)[:, None]),
                "dones": np.float32(step >= length - (flag_real_row or number in timeouts)),
                "fakes": np.float32(fakes),
                "last": np.float32(step == rows - 1),
            }
        )
    return pieces


def joined(pieces):
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("lengths", [[4], [1], [4, 1, 6]])
@pytest.mark.parametrize("arrange", [joined, list])
def test_no_axis_is_squeezed_away(work, agents, lengths, arrange):
    pieces = mamba(lengths, agents)
    found = work.read(arrange(pieces))
    assert work.column("ending") == ["terminated"] * len(lengths)
    assert work.summary["rows"]["absorbing"] == 2 * len(lengths)
    for stored, piece, length in zip(found, pieces, lengths, strict=True):
        last = np.arange(length) == length - 1
        expected = {
            "observation": piece["observations"][:length],
            "action": piece["actions"][:length],
            "av_actions": piece["av_actions"][:length],
            "reward": piece["rewards"][:length, :, 0],
            "alive": np.ones((length, agents), bool),
            "agent_done": np.tile(last[:, None], agents),
            "terminated": last,
            "truncated": last & False,
        }
        assert stored.keys() == expected.keys()
        for name, values in expected.items():
            assert_identical(stored[name], values)


@pytest.mark.parametrize("flag_real_row", [True, False])
@pytest.mark.parametrize("keep_last", [True, False])
def test_an_end_without_fake_rows_is_a_time_limit(work, flag_real_row, keep_last):
    log = joined(mamba([3, 5, 2, 5], 2, timeouts={1, 3}, flag_real_row=flag_real_row))
    work.read({**log, "av_actions": None, "last": log["last"] if keep_last else None})
    assert work.column("length") == [3, 5, 2, 5]
    assert work.column("ending") == ["terminated", "truncated"] * 2
    assert work.column("return") == [4.5, 7.5, 3, 7.5]  # The mean over agents.


def test_a_partly_fake_row_stays(work):
    log = joined(mamba([4], 2))
    log["dones"][1:, 0], log["fakes"][2:, 0] = 1, 1
    [found] = work.read(log)
    assert found["alive"].T.tolist() == [[True, True, False, False], [True] * 4]
    assert found["agent_done"].T.tolist() == [[False, True, True, True], [False] * 3 + [True]]


def test_without_fake_rows_the_cause_is_unknown_until_the_recipe_gives_it(work):
    work.read(joined(mamba([3, 5], 2, timeouts={0, 1})))
    assert work.column("ending") == ["done", "done"]
    assert "cut.time_limit" in work.warnings
    work.ingest("cut.time_limit = 5")
    assert work.column("ending") == ["terminated", "truncated"]


def test_a_fake_row_in_the_middle_is_never_removed(work):
    log = joined(mamba([5], 2))
    log["fakes"][2] = 1
    [found] = work.read(log)
    assert found["alive"][:, 0].tolist() == [True, True, False, True, True]
    assert "invent a transition" in work.warnings


def test_without_a_fakes_mask_the_recipe_must_say_that_there_are_agents(fresh):
    log = {**joined(mamba([3, 5], 2, timeouts={0, 1})), "fakes": None}
    assert "read.multi_agent" in fresh().refusal(log)
    found = fresh().read(log, "read.multi_agent = true")
    assert [one["reward"].shape for one in found] == [(3, 2), (5, 2)]


def test_unwritten_rows_after_fake_rows_are_padding(work):
    log = joined(mamba([4, 3], 2))
    work.read({key: np.concatenate([values, 0 * values[:9]]) for key, values in log.items()})
    assert (work.column("length"), work.summary["rows"]["padding"]) == ([4, 3], 9)
