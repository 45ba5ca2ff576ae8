import re
import shlex
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import rollstore
from rollstore.cli.app import app
from rollstore.logs import plugins
from rollstore.logs.checks import LEVELS
from rollstore.logs.layouts import LAYOUTS
from rollstore.logs.recipe_names import check_names
from rollstore.recipe import Recipe, load_recipe
from tests.support import ROOT, blocks, episodes

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What each page's blocks leave behind.
OUTCOMES = {
    "README.md": lambda names: names["batch"]["observation"].shape == (256, 32, 2),
    "architecture.md": lambda names: next(loader_with(names["Short"]())).mask.all(),
    "audit.md": lambda names: len(names["usual"]) == 20 - len(names["outcome"]["findings"]),
    "cameras.md": lambda names: names["batch"]["observation.images.top"].shape[2:4] == (224, 224),
    "editing.md": lambda names: (
        names["batch"]["reward"].max() <= 0 and names["good"].episodes["id"].to_pylist() == [3, 5]
    ),
    "exporting.md": lambda names: names["exported"]["episodes"] > 0,
    "format.md": lambda names: (
        names["first_episode"].shape == (40, 2)
        and names["clip"] == names["jpeg"].getvalue()
        and (names["frame"] == rollstore.open("arm").read(0)["observation"]).all()
    ),
    "live.md": lambda names: len(names["buffer"]) == 17 and len(rollstore.open("cartpole")) > 4,
    "loading.md": lambda names: names["batch"]["observation"].shape == (256, 32, 2),
    "logs.md": lambda names: plugins.layouts() and plugins.checks(),
    "operating.md": lambda names: names["changes"]["excluded"] == [3, 4],
    "sampling.md": lambda names: names["batch"].weight.shape == (256,),
    "tutorial.md": lambda names: names["loss"] < 0.01 and Path("report.html").exists(),
}


def loader_with(sampler):
    from rollstore.loaders import SegmentLoader

    return SegmentLoader(rollstore.open("cheetah"), 2, 2, sampler=sampler)


def run_commands(block):
    """Those of rollstore. Prefect has tests of its own, so what needs a server is only parsed."""
    output = ""
    for line in re.findall(r"^rollstore .*", block, re.MULTILINE):
        command, _, target = line.partition(" > ")
        name, *words = shlex.split(command, comments=True)[1:]
        if name == "serve":
            typer.main.get_command(app).commands[name].make_context(name, words)
            continue
        result = CliRunner().invoke(
            app, [name, *words, *["--direct"] * (name in ("ingest", "derive"))]
        )
        assert result.exit_code in (0, 3), result.output
        output += result.stdout
        if target:
            Path(target).write_text(result.stdout)
    return output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_run_in_order_and_the_links_lead_somewhere(work, monkeypatch, page):
    monkeypatch.setattr(plugins, "_registered", {"layouts": {}, "checks": {}})
    monkeypatch.chdir(work.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if page.name == "tutorial.md":
        work.logs.rmdir()
    else:
        work.path = work.folder / "cheetah"
        work.read(episodes(*[40] * 20))
    names, printed = {}, None
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if named := re.match(r"# (\w+\.(toml|py))\n", block):
            Path(named[1]).write_text(block)
        if language == "python":
            exec(block, names)
        elif language == "text" and printed:
            assert printed == block
        printed = run_commands(block) if language == "sh" else None
    if blocks(page, "python"):
        assert OUTCOMES[page.name](names)

    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.replace(" ", "-")) for each in headings]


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
