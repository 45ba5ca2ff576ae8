"""Each format, ingested again."""

import numpy as np
import pytest

import rollstore
from rollstore.exporting import column as columns
from tests.exporting.stores import (
    FORMATS,
    again,
    assert_same,
    column,
    pixels,
    steps,
    stored,
    varied,
)
from tests.support import episodes, flat, noise, unflagged

every_format = pytest.mark.parametrize("format", FORMATS)
flat_formats = pytest.mark.parametrize("format", ["npz", "zarr2", "parquet"])


def nested(number, length):
    state = noise(length + 1, 3, seed=number).astype(np.float16)
    observation = {"image": pixels(number, length + 1), "arm": {"state": state}}
    return {"observation": observation, "action": {"grip": np.arange(length) % 2 == 0}}


def names_in(format, store):
    own = ("observation", "action", "reward", "terminated", "truncated", "infos")
    moved = {n for n in store.fields if format == "minari" and n.partition(".")[0] not in own}
    return {name: f"infos.{name}" if name in moved else name for name in store.fields}


@every_format
@pytest.mark.parametrize("changes", [lambda number, length: {}, nested], ids=["plain", "nested"])
def test_everything_comes_back(tmp_path, format, changes):
    store = varied(tmp_path, changes)
    found, warnings = again(store, tmp_path, format)
    assert_same(found, store)
    assert column(found, "ending") == ["terminated", "truncated"] * 2
    if format != "parquet":  # Which has the column `episode_id` as well.
        assert column(found, "digest") == column(store, "digest")
    assert warnings == "" or (format == "minari" and "\n" not in warnings)


@every_format
@pytest.mark.parametrize("rows", [1, 3])
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, format, rows):
    monkeypatch.setattr(columns, "_BLOCK_ROWS", rows)
    store = varied(tmp_path, lambda n, t: {"note": [f"é{n}-{'x' * i}" for i in range(t + 1)]})
    chosen = store.select(ids=[0, 1, 3])
    assert_same(again(chosen, tmp_path, format)[0], chosen, names_in(format, store))


@every_format
def test_odd_values_keep_their_bits(tmp_path, format):
    nans = np.array([0x7FC00001, 0xFFC00002, 0x80000000, 0, 0x7F800000], np.uint32).view("f4")
    extras = {
        "odd": nans,
        "huge": np.full(5, 2**64 - 1, np.uint64),
        "grid": np.arange(-15, 15, dtype=np.int8).reshape(5, 3, 2),
        "words": np.array([["", "日本"]] * 5),
    }
    store = stored(tmp_path, [steps(0, 5, infos=extras)])
    assert_same(again(store, tmp_path, format)[0], store)


@every_format
def test_agents_keep_their_axis(work, format):
    done = np.zeros((9, 3, 1), bool)
    done[[3, 8]] = done[2, 0] = True
    fakes = np.zeros_like(done)
    fakes[3, 0] = True
    log = {"observations": noise(9, 3, 4), "actions": noise(9, 3, 2), "rewards": noise(9, 3, 1)}
    log["next_observations"] = np.roll(log["observations"], -1, axis=0)
    log["next_observations"][[3, 8]] += 1
    work.read(log | {"dones": done, "fakes": fakes})
    assert {"alive", "agent_done"} < work.store.fields.keys()
    found, _ = again(work.store, work.folder, format, "read.multi_agent = true")
    assert_same(found, work.store, names_in(format, work.store))


@flat_formats
def test_a_missing_reward_is_not_invented(tmp_path, format):
    store = varied(tmp_path, lambda number, length: {"reward": None})
    found, warnings = again(store, tmp_path, format)
    assert_same(found, store)
    assert "reward" not in found.fields
    assert ("lacks 'rewards'" in warnings) == (format == "npz")


@flat_formats
def test_missing_final_observations_are_not_invented(work, format):
    work.read(flat(episodes(3, 5)))
    found, warnings = again(work.store, work.folder, format)
    assert_same(found, work.store)
    assert ("lacks 'next_observations'" in warnings) == (format == "npz")


@flat_formats
def test_what_only_some_episodes_have_is_reported(tmp_path, format):
    pieces = [steps(0, 3, force=np.ones(3)), steps(1, 2, observation=noise(2, 2))]
    found, warnings = again(stored(tmp_path, pieces), tmp_path, format)
    assert "only some episodes have, or that differ in type: 'force'" in warnings
    assert "values of 'observation': they are missing in 1 of 2 episodes (ids 1)" in warnings
    assert column(found, "length") == [3, 2]
    assert "force" not in found.fields


