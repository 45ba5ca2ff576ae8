"""Layouts and checks from outside: registered by a call, or by a package's entry point."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from rollstore.episode import Values
from rollstore.errors import RollstoreError, SourceError, UsageError

Layout = Callable[[Any], Any]
Check = Callable[[Mapping[str, Values]], str | None]

_registered: dict[str, dict[str, Any]] = {"layouts": {}, "checks": {}}


class PluginError(SourceError):
    """A plugin failed on a source. The fault may be the plugin's, so the source is tried again."""


def register_layout(name: str, layout: Layout) -> None:
    """Add a layout, which is tried before the built-in ones.

    `layout` gets a source's tree of dicts, lists and arrays. It returns None if the tree is not of
    its kind, or else the same steps as a tree that rollstore reads, such as a list of episodes.
    """
    _register("layouts", name, layout)


def register_check(name: str, check: Check) -> None:
    """Add a check. It gets each episode as a dict of arrays, and returns None or what is wrong.

    An episode that fails is quarantined, unless the recipe's `checks.<name>` says otherwise.
    """
    _register("checks", name, check)


def layouts() -> dict[str, Layout]:
    return _installed("layouts") | _registered["layouts"]


def checks() -> dict[str, Check]:
    return _installed("checks") | _registered["checks"]


def try_layouts(tree: Any, wanted: str) -> tuple[str, Any] | None:
    """The name of the first plugin layout that takes the tree, and the tree that it gives back."""
    for name, layout in layouts().items():
        if wanted in ("auto", name):
            found = call("layout", name, layout, tree)
            if found is not None:
                return name, found
    return None


def call(kind: str, name: str, function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a plugin. An error that is not rollstore's own becomes a `PluginError`."""
    try:
        return function(argument)
    except RollstoreError:
        raise
    except Exception as error:
        raise PluginError(f"The {kind} '{name}' failed on it with {error!r}. Mend it.") from error


def _register(kind: str, name: str, function: object) -> None:
    if (
        not isinstance(name, str)
        or not name.replace("-", "_").isidentifier()
        or not callable(function)
    ):
        raise UsageError(
            f"Give a name that is one word and a function, not {name!r}, {function!r}."
        )
    _registered[kind][name] = function


@cache
def _installed(kind: str) -> dict[str, Any]:
    found = {}
    for point in sorted(entry_points(group=f"rollstore.{kind}"), key=lambda point: point.name):
        try:
            found[point.name] = point.load()
        except Exception as error:
            raise UsageError(
                f"The plugin '{point.name}' cannot be loaded from {point.value}: {error!r}. "
                "Mend or uninstall its package."
            ) from error
    return found
