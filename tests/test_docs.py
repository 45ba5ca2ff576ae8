import re

import pytest

from rollstore.recipe import load_recipe
from tests.support import ROOT, episodes

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_blocks_run(work, monkeypatch, page):
    work.path = work.folder / "cheetah"
    work.read(episodes(*[40] * 20))
    monkeypatch.chdir(work.folder)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    if "batch" in names:
        assert names["batch"]["observation"].shape == (256, 32, 2)
    else:
        assert names["first_episode"].shape == (40, 2)


def test_the_example_recipe_is_valid(work):
    [text] = blocks(ROOT / "docs/recipes.md", "toml")
    assert load_recipe(work.recipe(text)).split.fractions == (0.8, 0.1, 0.1)