@pytest.mark.parametrize(
    ("format", "open_ending", "warned"),
    [
        ("npz", "truncated", ["done", "unfinished", "unknown"]),
        ("parquet", "unknown", ["done", "unfinished"]),
        ("zarr2", "unknown", []),
        ("minari", "unknown", []),
    ],
)
def test_boundaries_survive_every_ending(work, format, open_ending, warned):
    lone_flag = unflagged(episodes(3, 2), twin=True) | {"dones": np.arange(5) == 2}
    work.save("a.npz", lone_flag)
    work.save("b.pkl", [steps(2, 4, terminated=None)])
    work.save("c.pkl", [steps(3, 2), steps(4, 3)])
    work.ingest()
    endings = ["done", "unfinished", "unknown", "truncated", "terminated"]
    assert work.column("ending") == endings
    found, warnings = again(work.store, work.folder, format)
    assert_same(found, work.store, {name: name for name in ("observation", "action", "reward")})
    assert column(found, "ending") == ["terminated", *[open_ending] * 2, *endings[3:]]
    assert [ending for ending in endings if f"no ending '{ending}'" in warnings] == warned
    if not warned:
        assert column(found, "meta.ending") == endings


@every_format
def test_splits_and_meta_are_carried_or_reported(tmp_path, format):
    meta = [{"success": n % 2 == 0, "task": f"é{n}", "goal": [[n, 0.5]] * 9} for n in range(12)]
    pieces = [steps(n, 2, meta=each) for n, each in enumerate(meta)]
    store = stored(tmp_path, pieces, "[split]\ntrain = 0.5\nval = 0.5\ntest = 0.0")
    store = store.select(ids=range(2, 12))
    found, warnings = again(store, tmp_path, format)
    if format in ("npz", "parquet"):
        assert "'train', 'val' are mixed" in warnings
        assert "Left out 'meta.goal', 'meta.success', 'meta.task'" in warnings
        return
    for name in ("meta.success", "meta.task", "meta.goal"):
        assert column(found, name) == column(store, name)
    assert column(found, "meta.split") == column(store, "split")
    assert column(found, "meta.rollstore_id") == list(range(2, 12))


@every_format
def test_names_never_clash_or_mislead(work, format):
    names = ["timeouts", "dones", "a/b", "a_b", "..", "x", "x.y", "episode_id", "n" * 300]
    renames = "".join(f'f{number} = "{name}"\n' for number, name in enumerate(names))
    extras = {f"f{number}": np.arange(5) + 10 * number for number in range(len(names))}
    work.read(flat(episodes(3, 2), twin=True) | extras, f"[fields.rename]\n{renames}")
    recipe = None if format == "parquet" else 'fields.drop = ["episode_id"]'
    found, warnings = again(work.store, work.folder, format, recipe)
    assert column(found, "length") == [3, 2]
    firsts = {int(values[0]) for values in found.read(0).values() if values.dtype == np.int64}
    assert firsts >= {10 * number for number in range(len(names))} - {70}
    assert all(f"Wrote '{name}' as" in warnings for name in ("..", "x.y", "n" * 300))
    assert ("Wrote 'dones' as 'logged_dones'" in warnings) == (format != "minari")
    assert ("as 'logged_episode_id'" in warnings) == (format != "minari")


@every_format
def test_complex_numbers(tmp_path, format):
    store = varied(tmp_path, lambda n, t: {"infos": {"wave": np.arange(t) * 1j + n}})
    found, warnings = again(store, tmp_path, format)
    if format == "parquet":
        assert warnings == "Left out 'infos.wave': Parquet has no complex numbers."
    else:
        assert_same(found, store)


@pytest.mark.parametrize("format", ["parquet", "minari"])
def test_a_complex_action_is_refused_where_it_has_no_type(tmp_path, format):
    store = stored(tmp_path, [steps(0, 2, action=np.array([1j, 2j]))])
    with pytest.raises(rollstore.RollstoreError, match=r"complex.*Export as npz or zarr2"):
        rollstore.export(store, tmp_path / "out", format=format)


@pytest.mark.parametrize(
    ("format", "words"),
    [("npz", "ends in NUL"), ("minari", "Left out 'note'"), ("zarr2", None), ("parquet", None)],
)
def test_nul_characters(tmp_path, format, words):
    store = stored(tmp_path, [steps(0, 2, note=np.array(["a\0", "b"], object))])
    found, warnings = again(store, tmp_path, format)
    assert words in warnings if words else found.read(0)["note"].tolist() == ["a\0", "b"]


@flat_formats
def test_fields_named_like_an_index_or_a_twin_do_not_pass_for_one(tmp_path, format):
    extras = {"episode_index": lambda t: np.arange(t) % 2, "obs_next": lambda t: noise(t, 2)}
    store = varied(tmp_path, lambda n, t: {name: make(t) for name, make in extras.items()})
    found, warnings = again(store, tmp_path, format)
    assert_same(found, store, {n: f"logged_{n}" if n in extras else n for n in store.fields})
    assert all(f"'logged_{name}'" in warnings for name in extras)
