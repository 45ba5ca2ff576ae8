import pytest

import rollstore
from rollstore.recipe import Recipe, load_recipe
from rollstore.tasks import plugins
from rollstore.tasks.checks import LEVELS
from rollstore.tasks.layouts import LAYOUTS
from rollstore.tasks.names import check_names
from tests.support import ROOT, blocks, episodes

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What each page's blocks leave behind.
OUTCOMES = {
    "README.md": lambda names: names["batch"]["observation"].shape == (256, 32, 2),
    "format.md": lambda names: names["first_episode"].shape == (40, 2),
    "live.md": lambda names: len(names["buffer"]) == 11 and len(rollstore.open("cartpole")) > 4,
    "loading.md": lambda names: names["batch"]["observation"].shape == (256, 32, 2),
    "logs.md": lambda names: plugins.layouts() and plugins.checks(),
    "operating.md": lambda names: names["changes"]["excluded"] == [3, 4],
    "sampling.md": lambda names: names["batch"].weight.shape == (256,),
}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_blocks_run(work, monkeypatch, page):
    work.path = work.folder / "cheetah"
    work.read(episodes(*[40] * 20))
    monkeypatch.setattr(plugins, "_registered", {"layouts": {}, "checks": {}})
    monkeypatch.chdir(work.folder)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert OUTCOMES[page.name](names)


@pytest.mark.parametrize(
    "text", blocks(ROOT / "docs/recipes.md", "toml"), ids=lambda text: text[:20]
)
def test_the_recipes_are_valid(work, text):
    recipe = load_recipe(work.recipe(text))
    check_names(recipe)
    assert recipe.settings()


def test_every_layout_check_and_setting_is_documented():
    logs, recipes = ((ROOT / "docs" / name).read_text() for name in ("logs.md", "recipes.md"))
    assert [name for name in [*LAYOUTS, *LEVELS] if f"`{name}`" not in logs] == []
    for section, settings in Recipe():
        for key in getattr(type(settings), "model_fields", ()):
            assert (f"`{key}`" if section == "roles" else f"`{section}.{key}`") in recipes
