"""The tree that a container yields, and how a container refuses bytes that it cannot read."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError

# Dicts, lists and tuples, whose leaves are arrays, numbers, text, None and `Opaque`.
Tree = Any

# The remedy that ends each message about a truncated or corrupt file.
AGAIN = "If it is still being written, run again when it is complete; otherwise copy it afresh."
_NUMBER = re.compile(r"([0-9]{1,40})")  # Bounded, because `int` refuses very long numbers.


@dataclass(frozen=True)
class Opaque:
    """Something that cannot be stored. `what` describes it: "a datetime.date object"."""

    what: str


class Table(dict[str, Tree]):
    """The columns of a format that cannot nest, in which `action.x` is a part of one vector."""


@dataclass(frozen=True)
class Shards:
    """The files of one dataset, in order. An episode may continue from one into the next."""

    names: list[str]
    trees: list[dict[str, Tree]]
    broken: dict[str, str] = field(default_factory=dict)  # Why some cannot be read, by name.
    writer: Literal["dreamer", "lerobot"] | None = None
    # DreamerV3 says which files go on from the one before them. In others, only the rows show it.
    continuing: set[str] = field(default_factory=set)


class RldsEpisodes(list[Tree]):
    """The records of an RLDS shard. Each is one episode, whatever flags lie inside it."""


class MetadataError(SourceError):
    """The file beside this one that would make it a log is absent, or describes no log.

    Mending that file is the remedy, so the source is tried again though it has not changed.
    """

    def __init__(self, message: str, may_be_stray: bool = False) -> None:
        super().__init__(message)
        self.may_be_stray = may_be_stray


class NotALogError(Exception):
    """The file turned out to be something else, such as a zip of documents."""


class CorruptError(SourceError):
    """A file is truncated or corrupt. Its `__cause__` is what the parser said."""


@contextmanager
def refusing(subject: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn what a parser raises on bad bytes into a refusal. A failing disk stays an `OSError`."""
    try:
        yield
    except (SourceError, MemoryError):
        raise
    except errors as error:
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EACCES, errno.ENOSPC):
            raise
        raise CorruptError(f"{subject} is truncated or corrupt ({error}). {AGAIN}") from error


def check_text(values: Values) -> None:
    """Refuse text with code points that Unicode lacks. NumPy would make broken strings of them."""
    points = np.frombuffer(values.tobytes(), values.dtype.byteorder + "u4")
    if points.max(initial=0) > sys.maxunicode:
        raise ValueError("an array of text holds something else")


def natural_key(name: str) -> tuple[int | str, ...]:
    """A sort key for names that puts `ep2` before `ep10`."""
    pieces: list[Any] = _NUMBER.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return *pieces, -1, name  # The name decides between `ep2` and `ep02`.
