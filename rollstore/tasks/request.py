"""What an ingestion is asked to do."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from rollstore.arguments import PathLike, worker_count
from rollstore.errors import UsageError
from rollstore.logs.recipe_names import check_names
from rollstore.recipe import load_recipe
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.sources.discover import as_patterns, printable, require_match
from rollstore.units import parse_seconds


@dataclass(frozen=True)
class Request:
    """The arguments of `rollstore.ingest`, checked."""

    patterns: list[str]
    into: PathLike
    recipe: PathLike | None
    workers: int
    mirror: bool
    retry: bool
    settle: float | None  # If it is set, a run that finds no logs yet is no failure.
    reread: bool

    @classmethod
    def of(
        cls,
        sources: PathLike | Iterable[PathLike],
        into: PathLike,
        recipe: PathLike | None = None,
        workers: int | None = None,
        mirror: bool = False,
        retry: bool = False,
        settle: str | float | None = None,
        reread: bool = False,
    ) -> Self:
        workers = worker_count(workers)
        patterns = [os.fspath(each) for each in as_patterns(sources)]
        _refuse_own_source(patterns, into)
        seconds = None if settle is None else parse_seconds("settle", settle)
        return cls(
            patterns, into, recipe, workers, bool(mirror), bool(retry), seconds, bool(reread)
        )

    def check(self) -> None:
        """Raise the errors that need no plan to find."""
        Snapshot.head(open_backend(self.into))
        for pattern in self.patterns:
            require_match(os.path.expanduser(pattern), may_be_empty=self.settle is not None)
        if self.recipe is not None:
            check_names(load_recipe(self.recipe))


def _refuse_own_source(patterns: list[str], into: PathLike) -> None:
    target = open_backend(into).location
    for pattern in map(os.path.expanduser, patterns):
        if target in (pattern.rstrip("/"), os.path.realpath(pattern)):
            raise UsageError(
                f"{printable(pattern)} is both a source and the store to ingest into. Leave it out "
                "of the sources, since a store keeps its own episodes, or ingest into another."
            )
