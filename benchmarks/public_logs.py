"""The public logs beside the repository, ingested with the recipes that the docs give."""

import json
import re
from pathlib import Path

import rollstore

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def public_stores(folder, names=()):
    """Each log's name and store. A store that is already in the folder is used as it is."""
    recipes = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    for expected in sorted(SHARED.glob("*/expected.json")):
        for name, log in json.loads(expected.read_text()).items():
            if log["outcome"] == "refused" or (names and name not in names):
                continue
            if not (folder / name).exists():
                recipe = None
                if log["outcome"] == "recipe":
                    files = [path.name for path in (expected.parent / name).rglob("*.*")]
                    recipe = folder / f"{name}.toml"
                    recipe.write_text(max(recipes, key=lambda text: _names(text, files)))
                rollstore.ingest(expected.parent / name, folder / name, recipe=recipe)
            yield name, rollstore.open(folder / name)


def _names(recipe, files):
    """The docs mark each recipe with a file that it is for."""
    return max(len(name) * (name in recipe) for name in files)
