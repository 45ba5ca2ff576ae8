import pytest

import rollstore
from rollstore.tasks import read
from rollstore.upkeep import verify
from tests.support import episodes, flip_bit

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "flipped first": lambda path: flip_bit(path, 0),
    "flipped middle": lambda path: flip_bit(path, path.stat().st_size // 2),
    "flipped last": lambda path: flip_bit(path, -1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_object_is_named(work, damage):
    work.read(episodes(30, 40))
    assert verify(work.path) == {
        "version": 1,
        "episodes": 2,
        "parts": 1,
        "problems": [],
        "warnings": [],
    }
    objects = [path for path in work.path.rglob("*") if path.is_file()]
    assert len(objects) > 20
    for path in objects:
        if damage == "missing" and path.parent.name == "versions":
            continue  # Without its only manifest, the folder is no store.
        whole = path.read_bytes()
        DAMAGE[damage](path)
        [problem] = verify(work.path)["problems"]
        assert problem["object"] == str(path.relative_to(work.path))
        path.write_bytes(whole)


@pytest.mark.parametrize("damage", DAMAGE)
def test_reading_damaged_data_is_an_error_and_never_zeros(work, damage):
    work.read(episodes(30, 40))
    DAMAGE[damage](next(work.path.glob("parts/*/data/observation/c.*")))
    with pytest.raises(rollstore.DamagedStoreError, match=r"data/observation/c\.0\.0"):
        work.store.read(0)
    assert len(work.store.read(0, ["action"])["action"]) == 30


def test_a_gap_in_the_versions_is_found(work):
    for length in (2, 3, 4):
        work.read(episodes(length))
    (work.path / "versions/00000002.json").unlink()
    assert verify(work.path)["problems"] == [
        {"object": "versions/00000002.json", "problem": "is missing"}
    ]


def test_episodes_are_checked_against_their_digests(work, monkeypatch):
    digests = read.digests
    monkeypatch.setattr(read, "digests", lambda block: digests(block)[::-1])
    work.read(episodes(2, 3))
    [problem] = verify(work.path)["problems"]
    assert "does not hold episode 0" in problem["problem"]
