import json

import rollstore
from tests.logs.cutting.test_multi_agent import joined, mamba
from tests.support import cli, episodes, flat


def test_it_shows_what_was_recognised_and_writes_nothing(work):
    work.save("team.pkl", joined(mamba([4, 3], 2)) | {"notes": {1, 2}})
    before = sorted(work.folder.rglob("*"))
    result = cli("inspect", work.logs, cwd=work.folder)
    assert (result.returncode, sorted(work.folder.rglob("*"))) == (0, before)
    for words in [
        "pickle",
        "flat: ",
        "action <- 'actions'",
        "2 terminated",
        "4 absorbing",
        "'fakes'",
        "notes: it holds a set",
    ]:
        assert words in result.stdout
    assert json.loads(cli("inspect", work.logs, "--json").stdout) == rollstore.inspect(work.logs)


def test_it_agrees_with_ingestion(work):
    work.save("a.pkl", episodes(2, 3))
    work.save("b.npz", flat(episodes(4), without=["rewards"]))
    work.save("c.pkl", b"\x80\x04")
    assert cli("inspect", work.logs).returncode == 3
    first, second, third = rollstore.inspect(work.logs)["sources"]
    summary = work.ingest()
    assert first["lengths"] == work.column("length")
    assert second["quarantine"] == summary["quarantine"]
    assert third["reason"] == summary["sources"][2]["reason"]
    assert cli("inspect", work.logs / "c.pkl").returncode == 1


def test_the_printed_recipe_can_be_edited_and_used(work):
    work.save("a.pkl", {"runs": episodes(2, 3)})
    recipe = cli("inspect", work.logs, "--print-recipe").stdout
    assert 'key = "runs"\nlayout = "episodes"' in recipe
    work.ingest(recipe.replace('reward = "rewards"', "reward = false"))
    assert "rewards" in work.store.fields
    work.save("b.npz", flat(episodes(2)))
    assert "read in different ways" in cli("inspect", work.logs, "--print-recipe").stderr
