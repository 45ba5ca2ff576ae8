"""Checking the names of layouts and checks in a recipe, which depend on the plugins present."""

from collections import Counter

from rollstore.errors import RecipeError, UsageError, listing, suggestion
from rollstore.logs import plugins
from rollstore.logs.checks import LEVELS, PLUGIN_LEVELS
from rollstore.logs.layouts import LAYOUTS
from rollstore.recipe import Recipe


def check_names(recipe: Recipe) -> None:
    """Refuse an unknown layout, check or level, and a plugin that has a built-in name."""
    layouts = ["auto", *LAYOUTS, *plugins.layouts()]
    checks = [*LEVELS, *plugins.checks()]
    for names in (layouts, checks):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise UsageError(f"A plugin has the built-in name '{repeated[0]}'. Give it another.")
    for settings in (recipe, *recipe.sources):
        _require("read.layout", settings.read.layout, layouts)
        for name, level in settings.checks.items():
            _require("check", name, checks)
            _require(f"level for checks.{name}", level, LEVELS.get(name, PLUGIN_LEVELS))


def _require(what: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise RecipeError(
            f"The recipe is not valid: '{name}' is no {what}.{suggestion(name, known)} "
            f"Use one of {listing(known, 40)}."
        )
