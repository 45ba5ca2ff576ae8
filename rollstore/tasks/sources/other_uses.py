"""Binary formats that hold logs, and as often a model or unrelated data that lies beside them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollstore.errors import SourceError
from rollstore.logs.containers import Container
from rollstore.logs.containers.rlds import is_shard_name
from rollstore.logs.layouts.helpers.locate import NoStepsError
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import MetadataError, Tree
from rollstore.tasks.sources.source import Source
from rollstore.tasks.sources.strays import PASSED_OVER, is_text

_OWN_SUFFIXES = (".arrow", ".arrows", ".feather", ".md")  # A dataset may come with a README.


class PassedOverError(SourceError):
    """A source that nobody asked for would have been refused. Its `__cause__` says why."""


def marked_if_alone(sources: Iterable[Source]) -> list[Source]:
    """The sources, each marked as `alone` if their names show no logs but RLDS and Arrow files."""
    listed = list(sources)
    paths = (each.path for each in listed if each.verdict is None)
    if all(is_shard_name(p) or p.endswith(_OWN_SUFFIXES) or is_text(p) for p in paths):
        return [each._replace(alone=True) for each in listed]
    return listed


def failing_no_run(container: Container) -> Container:
    """A container that raises `PassedOverError` where its source would be refused."""

    @contextmanager
    def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
        try:
            with container.open_tree(path, allowance) as tree:
                yield tree
        except SourceError as error:
            if isinstance(error, MetadataError) and error.may_be_stray:
                raise
            is_model = isinstance(error, NoStepsError) and container.name == "pickle"
            raise PassedOverError(error if is_model else f"{PASSED_OVER} {error}") from error

    return container._replace(open_tree=open_tree)
