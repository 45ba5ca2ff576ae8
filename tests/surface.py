"""What programs can rely on, as lists of words. `python -m tests.surface` prints it as TOML."""

import importlib
import inspect
import json
import tempfile
from dataclasses import is_dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

import tomli_w
import typer
from pydantic import BaseModel
from typer.testing import CliRunner

from rollstore.cli.app import app
from rollstore.logs.checks import LEVELS
from rollstore.logs.layouts import LAYOUTS
from rollstore.recipe import Recipe
from tests.auditing.demos import demonstration, store_of
from tests.formats.contents import write_logs

MODULES = ["", ".loaders", ".loaders.lightning", ".gymnasium", ".upkeep", ".flows"]
# The classes that rollstore makes for its users, whose constructors are not public.
MADE = ("Batch", "Store", "Writer", "Error")
HOOKS = {"extra_repr", "on_before_batch_transfer"}  # Which torch and Lightning call.
PROTOCOLS = {"__len__", "__iter__", "__next__", "__getitem__", "__setitem__", "__enter__"}
# JSON objects whose keys come from the logs.
NAMED_BY_LOGS = {"roles", "why", "dropped", "recipe"}
COMMANDS = [
    *("inspect {logs}", "ingest {logs} --into {store} --direct", "info {store}", "verify {store}"),
    *("exclude {store} 0", "quarantine {store}", "restore {store} 0", "versions {store}"),
    "label {store} {store}.csv",
    *("diff {store} 1", "tag {store} a", "rollback {store} 2", "compact {store}", "gc {store}"),
    *(
        "report {store} --out {store}.html",
        "export {store} --format npz --out {store}.npz",
        "cache",
    ),
    *("repair {store}", "audit {store}.audited"),
    "derive {store} tests.upkeep.derivation.functions:relabel --name r --direct",
]


def parameters(function):
    """With its position, if it can be given by that, and its default."""
    words = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}:" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        name = f"**{each.name}" if each.kind is each.VAR_KEYWORD else each.name
        words.append(place + name + ("" if each.default is each.empty else f"={each.default!r}"))
    return words


def names():
    for module in (importlib.import_module(f"rollstore{name}") for name in MODULES):
        yield module.__name__, module.__all__
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if not name.endswith(MADE):
                yield f"{path}()", parameters(getattr(thing, "fn", thing))
            if isinstance(thing, type) and not is_dataclass(thing):  # Those have arguments.
                own = [k for c in thing.__mro__ if "rollstore" in c.__module__ for k in vars(c)]
                public = {k for k in own if k[0] != "_" or k in PROTOCOLS} - HOOKS
                yield path, sorted(public)
                for member in sorted(public - PROTOCOLS):
                    if inspect.isroutine(method := getattr(thing, member)) and callable(method):
                        yield f"{path}.{member}()", parameters(method)
            elif hasattr(thing, "undo"):  # The one public method of a dataclass.
                yield f"{path}.undo()", parameters(thing.undo)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        words = []
        for position, each in enumerate(command.params):
            word = each.opts[0] if each.param_type_name == "option" else f"{position}:{each.name}"
            words.append(word if each.required else f"{word}={each.default!r}")
        yield f"rollstore {name}", words


def settings(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        if not isinstance(field.default, BaseModel):
            yield f"{prefix}{name}={field.default!r}"
        for kind in kinds:
            if get_origin(kind) is Literal:
                yield from (f"{prefix}{name} can be {value}" for value in get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, BaseModel) and name != "sources":
                yield from settings(kind, f"{prefix}{name}.")


def keys(value, path=""):
    if isinstance(value, list):
        return {path}.union(*(keys(each, path) for each in value))
    if not isinstance(value, dict) or path.rpartition(".")[2] in NAMED_BY_LOGS:
        return {path}
    inner = {key: "*" if path.endswith("fields") else key for key in value}
    return {path}.union(*(keys(value[key], f"{path}.{inner[key]}") for key in value))


def outputs(folder):
    (folder / "logs").mkdir()
    write_logs(folder / "logs")
    (folder / "s.csv").write_text("id,checked\n0,true\n")
    store_of(folder / "s.audited", [demonstration(i, 100 if i else 9, False) for i in range(4)])
    for command in COMMANDS:
        words = [word.format(logs=folder / "logs", store=folder / "s") for word in command.split()]
        found = keys(json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout))
        yield f"rollstore {words[0]} --json", sorted(key[1:] for key in found if key)


def surface(folder):
    recipe = {"recipe": list(settings(Recipe)), "layouts": list(LAYOUTS), "checks": list(LEVELS)}
    found = {**dict(names()), **dict(flags()), **dict(outputs(folder)), **recipe}
    return {name: words for name, words in found.items() if words or name.endswith("()")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, words in surface(Path(scratch)).items():
            print(tomli_w.dumps({name: 0}).removesuffix("0\n") + json.dumps(words))
