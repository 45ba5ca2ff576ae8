"""Keeps loadable the pickles that name a class by the module which it had in release 0.1.0.

A store or a loader gets into a checkpoint easily, as through Lightning's `save_hyperparameters`,
and one class that cannot be found makes the whole checkpoint unreadable.
"""

import sys
from importlib import import_module
from types import ModuleType

# Where each class was and where it is, below `rollstore`.
_MOVED = {
    "loaders.pipeline.Settings": "loaders.delivery.pipeline.Settings",
    "loaders.reader.Wanted": "loaders.delivery.reader.ReadOptions",
    "loaders.window.Window": "loaders.samplers.window.Window",
    "storage.choosing.Choice": "storage.conditions.Choice",
    "storage.local.LocalBackend": "storage.backends.local.LocalBackend",
    "storage.s3.S3Backend": "storage.backends.s3.S3Backend",
}


class _OldModule(ModuleType):
    """Stands in for a module that is gone. It imports nothing until a pickle asks for a class."""

    def __getattr__(self, name: str) -> object:
        home = _MOVED.get(f"{self.__name__.removeprefix('rollstore.')}.{name}")
        if home is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, attribute = home.rpartition(".")
        return getattr(import_module(f"rollstore.{module}"), attribute)


def register_old_modules() -> None:
    for old in _MOVED:
        name = f"rollstore.{old.rpartition('.')[0]}"
        sys.modules[name] = _OldModule(name)
